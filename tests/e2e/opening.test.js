import assert from "node:assert/strict";
import { describe, it } from "node:test";
import { fileURLToPath } from "node:url";

import { messages } from "./support/dialects/index.js";
import { gatewayTest, gatewayTests, runConcurrently, withSession } from "./support/environment.js";
import { createConversation, TOOLS } from "./support/histories.js";
import { getTsugiOutput, waitUntil } from "./support/process.js";
import {
  ANSWER,
  interruptStream,
  neverRespond,
  PARTIAL,
  replyWithAnswer,
  replyWithFailure,
  replyWithRawBody,
  resetConnection,
  streamInterruptions,
  withDelay,
} from "./support/replies.js";
import { STREAMING } from "./support/suite.js";

const OPENING_MODEL_ID = "hidden-terra-9";

const createEnvOptions = (opening = {}, models = {}) => ({
  session_opening: { model: "terra", disclose: false, ...opening },
  models: { main: {}, ...models, terra: { id: OPENING_MODEL_ID, ...models.terra } },
});

const getCallCounts = (...providers) => providers.map(({ calls }) => calls.length);
const getSlots = (rows) => rows.map((row) => [row.model_asked, row.model_used, row.slot || 0]);

function assertUndisclosed({ headers, ...rest }) {
  assert.doesNotMatch(JSON.stringify([...headers, rest]), /terra/);
}

/** Sends one request. Returns true if the opening model received it. */
async function isPinned({ client, terra }, options) {
  const before = terra.calls.length;
  await client.sendRequest(options);
  return terra.calls.length > before;
}

describe("session opening: slots", { concurrency: 3 }, () => {
  gatewayTests(
    "the first two calls are pinned, and the opening model is hidden from the client",
    createEnvOptions(),
    async (run) => {
      const { client, gateway, main, terra, stream } = run;
      terra.setScript(
        replyWithAnswer({
          headers: { "openai-model": OPENING_MODEL_ID, "x-served-by": `pool/${OPENING_MODEL_ID}` },
        }),
      );

      const request = client.buildRequest({ extra: { stream, stream_options: { include_usage: true } } });
      const response = await client.post(JSON.stringify(request), withSession("s"));
      const text = await response.text();
      assertUndisclosed({ headers: response.headers, text });
      assert.deepEqual(new Set(text.match(/"model":"[^"]*"/g)), new Set(['"model":"main"']));
      assert.deepEqual(terra.calls[0].body, {
        ...JSON.parse(JSON.stringify(request)),
        model: OPENING_MODEL_ID,
      });

      const second = await client.sendRequest(withSession("s"));
      assert.deepEqual([second.text, second.model, ...getCallCounts(terra, main)], [ANSWER, "main", 2, 0]);
      const third = await client.sendRequest(withSession("s"));
      assert.deepEqual(getCallCounts(terra, main), [2, 1]);

      await gateway.waitForAttempts(third);
      assert.deepEqual(getSlots(await gateway.readLedger()), [
        ["main", "terra", 1],
        ["main", "terra", 2],
        ["main", "main", 0],
      ]);
    },
  );

  gatewayTest(
    "a disclosed opening is named in a header only",
    createEnvOptions({ disclose: undefined, calls: 1 }),
    async (run) => {
      const reply = await run.client.sendRequest(withSession("s"));
      assert.deepEqual([reply.model, reply.headers.get("x-tsugi-model")], ["main", "terra"]);
      assert.equal(await isPinned(run, withSession("s")), false);
    },
  );

  gatewayTest(
    "only the call count decides, regardless of the requested model",
    createEnvOptions({ calls: 3 }, { other: {} }),
    async (run) => {
      const { client, main, other, terra } = run;
      assert.equal((await client.sendRequest({ ...withSession("s"), model: "other" })).model, "other");
      await client.sendRequest({ ...withSession("s"), model: "terra" });
      await client.sendRequest(withSession("s", { "x-tsugi-repairs": "none" }));
      await client.sendRequest(withSession("s"));
      assert.deepEqual(getCallCounts(terra, other, main), [3, 0, 1]);
    },
  );

  const guest = {
    keys: { guest: { key_env: "GUEST", models: ["main"] } },
    env: { GUEST: "fake-guest-key-0123456789" },
  };
  gatewayTest(
    "a key that may not request the opening model is pinned too",
    { ...createEnvOptions(), ...guest },
    async (run) => {
      const reply = await run.client.sendRequest(
        withSession("s", run.dialect.getKeyHeaders(guest.env.GUEST)),
      );
      const [row] = await run.gateway.waitForAttempts(reply);
      assert.deepEqual([row.key, row.model_used, row.slot], ["guest", "terra", 1]);
    },
  );

  gatewayTest(
    "two of twenty concurrent calls are pinned in each session",
    createEnvOptions(),
    async ({ client, main, terra }) => {
      terra.setScript(withDelay(100, replyWithAnswer()));
      await runConcurrently(40, (index) =>
        client.sendRequest({ ...withSession(`s${index % 2}`), extra: { user: `s${index % 2}` } }),
      );
      assert.deepEqual(terra.calls.map(({ body }) => body.user).sort(), ["s0", "s0", "s1", "s1"]);
      assert.equal(main.calls.length, 36);
    },
  );

  gatewayTest(
    "used slots persist across a restart, or kill -9 during the call",
    createEnvOptions(),
    async (run) => {
      const { client, gateway, main, terra } = run;
      await client.sendRequest(withSession("s"));
      await gateway.stop();
      await gateway.launch();
      terra.setScript(() => gateway.kill(), replyWithAnswer());
      await client.sendFailingRequest(withSession("s"));
      await gateway.kill();
      await gateway.launch();
      await client.sendRequest(withSession("s"));
      assert.deepEqual(getCallCounts(terra, main), [2, 1]);
    },
  );

  gatewayTest("a disconnected client's slot is not refunded", createEnvOptions({ calls: 1 }), async (run) => {
    const abortController = new AbortController();
    run.terra.setScript(() => abortController.abort(), replyWithAnswer());
    await run.client.sendFailingRequest({ ...withSession("s"), signal: abortController.signal });
    await waitUntil("the call to be dropped", () => run.terra.calls[0].closed);
    await run.client.sendRequest(withSession("s"));
    assert.deepEqual(getCallCounts(run.terra, run.main), [1, 1]);
  });

  it("the shipped example is valid", async () => {
    const example = fileURLToPath(new URL("../../examples/session-opening.toml", import.meta.url));
    await getTsugiOutput(["check", "--config", example], {
      env: { OPENAI_API_KEY: "fake", HOME: "/nonexistent" },
    });
  });
});

describe("session opening: failures", { concurrency: 3 }, () => {
  const kinds = [
    "overloaded",
    "rate_limited",
    "auth",
    "quota_exhausted",
    "invalid_request",
    "content_blocked",
  ];
  const beforeOutput = {
    ...Object.fromEntries(kinds.map((kind) => [kind, replyWithFailure(kind)])),
    overflow: replyWithFailure("context_too_long", { window: 12_000, input: 13_000 }),
    "budget too large": replyWithFailure("output_budget_too_large", { maxTokens: 2000, limit: 1000 }),
    "budget spent with no output": replyWithAnswer({ text: "", stop: "cut", outputTokens: 2000 }),
    "empty 200": replyWithRawBody(""),
    "stream that only opens": interruptStream(streamInterruptions["an error event"]),
    reset: resetConnection,
  };
  const withOpeningFallback = createEnvOptions({}, { terra: { fallbacks: ["spare"] }, spare: {} });
  gatewayTests(
    "a failure before output falls back to the requested model",
    withOpeningFallback,
    async (run) => {
      const { client, main, terra, spare: fallback } = run;
      for (const [index, [name, step]] of Object.entries(beforeOutput).entries()) {
        terra.setScript(step);
        const reply = await client.sendRequest(withSession(name));
        assert.deepEqual(
          [name, reply.text, reply.model, ...getCallCounts(terra, main, fallback)],
          [name, ANSWER, "main", index + 1, index + 1, 0],
        );
        assertUndisclosed(reply);
      }
    },
  );

  gatewayTest("a failed call uses one slot, and recovery uses no more", createEnvOptions(), async (run) => {
    const { client, gateway, main, terra } = run;
    terra.setScript(replyWithFailure("overloaded"), replyWithAnswer());
    main.setScript(replyWithFailure("server_error"), replyWithAnswer());
    const first = await client.sendRequest(withSession("s"));
    assert.deepEqual(getSlots(await gateway.waitForAttempts(first)), [
      ["main", "terra", 1],
      ["main", "main", 0],
      ["main", "main", 0],
    ]);
    assert.equal(await isPinned(run, withSession("s")), true);
    assert.equal(await isPinned(run, withSession("s")), false);
    await gateway.stop();
    assert.match(await gateway.runCommand("ledger"), /slots used: 2\b.*succeeded: 1\b/);
  });

  gatewayTest(
    "after two failures the third call goes to the requested model",
    createEnvOptions(),
    async (run) => {
      run.terra.setScript(replyWithFailure("overloaded"));
      for (let call = 0; call < 3; call++) await run.client.sendRequest(withSession("s"));
      assert.deepEqual(getCallCounts(run.terra, run.main), [2, 3]);
    },
  );

  gatewayTests("if the requested model fails too, its error is returned", createEnvOptions(), async (run) => {
    run.terra.setScript(
      replyWithRawBody(`{"error":{"message":"${OPENING_MODEL_ID} is retired"}}`, { status: 404 }),
    );
    run.main.setScript(replyWithFailure("invalid_request"));
    const { status, body, headers } = await run.client.sendFailingRequest(withSession("s"));
    assert.deepEqual({ status, body }, run.dialect.buildError("invalid_request"));
    assertUndisclosed({ headers });
  });

  const restrictedOpening = createEnvOptions({ calls: 2 }, { terra: { tools: false, window: 3000 } });
  gatewayTest(
    "a request that is incompatible with the opening model uses its slot",
    restrictedOpening,
    async (run) => {
      run.terra.setScript(replyWithFailure("invalid_request"));
      for (const request of [{ tools: TOOLS }, { history: createConversation(20) }]) {
        assert.equal((await run.client.sendRequest({ ...withSession("s"), ...request })).text, ANSWER);
      }
      assert.equal(await isPinned(run, withSession("s")), false);
      assert.equal(run.main.calls.length, 3);
      await run.gateway.stop();
      assert.match(await run.gateway.runCommand("ledger"), /slots used: 2\b.*succeeded: 0\b/);
    },
  );

  const shortTimeouts = createEnvOptions({ calls: 1, reply_timeout: "300ms", first_output_timeout: "300ms" });
  gatewayTests(
    "a timeout is returned to the client",
    shortTimeouts,
    async ({ client, dialect, main, terra, stream }) => {
      terra.setScript(stream ? interruptStream(neverRespond) : neverRespond);
      const reply = await client.sendFailingRequest(withSession("s"));
      assert.deepEqual(
        [reply.status, dialect.isError(reply.body), ...getCallCounts(terra, main)],
        [504, true, 1, 0],
      );
      assertUndisclosed(reply);

      main.setScript(withDelay(500, replyWithAnswer()));
      await client.sendRequest(withSession("s"));
      assert.deepEqual(getCallCounts(terra, main), [1, 1], "the opening's timeout is for pinned calls only");
    },
  );

  gatewayTests(
    "an interruption after output is returned to the client",
    { ...createEnvOptions(), modes: STREAMING },
    async (run) => {
      const { client, dialect, main, terra } = run;
      const { body } = dialect.buildError("overloaded");
      body.error.message = `${OPENING_MODEL_ID} is overloaded`;
      const endWithModelId = ({ response }) => response.end(dialect.formatErrorEvent(body));
      for (const [index, ending] of [endWithModelId, ...Object.values(streamInterruptions)].entries()) {
        terra.setScript(interruptStream(ending, PARTIAL));
        const reply = await client.sendFailingRequest(withSession(`s${index}`));
        assert.deepEqual(
          [reply.receivedText, dialect.isError(reply.body), ...getCallCounts(terra, main)],
          [PARTIAL, true, index + 1, 0],
        );
        assertUndisclosed(reply);
      }
    },
  );

  gatewayTests(
    "a truncated reply is not extended, and is reported as truncated",
    createEnvOptions(),
    async (run) => {
      run.terra.setScript(replyWithAnswer({ text: PARTIAL, stop: "cut", outputTokens: 2000 }));
      const { text, stop, model } = await run.client.sendRequest(withSession("s"));
      assert.deepEqual(
        [text, stop, model, ...getCallCounts(run.terra, run.main)],
        [PARTIAL, "cut", "main", 1, 0],
      );
    },
  );
});

describe("session opening: sessions", { concurrency: 3 }, () => {
  gatewayTest("known clients' ids count, after x-session-id", createEnvOptions({ calls: 1 }), async (run) => {
    for (const name of ["x-claude-code-session-id", "session-id", "session_id", "x-session-affinity"]) {
      const headers = { [name]: `from ${name}` };
      const pinned = [
        await isPinned(run, { headers }),
        await isPinned(run, { headers }),
        await isPinned(run, withSession(`own ${name}`, headers)),
      ];
      assert.deepEqual([name, ...pinned], [name, true, false, true]);
    }
  });

  gatewayTest(
    "a session is scoped to one credential, and identified by its full id",
    createEnvOptions({ calls: 1 }),
    async (run) => {
      const longPrefix = "x".repeat(200);
      assert.ok(await isPinned(run, withSession(`${longPrefix}a`)));
      assert.ok(await isPinned(run, withSession(`${longPrefix}b`)));
      assert.ok(
        await isPinned(run, withSession(`${longPrefix}a`, run.dialect.getKeyHeaders("fake-other-key"))),
      );
    },
  );

  gatewayTest(
    "calls with no session are not pinned, but counted, and logged once",
    createEnvOptions(),
    async (run) => {
      for (const options of [{}, {}, withSession("")]) assert.equal(await isPinned(run, options), false);
      await run.gateway.stop();
      assert.match(await run.gateway.runCommand("ledger"), /no session: 3\b/);
      assert.equal(run.gateway.log.match(/^.*(no session|x-session-id).*$/gim)?.length, 1, run.gateway.log);
    },
  );

  gatewayTest(
    "require_session rejects calls with no session",
    createEnvOptions({ require_session: true }),
    async (run) => {
      const { status, body } = await run.client.sendFailingRequest();
      assert.deepEqual([status, ...getCallCounts(run.terra, run.main)], [400, 0, 0]);
      assert.match(body.error.message, /x-session-id/);
      assert.ok(await isPinned(run, withSession("s")));
    },
  );

  gatewayTest(
    "token counts use no slot",
    { ...createEnvOptions({ calls: 1 }), dialect: messages },
    async (run) => {
      run.main.setScript(replyWithRawBody('{"input_tokens":9}'));
      await run.client.createSdk().messages.countTokens(run.client.buildRequest(), withSession("s"));
      assert.deepEqual(getCallCounts(run.terra, run.main), [0, 1]);
      assert.ok(await isPinned(run, withSession("s")));
    },
  );

  gatewayTest("embeddings and summaries use no slot", createEnvOptions(), async (run) => {
    const { client, main, terra } = run;
    main.setScript(replyWithRawBody('{"object":"list","data":[{"index":0,"embedding":[0.5]}]}'));
    await client
      .createSdk()
      .embeddings.create({ model: "main", input: "kiln", encoding_format: "float" }, withSession("s"));

    terra.setScript(replyWithFailure("overloaded"), replyWithAnswer());
    main.setScript(
      replyWithFailure("context_too_long", { window: 12_000, input: 13_000 }),
      replyWithAnswer(),
    );
    const reply = await client.sendRequest({ ...withSession("s"), history: createConversation(20) });
    assert.ok((await run.gateway.waitForAttempts(reply)).some(({ kind }) => kind === "summary"));
    assert.equal(terra.calls.length, 1);
    assert.ok(await isPinned(run, withSession("s")));
  });
});
