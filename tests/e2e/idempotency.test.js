import assert from "node:assert/strict";
import { describe } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";

import { assertAnswered } from "./support/client.js";
import { messages } from "./support/dialects/index.js";
import { gatewayTest, gatewayTests, runConcurrently } from "./support/environment.js";
import { createConversation } from "./support/histories.js";
import { waitUntil } from "./support/process.js";
import {
  ANSWER,
  interruptStream,
  neverRespond,
  PARTIAL,
  replyRequiringTokens,
  replyWithAnswer,
  replyWithFailure,
  resetConnection,
  streamInterruptions,
} from "./support/replies.js";
import { defineSuite, NON_STREAMING, STREAMING, withFallback } from "./support/suite.js";

const MCP = { mcp_servers: [{ type: "url", name: "kiln", url: "https://kiln.invalid/mcp" }] };

/** Returns request options with an idempotency key that is unique to the test case. */
const withIdempotencyKey = (client, { headers, ...options } = {}) => ({
  headers: { "idempotency-key": `key-${client.model}`, ...headers },
  ...options,
});
const isReplayed = ({ headers }) => headers.get("x-tsugi-replayed") === "true";
const getSentKeys = ({ calls }) => calls.map(({ headers }) => headers["idempotency-key"]);
const waitForCall = (provider) => waitUntil("the call", () => provider.calls.length > 0);

/** Scripts `step` to run when the returned function is called. */
function deferStep(provider, step, ...later) {
  let release;
  const released = new Promise((resolve) => (release = resolve));
  provider.setScript((exchange) => released.then(() => step(exchange)), ...later);
  return release;
}

async function assertRejected(client, options, status, cause) {
  const reply = await client.sendFailingRequest(options);
  assert.equal(reply.status, status, JSON.stringify(reply.body));
  assert.ok(client.dialect.isError(reply.body));
  assert.match(reply.body.error.message, cause);
}

defineSuite("idempotency keys", {}, (test) => {
  test("a later request gets the same bytes, marked as a replay", async ({ client, main, stream }) => {
    const postRequest = () =>
      client.post(JSON.stringify({ ...client.buildRequest(), stream }), withIdempotencyKey(client));
    const first = await postRequest();
    const bytes = await first.text();
    const second = await postRequest();
    assert.equal(await second.text(), bytes);
    assert.deepEqual(
      [first.status, second.status, isReplayed(first), isReplayed(second)],
      [200, 200, false, true],
    );
    for (const name of ["content-type", "x-tsugi-request-id"]) {
      assert.equal(second.headers.get(name), first.headers.get(name));
    }
    assert.equal(main.calls.length, 1);
  });

  test("concurrent requests make one call", async ({ client, main }) => {
    const release = deferStep(main, replyWithAnswer());
    const pending = runConcurrently(12, () => client.sendRequest(withIdempotencyKey(client)));
    await waitForCall(main);
    release();
    const replies = await pending;
    replies.forEach((reply) => assertAnswered(reply));
    assert.deepEqual([main.calls.length, replies.filter(isReplayed).length], [1, 11]);
  });

  test("an in-progress stream is replayed from its start", { modes: STREAMING }, async ({ client, main }) => {
    const receivedTexts = ["", "", ""];
    const subscribe = (index) =>
      client.sendRequest(withIdempotencyKey(client, { onText: (text) => (receivedTexts[index] += text) }));
    main.setScript(
      replyWithAnswer({
        afterOutput: () => waitUntil("all", () => receivedTexts.every((text) => text === ANSWER)),
      }),
    );
    const first = subscribe(0);
    await waitUntil("the text", () => receivedTexts[0] === ANSWER);
    (await Promise.all([first, subscribe(1), subscribe(2)])).forEach((reply) => assertAnswered(reply));
    assert.equal(main.calls.length, 1);
  });

  test("the job outlives its client", async ({ client, main }) => {
    const release = deferStep(main, replyWithAnswer());
    const abortController = new AbortController();
    const first = client.sendFailingRequest(withIdempotencyKey(client, { signal: abortController.signal }));
    await waitForCall(main);
    abortController.abort();
    await first;
    const retry = client.sendRequest(withIdempotencyKey(client));
    await sleep(100);
    assert.equal(main.calls[0].closed, false);
    release();
    assertAnswered(await retry);
    assert.equal(main.calls.length, 1);
  });

  test("a different body gets 422, in flight or stored", async ({ client, main }) => {
    const release = deferStep(main, replyWithAnswer());
    const first = client.sendRequest(withIdempotencyKey(client));
    await waitForCall(main);
    await assertRejected(client, withIdempotencyKey(client, { maxTokens: 3000 }), 422, /different request/);
    release();
    await first;
    await assertRejected(client, withIdempotencyKey(client, { maxTokens: 3000 }), 422, /different request/);
    assert.equal(main.calls.length, 1);
  });

  test("another credential does not share the key", async ({ client, main, dialect }) => {
    await client.sendRequest(withIdempotencyKey(client));
    const other = await client.sendRequest(
      withIdempotencyKey(client, { headers: dialect.getKeyHeaders("fake-other-key") }),
    );
    assert.deepEqual([isReplayed(other), main.calls.length], [false, 2]);
  });

  test("a definite failure reaches all subscribers, and is not stored", async ({ client, main }) => {
    const release = deferStep(main, replyWithFailure("invalid_request"), replyWithAnswer());
    const pending = runConcurrently(3, () => client.sendFailingRequest(withIdempotencyKey(client)));
    await waitForCall(main);
    await sleep(1000);
    release();
    const [first, ...others] = await pending;
    others.forEach(({ status, body }) => assert.deepEqual([status, body], [400, first.body]));
    assert.equal(main.calls.length, 1);
    assertAnswered(await client.sendRequest(withIdempotencyKey(client)));
  });

  test("a broken stream is never replayed", { modes: STREAMING }, async ({ client, main }) => {
    main.setScript(interruptStream(streamInterruptions["a dropped connection"], PARTIAL), replyWithAnswer());
    const options = withIdempotencyKey(client, { headers: { "x-tsugi-repairs": "none" } });
    assert.equal((await client.sendFailingRequest(options)).receivedText, PARTIAL);
    assertAnswered(await client.sendRequest(options));
  });

  test("a long reply is replayed in full", async ({ client, main }) => {
    const text = `${"glazé".repeat(100)} `.repeat(600);
    main.setScript(replyWithAnswer({ text }));
    await client.sendRequest(withIdempotencyKey(client));
    assert.ok((await client.sendRequest(withIdempotencyKey(client))).text === text);
    assert.equal(main.calls.length, 1);
  });

  test(
    "a reply over 8 MB is delivered, and its retry gets 409",
    { modes: NON_STREAMING },
    async ({ client, main }) => {
      const text = "x".repeat(8 << 20);
      main.setScript(replyWithAnswer({ text }));
      assert.ok((await client.sendRequest(withIdempotencyKey(client))).text === text);
      await assertRejected(client, withIdempotencyKey(client), 409, /over 8 MB/);
      assert.equal(main.calls.length, 1);
    },
  );

  test("an identical retry sends the same key upstream", async ({ client, main }) => {
    main.setScript(replyWithFailure("server_error"), replyWithAnswer());
    await client.sendRequest(withIdempotencyKey(client));
    assert.deepEqual(getSentKeys(main), Array(2).fill(`key-${client.model}`));
  });

  const models = withFallback();
  const repairs = {
    "output limit": [replyRequiringTokens(3000)],
    model: [replyWithFailure("model_unavailable")],
    history: [replyWithFailure("context_too_long", { window: 12_000, input: 13_000 }), replyWithAnswer()],
  };
  for (const [part, steps] of Object.entries(repairs)) {
    const modes = part === "output limit" ? NON_STREAMING : undefined;
    test(`a request with a changed ${part} sends a derived key`, { models, modes }, async (run) => {
      run.main.setScript(...steps);
      await run.client.sendRequest(withIdempotencyKey(run.client, { history: createConversation(20) }));
      const [first, ...later] = [...getSentKeys(run.main), ...getSentKeys(run.backup)];
      assert.equal(first, `key-${run.client.model}`);
      assert.ok(later.at(-1));
      assert.ok(!later.includes(first));
    });
  }
});

defineSuite("side effects", {}, (test) => {
  const dialects = [messages];
  const shortTimeouts = { reply_timeout: "500ms", first_output_timeout: "500ms" };
  const ambiguousFailures = {
    "a reset": resetConnection,
    "a 500": replyWithFailure("server_error"),
    "a timeout": neverRespond,
  };

  for (const [name, step] of Object.entries(ambiguousFailures)) {
    const models = withFallback(shortTimeouts);
    test(
      `after ${name} the gateway does not retry, and a client retry gets 409`,
      { dialects, models },
      async (run) => {
        run.main.setScript(step, replyWithAnswer());
        const options = withIdempotencyKey(run.client, { extra: MCP });
        assert.ok((await run.client.sendFailingRequest(options)).status >= 500);
        await assertRejected(run.client, options, 409, /side effects/);
        assert.deepEqual([run.main.calls.length, run.backup.calls.length], [1, 0]);
      },
    );

    const idempotentModels = withFallback({ ...shortTimeouts, provider: { idempotent: true } });
    test(
      `after ${name} an idempotent provider is retried`,
      { dialects, models: idempotentModels },
      async (run) => {
        run.main.setScript(step, replyWithAnswer());
        assert.equal(
          (await run.client.sendRequest(withIdempotencyKey(run.client, { extra: MCP }))).text,
          ANSWER,
        );
        assert.deepEqual(run.main.calls[1].raw, run.main.calls[0].raw);
        assert.deepEqual(getSentKeys(run.main), Array(2).fill(`key-${run.client.model}`));
        assert.equal(run.backup.calls.length, 0);
      },
    );
  }

  for (const kind of ["rate_limited", "overloaded"]) {
    test(`a ${kind} rejection is retried`, { dialects }, async ({ client, main }) => {
      main.setScript(replyWithFailure(kind), replyWithAnswer());
      assertAnswered(await client.sendRequest(withIdempotencyKey(client, { extra: MCP })), {
        attempts: 2,
        repairs: ["wait"],
      });
    });
  }

  const models = withFallback({ provider: { idempotent: true } });
  test("an idempotent provider gets no other repair", { dialects, models }, async (run) => {
    run.main.setScript(replyWithFailure("server_error"), replyWithFailure("model_unavailable"));
    await run.client.sendFailingRequest(withIdempotencyKey(run.client, { extra: MCP }));
    assert.deepEqual([run.main.calls.length, run.backup.calls.length], [2, 0]);
  });
});

describe("idempotency and the store", { concurrency: 4 }, () => {
  const models = { main: {} };

  /** Kills the gateway while the provider call is in flight, and restarts it. */
  async function crashDuringRequest({ gateway, client, main }, options) {
    main.setScript(neverRespond, replyWithAnswer());
    const first = client.sendFailingRequest(options);
    await waitForCall(main);
    await gateway.kill();
    await first;
    await gateway.launch();
  }

  gatewayTest("a crashed gateway's job is taken over", { models, stream: true }, async (run) => {
    await crashDuringRequest(run, withIdempotencyKey(run.client));
    assertAnswered(await run.client.sendRequest(withIdempotencyKey(run.client)));
    assert.equal(run.main.calls.length, 2);
  });

  gatewayTest(
    "a crashed gateway's job with side effects gets 409",
    { models, dialect: messages },
    async (run) => {
      const options = withIdempotencyKey(run.client, { extra: MCP });
      await crashDuringRequest(run, options);
      await assertRejected(run.client, options, 409, /side effects/);
      assert.equal(run.main.calls.length, 1);
    },
  );

  gatewayTests("a reply survives kill -9", { models }, async ({ gateway, client, main }) => {
    await client.sendRequest(withIdempotencyKey(client));
    await gateway.kill();
    await gateway.launch();
    const reply = await client.sendRequest(withIdempotencyKey(client));
    assertAnswered(reply);
    assert.deepEqual([isReplayed(reply), main.calls.length], [true, 1]);
  });
});
