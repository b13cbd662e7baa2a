import assert from "node:assert/strict";
import { describe, it } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";

import { assertAnswered, Client } from "./support/client.js";
import { chat } from "./support/dialects/index.js";
import { gatewayTest, runConcurrently, withSession } from "./support/environment.js";
import { CALLER_KEY, Gateway, operatorKeySettings } from "./support/gateway.js";
import { createConversation } from "./support/histories.js";
import { waitUntil } from "./support/process.js";
import { Redis } from "./support/redis.js";
import { ANSWER, neverRespond, replyWithAnswer, replyWithFailure, withDelay } from "./support/replies.js";
import { Upstream } from "./support/upstream.js";

const env = { APP: CALLER_KEY, OTHER: "fake-other-key-52be" };
const createKeys = (limits) => ({ app: { key_env: "APP", ...limits }, other: { key_env: "OTHER" } });
const otherKeyOptions = { headers: { authorization: `Bearer ${env.OTHER}` } };
const singleSlotModels = { main: { max_concurrent: 1 } };
const replyWithExhaustedLimit = (reset) =>
  replyWithAnswer({
    headers: { "x-ratelimit-remaining-requests": "0", "x-ratelimit-reset-requests": reset },
  });

async function assertLimited(client, cause, options) {
  const { status, headers, body } = await client.sendFailingRequest(options);
  assert.equal(status, 429);
  assert.ok(Number(headers.get("retry-after")) >= 1);
  assert.match(body.error.message, cause);
}

/** Starts a call that stays in flight. Returns a function that completes it and waits for the reply. */
function occupySlot(client, provider) {
  return new Promise((resolve, reject) => {
    provider.setScript(
      (exchange) => resolve(() => Promise.all([replyWithAnswer()(exchange), reply])),
      replyWithAnswer(),
    );
    const reply = client.sendRequest();
    reply.catch(reject);
  });
}

/** Scripts delayed answers. The `max` of the result is the peak number of concurrent calls. */
function trackConcurrency(provider) {
  const concurrency = { current: 0, max: 0 };
  provider.setScript(async (exchange) => {
    concurrency.max = Math.max(concurrency.max, ++concurrency.current);
    await withDelay(20, () => concurrency.current--)();
    await replyWithAnswer()(exchange);
  });
  return concurrency;
}

describe("limits", () => {
  gatewayTest(
    "a model's concurrency limit applies across threads",
    { models: { main: { max_concurrent: 2 } }, server: { threads: 3 } },
    async ({ client, main }) => {
      const concurrency = trackConcurrency(main);
      for (const reply of await runConcurrently(24, () => client.sendRequest())) assertAnswered(reply);
      assert.equal(concurrency.max, 2);
    },
  );

  gatewayTest(
    "a wait longer than max_wait is rejected immediately",
    { models: { main: { requests_per_minute: 2 } }, queue: { max_wait: "5s" } },
    async ({ client, main }) => {
      await runConcurrently(2, () => client.sendRequest());
      await assertLimited(client, /requests_per_minute limit for this model/);
      assert.equal(main.calls.length, 2);
    },
  );

  gatewayTest(
    "a request waits for the bucket to refill",
    { models: { main: { tokens_per_minute: 60_000 } } },
    async ({ client, main }) => {
      main.setScript(replyWithAnswer({ inputTokens: 60_000, outputTokens: 1 }));
      await client.sendRequest();
      assertAnswered(await client.sendRequest({ maxTokens: 400 }));
      assert.ok(main.calls[1].receivedAt - main.calls[0].receivedAt >= 400);
    },
  );

  gatewayTest(
    "tokens settle to the usage, and a request larger than the bucket passes",
    { models: { main: { tokens_per_minute: 500 } }, queue: { size: 0 } },
    async ({ client }) => {
      await client.sendRequest({ maxTokens: 2000 });
      for (let call = 0; call < 2; call++) await client.sendRequest({ maxTokens: 200 });
      await assertLimited(client, /tokens_per_minute/, { maxTokens: 400 });
    },
  );

  gatewayTest(
    "a saturated model's requests switch to its fallback",
    {
      models: { main: { max_concurrent: 1, fallbacks: ["spare"] }, spare: {} },
      queue: { switch_after: "50ms" },
    },
    async ({ client, main, spare: fallback }) => {
      const release = await occupySlot(client, main);
      assert.equal((await client.sendRequest()).text, ANSWER);
      assert.deepEqual([main.calls.length, fallback.calls.length], [1, 1]);
      await release();
    },
  );

  gatewayTest("the deadline ends a wait", { models: singleSlotModels }, async ({ client, main }) => {
    const release = await occupySlot(client, main);
    await assertLimited(client, /max_concurrent/, { headers: { "x-tsugi-deadline": "100ms" } });
    await release();
  });

  gatewayTest(
    "a full queue rejects requests, and a disconnected client releases its queue position",
    { models: singleSlotModels, queue: { size: 1 } },
    async ({ client, main }) => {
      const release = await occupySlot(client, main);
      const abortController = new AbortController();
      const pendingReplies = [0, 1].map(() =>
        client.sendFailingRequest({ signal: abortController.signal }).catch(() => {}),
      );
      assert.match((await Promise.race(pendingReplies)).body.error.message, /queue is full/);
      abortController.abort();
      await waitUntil("the queue position", async () => {
        await assertLimited(client, /wait is too long/, { headers: { "x-tsugi-deadline": "50ms" } });
        return true;
      });
      await release();
      assert.equal(main.calls.length, 1);
    },
  );

  gatewayTest(
    "a client key's limits count a request once, and do not affect other keys",
    {
      models: { main: { max_concurrent: 1, fallbacks: ["spare"] }, spare: {} },
      keys: createKeys({ requests_per_minute: 1, max_concurrent: 1 }),
      env,
      queue: { max_wait: "1s" },
      recovery: { backoff: "1ms" },
    },
    async ({ client, main, spare: fallback }) => {
      main.setScript(
        replyWithFailure("overloaded"),
        replyWithFailure("context_too_long", { window: 12_000, input: 13_000 }),
        replyWithAnswer(),
      );
      assert.equal((await client.sendRequest({ history: createConversation(20) })).text, ANSWER);
      assert.ok(main.calls.length >= 4, "the summary was not written");
      await assertLimited(client, /limit for this client key/);
      assertAnswered(await client.sendRequest(otherKeyOptions));
      assert.equal(fallback.calls.length, 0);
    },
  );

  gatewayTest(
    "a reload keeps the counts, and applies the new limit",
    { models: { main: { max_concurrent: 1, requests_per_minute: 3 } }, queue: { size: 0 } },
    async ({ gateway, client, main }) => {
      const release = await occupySlot(client, main);
      await gateway.sendSignal("SIGHUP", /reloaded/);
      await assertLimited(client, /max_concurrent/);
      gateway.editConfig("max_concurrent = 1", "max_concurrent = 2");
      await gateway.sendSignal("SIGHUP", /reloaded/);
      assertAnswered(await client.sendRequest());
      await release();
      assertAnswered(await client.sendRequest());
      await assertLimited(client, /requests_per_minute/);
    },
  );

  gatewayTest(
    "a session's opening counts against the opening model's limit, not the requested model's",
    {
      models: { main: { max_concurrent: 1 }, opener: { requests_per_minute: 1 } },
      session_opening: { model: "opener", calls: 1 },
      queue: { size: 0 },
    },
    async ({ client, main, opener }) => {
      const release = await occupySlot(client, main);
      assert.equal((await client.sendRequest(withSession("first"))).text, ANSWER);
      await release();
      assert.equal((await client.sendRequest(withSession("second"))).text, ANSWER);
      assert.deepEqual([opener.calls.length, main.calls.length], [1, 2]);
    },
  );

  for (const stream of [false, true]) {
    gatewayTest(
      `the provider's rate limit headers delay calls until the reset (${stream ? "streaming" : "non-streaming"})`,
      { models: { main: {} }, stream },
      async ({ client, main }) => {
        main.setScript(replyWithExhaustedLimit("400ms"), replyWithAnswer());
        await client.sendRequest();
        assert.equal((await client.sendRequest()).text, ANSWER);
        assert.ok(main.calls[1].receivedAt - main.calls[0].receivedAt >= 399);
      },
    );
  }

  it("the rate limit of one caller's provider key does not affect another caller", async (t) => {
    const upstream = await Upstream.start();
    t.after(() => upstream.stop());
    const main = upstream.createProvider(chat);
    const gateway = await Gateway.start({
      providers: { main: { dialect: "chat", base_url: main.baseUrl } },
      models: { main: { provider: "main" } },
    });
    t.after(() => gateway.kill());
    const client = new Client({ url: gateway.url, dialect: chat, model: "main" });
    main.setScript(replyWithExhaustedLimit("12m"), replyWithAnswer());
    await client.sendRequest();
    await assertLimited(client, /provider's rate limit/);
    assertAnswered(await client.sendRequest(otherKeyOptions));
  });
});

function twoNodesTest(title, limits, max_wait, body) {
  it(title, { timeout: 60_000 }, async (t) => {
    const [upstream, redis] = await Promise.all([Upstream.start(), Redis.start()]);
    t.after(() => Promise.all([upstream.stop(), redis.kill()]));
    const main = upstream.createProvider(chat);
    const gateways = await runConcurrently(2, () =>
      Gateway.start({
        store: { url: redis.url },
        queue: { max_wait },
        providers: { main: { dialect: "chat", base_url: main.baseUrl, ...operatorKeySettings } },
        models: { main: { provider: "main", ...limits } },
      }),
    );
    t.after(() => Promise.all(gateways.map((gateway) => gateway.kill())));
    const clients = gateways.map(({ url }) => new Client({ url, dialect: chat, model: "main" }));
    await body({ redis, main, gateways, clients });
    await gateways[1].stop();
  });
}

describe("limits shared through Redis", { concurrency: true }, () => {
  twoNodesTest("nodes share a concurrency limit", { max_concurrent: 1 }, "30s", async ({ main, clients }) => {
    const concurrency = trackConcurrency(main);
    await runConcurrently(10, (index) => clients[index % 2].sendRequest());
    assert.equal(concurrency.max, 1);
  });

  twoNodesTest("nodes share settled tokens", { tokens_per_minute: 500 }, "1s", async ({ clients }) => {
    for (let call = 0; call < 3; call++) await clients[0].sendRequest({ maxTokens: 200 });
    await assertLimited(clients[1], /tokens_per_minute/, { maxTokens: 400 });
  });

  twoNodesTest(
    "nodes share request counts, and count locally without Redis",
    { requests_per_minute: 2 },
    "1s",
    async ({ redis, clients }) => {
      await runConcurrently(2, (index) => clients[index].sendRequest());
      await assertLimited(clients[1], /requests_per_minute/);
      await redis.kill();
      assertAnswered(await clients[1].sendRequest());
      await assertLimited(clients[1], /requests_per_minute/);
    },
  );

  twoNodesTest(
    "an unresponsive Redis does not block calls indefinitely",
    { requests_per_minute: 2 },
    "30s",
    async ({ redis, clients }) => {
      await clients[1].sendRequest();
      redis.sendSignal("SIGSTOP");
      assertAnswered(await clients[1].sendRequest());
      await assertLimited(clients[1], /requests_per_minute/, { headers: { "x-tsugi-deadline": "5s" } });
      redis.sendSignal("SIGCONT");
    },
  );

  twoNodesTest(
    "a concurrency slot is released only when its node dies",
    { max_concurrent: 1 },
    "30s",
    async ({ main, gateways, clients }) => {
      main.setScript(neverRespond, replyWithAnswer());
      clients[0].sendRequest().catch(() => {});
      await waitUntil("the call", () => main.calls.length === 1);
      const waiting = clients[1].sendRequest();
      await sleep(6000);
      assert.equal(main.calls.length, 1);
      await gateways[0].kill();
      assertAnswered(await waiting);
    },
  );
});
