import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";

import { assertAnswered } from "./support/client.js";
import { chat } from "./support/dialects/index.js";
import { gatewayTest, runConcurrently, withSession } from "./support/environment.js";
import { operatorKeySettings } from "./support/gateway.js";
import { waitUntil } from "./support/process.js";
import { replyWithAnswer, replyWithFailure, withDelay } from "./support/replies.js";
import { defineSuite, NON_STREAMING, withFallback } from "./support/suite.js";

const COOLDOWN_MS = 1500;
const shortCooldown = { cooldown: `${COOLDOWN_MS}ms` };
const serverError = replyWithFailure("server_error");
const noRepairs = { headers: { "x-tsugi-repairs": "none" } };
const withDeadline = (deadline, headers) => ({ headers: { "x-tsugi-deadline": deadline, ...headers } });
const createKeyHeaders = (name) => chat.getKeyHeaders(`fake-own-key-${name}`);
const createChatOptions = (models) => ({ models, dialects: [chat], modes: NON_STREAMING });
const getApiKey = (call) => call.headers.authorization.replace("Bearer ", "");

async function runSequentially(count, call) {
  for (let index = 0; index < count; index++) await call(index);
}

/** Opens the breaker with five failing requests of one call each. */
async function tripBreaker({ client, main }) {
  main.setScript(serverError);
  await runSequentially(5, () => client.sendFailingRequest(noRepairs));
  assert.equal(main.calls.length, 5);
}

/** Asserts that the fallback answers, and that the main model is not called. */
async function assertMainNotCalled({ client, main }, options) {
  const before = main.calls.length;
  const reply = await client.sendRequest(options);
  assertAnswered(reply, { attempts: 1, repairs: ["switch"] });
  assert.deepEqual([reply.model, main.calls.length], ["backup", before]);
  return reply;
}

defineSuite("an open breaker, and cached upstream errors", { breaker: {} }, (test) => {
  const chatWithFallback = createChatOptions(withFallback());
  const chatWithoutFallback = createChatOptions({ main: {} });

  test(
    "five consecutive failures send traffic directly to the fallback",
    { models: withFallback() },
    async (run) => {
      await tripBreaker(run);
      const rows = await run.gateway.waitForAttempts(await assertMainNotCalled(run));
      assert.deepEqual(
        rows.map((row) => row.model_used || "held"),
        ["held", run.backup.name],
      );
    },
  );

  test("half of twenty calls failing opens it", chatWithFallback, async (run) => {
    await runSequentially(10, async () => {
      run.main.setScript(replyWithAnswer(), serverError);
      await run.client.sendRequest(noRepairs);
      await run.client.sendFailingRequest(noRepairs);
    });
    assert.equal(run.main.calls.length, 20);
    await assertMainNotCalled(run);
  });

  test("one request's retries count once", chatWithFallback, async (run) => {
    run.main.setScript(serverError);
    await runSequentially(4, () => run.client.sendRequest());
    assert.equal(run.main.calls.length, 12);
    await run.client.sendRequest();
    assert.equal(run.main.calls.length, 13);
    await assertMainNotCalled(run);
  });

  test("a caller's own errors never open it", chatWithFallback, async ({ client, main }) => {
    for (const kind of ["invalid_request", "content_blocked"]) {
      main.setScript(replyWithFailure(kind));
      await runSequentially(12, () => client.sendFailingRequest());
    }
    main.setScript(replyWithAnswer());
    assertAnswered(await client.sendRequest());
  });

  for (const [kind, requests] of Object.entries({ server_error: 5, auth: 1, quota_exhausted: 1 })) {
    test(
      `${kind} under one caller's key does not affect another key`,
      chatWithFallback,
      async ({ client, main }) => {
        main.setScript(replyWithFailure(kind));
        await runSequentially(requests + 1, () => client.sendFailingRequest(noRepairs));
        assert.equal(main.calls.length, requests);
        main.setScript(replyWithAnswer());
        assertAnswered(await client.sendRequest({ headers: createKeyHeaders("other") }));
      },
    );
  }

  test("with no fallback, calls are throttled but never stopped", chatWithoutFallback, async (run) => {
    await tripBreaker(run);
    run.main.setScript(replyWithAnswer());
    assertAnswered(await run.client.sendRequest(withDeadline("10s")), { attempts: 1, repairs: ["wait"] });
    const [lastFailure, probe] = run.main.calls.slice(4).map((call) => call.receivedAt);
    assert.ok(probe - lastFailure >= 995, `probed after ${probe - lastFailure} ms`);
  });

  for (const [name, rejection] of Object.entries({
    "an exhausted quota": replyWithFailure("quota_exhausted"),
    "an invalid key": replyWithFailure("auth"),
    "a long Retry-After delay": replyWithFailure("rate_limited", { headers: { "retry-after": "60" } }),
  })) {
    test(`${name} is cached`, { models: withFallback({ provider: operatorKeySettings }) }, async (run) => {
      run.main.setScript(rejection, replyWithAnswer());
      assertAnswered(await run.client.sendRequest(), { attempts: 2, repairs: ["switch"] });
      await assertMainNotCalled(run);
    });

    test(
      `${name} is returned from the cache, with no call`,
      createChatOptions({ main: { provider: operatorKeySettings } }),
      async (run) => {
        run.main.setScript(rejection, replyWithAnswer());
        const first = await run.client.sendFailingRequest(withDeadline("10s"));
        const second = await run.client.sendFailingRequest(withDeadline("10s"));
        assert.deepEqual([second.status, run.main.calls.length], [first.status, 1]);
        assert.equal(second.body.message, first.body.message);
      },
    );
  }

  test("the next request waits for a short Retry-After delay", chatWithFallback, async ({ client, main }) => {
    main.setScript(replyWithFailure("rate_limited", { headers: { "retry-after": "1" } }), replyWithAnswer());
    await client.sendFailingRequest(noRepairs);
    assert.equal((await client.sendRequest()).model, "main");
    assert.ok(main.calls[1].receivedAt - main.calls[0].receivedAt >= 995);
  });
});

defineSuite("a fixed cooldown", { breaker: { cooldown: "30s" } }, (test) => {
  test("a probe past the deadline is not waited for", async (run) => {
    await tripBreaker(run);
    const error = await run.client.sendFailingRequest(withDeadline("10s"));
    assert.equal(error.status, 503);
    assert.ok(run.dialect.isError(error.body));
    const retryAfter = Number(error.headers.get("retry-after"));
    assert.ok(retryAfter > 10 && retryAfter <= 30, `retry-after: ${retryAfter}`);
    const rows = await run.gateway.waitForAttempts(error);
    assert.deepEqual([rows.map((row) => row.wait_ms), run.main.calls.length], [[0], 5]);
  });
});

defineSuite("after the cooldown", { breaker: shortCooldown }, (test) => {
  test(
    "one call probes, and its success closes the breaker",
    createChatOptions(withFallback()),
    async (run) => {
      await tripBreaker(run);
      await sleep(COOLDOWN_MS);
      let release;
      const released = new Promise((resolve) => (release = resolve));
      run.main.setScript((exchange) => released.then(() => replyWithAnswer()(exchange)));
      const probe = run.client.sendRequest();
      await waitUntil("the probe", () => run.main.calls.length === 6);
      await runConcurrently(4, () => assertMainNotCalled(run));
      release();
      assertAnswered(await probe);
      (await runConcurrently(4, () => run.client.sendRequest())).forEach((reply) => assertAnswered(reply));
    },
  );

  test("a failed probe opens it again", createChatOptions(withFallback()), async (run) => {
    await tripBreaker(run);
    await sleep(COOLDOWN_MS);
    assert.equal((await run.client.sendRequest()).model, "backup");
    assert.equal(run.main.calls.length, 6);
    await assertMainNotCalled(run);
  });

  test("with no fallback, requests wait for the probe", { dialects: [chat] }, async (run) => {
    await tripBreaker(run);
    run.main.setScript(withDelay(300, replyWithAnswer()), replyWithAnswer());
    const replies = await runConcurrently(6, () => run.client.sendRequest(withDeadline("20s")));
    assert.ok(replies.every((reply) => reply.stop === "complete"));
    const [lastFault, probe, next] = run.main.calls.slice(4).map((call) => call.receivedAt);
    assert.ok(probe - lastFault >= COOLDOWN_MS - 5 && next - probe >= 295);
    assert.equal(run.main.calls.length, 11);
  });

  test("an exhausted quota is retried", createChatOptions(withFallback()), async ({ client, main }) => {
    main.setScript(replyWithFailure("quota_exhausted"), replyWithAnswer());
    await client.sendRequest();
    await sleep(COOLDOWN_MS);
    assertAnswered(await client.sendRequest());
  });
});

const env = { FAKE_KEY_A: "fake-key-a", FAKE_KEY_B: "fake-key-b", FAKE_KEY_C: "fake-key-c" };
const threeKeys = { breaker: {}, env, models: { main: { provider: { api_key_env: Object.keys(env) } } } };

gatewayTest("a session keeps its key until that key is exhausted", threeKeys, async ({ client, main }) => {
  const getSessionKeys = async () => {
    const keys = [];
    await runSequentially(24, async (session) => {
      await client.sendRequest(withSession(`session-${session}`));
      keys.push(getApiKey(main.calls.at(-1)));
    });
    return keys;
  };
  const keys = await getSessionKeys();
  assert.ok(new Set(keys).size > 1);
  assert.deepEqual(await getSessionKeys(), keys);

  const [exhaustedKey] = keys;
  main.calls.length = 0;
  main.setScript((exchange) =>
    (getApiKey(exchange.call) === exhaustedKey ? replyWithFailure("quota_exhausted") : replyWithAnswer())(
      exchange,
    ),
  );
  const reassignedKeys = await getSessionKeys();
  keys.forEach((key, session) => assert.equal(reassignedKeys[session] === key, key !== exhaustedKey));
  assert.deepEqual(await getSessionKeys(), reassignedKeys);
  assert.equal(main.calls.filter((call) => getApiKey(call) === exhaustedKey).length, 1);
});

const defaultSettings = { breaker: shortCooldown, recovery: { retry_budget: {} } };
const REQUEST_COUNT = 600;

for (const [mitigation, getKeyHeaders] of Object.entries({
  "the breaker and the retry budget": () => createKeyHeaders("shared"),
  // No breaker opens where each request has a key of its own.
  "the retry budget alone": createKeyHeaders,
})) {
  for (const fallbacks of [["backup"], []]) {
    const title = `${mitigation}: a total outage gets under 1.2x the calls, with ${fallbacks.length} fallbacks`;
    const models = { main: { fallbacks, provider: { api_key_env: undefined } }, backup: {} };
    gatewayTest(title, { ...defaultSettings, models }, async ({ client, main }) => {
      main.setScript(serverError);
      const body = JSON.stringify(client.buildRequest());
      const statuses = new Set();
      await runConcurrently(100, (worker) =>
        runSequentially(REQUEST_COUNT / 100, async (turn) => {
          const options = withDeadline(
            fallbacks.length ? "20s" : "500ms",
            getKeyHeaders(`${worker}-${turn}`),
          );
          const response = await client.post(body, options);
          await response.arrayBuffer();
          statuses.add(response.status);
        }),
      );
      assert.ok(
        main.calls.length < REQUEST_COUNT * 1.2,
        `${main.calls.length} calls for ${REQUEST_COUNT} requests`,
      );
      for (const status of statuses)
        assert.ok(fallbacks.length ? status === 200 : status >= 500, `${status}`);
    });
  }
}

gatewayTest(
  "an idle gateway has a retry budget of ten",
  { ...defaultSettings, models: { main: {} } },
  async (run) => {
    for (const retryCount of [5, 5]) {
      run.main.setScript(...Array(retryCount).fill(serverError), replyWithAnswer());
      const reply = await run.client.sendRequest();
      assertAnswered(reply, { attempts: retryCount + 1, repairs: ["wait"] });
      assert.equal((await run.gateway.waitForAttempts(reply)).length, retryCount + 1, "a retry was delayed");
    }
  },
);
