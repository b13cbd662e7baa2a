import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { join } from "node:path";
import { describe, it } from "node:test";

import { assertAnswered, Client } from "./support/client.js";
import { chat } from "./support/dialects/index.js";
import { runConcurrently, withSession } from "./support/environment.js";
import { Gateway, operatorKeySettings } from "./support/gateway.js";
import { createTempDirectory, waitUntil } from "./support/process.js";
import { Redis } from "./support/redis.js";
import { neverRespond, replyWithAnswer, withDelay } from "./support/replies.js";
import {
  assertBlocked,
  assertSpent,
  getSpend,
  pricedModel,
  replyWithCost,
  withFixedMaxTokens,
  withMaxCost,
} from "./support/spending.js";
import { Upstream } from "./support/upstream.js";

/**
 * Defines a test with a dedicated Redis, a daily limit of $1 and a session opening on `terra`.
 * `startNode(store)` starts a gateway, and returns a client that exposes it as `gateway`.
 */
function redisTest(title, body, redisOptions) {
  it(title, { timeout: 60_000 }, async (t) => {
    const [upstream, redis] = await Promise.all([Upstream.start(), Redis.start(redisOptions)]);
    t.after(() => Promise.all([upstream.stop(), redis.kill()]));
    const [main, terra] = [upstream.createProvider(chat), upstream.createProvider(chat)];
    const createProviderSettings = ({ baseUrl }) => ({
      dialect: chat.name,
      base_url: baseUrl,
      ...operatorKeySettings,
    });
    const gateways = [];

    async function startNode(store) {
      const gateway = await Gateway.start({
        store: { url: redis.url, ...store },
        spend: { daily_limit_usd: 1 },
        session_opening: { model: "terra" },
        providers: { main: createProviderSettings(main), terra: createProviderSettings(terra) },
        models: { main: { provider: "main", ...pricedModel }, terra: { provider: "terra", ...pricedModel } },
      });
      gateways.push(gateway);
      t.after(() => gateway.kill());
      const client = new Client({ dialect: chat, model: "main" });
      return Object.defineProperties(client, {
        gateway: { value: gateway },
        url: { get: () => gateway.url },
      });
    }

    await body({
      redis,
      main,
      terra,
      startNode,
      startTwoNodes: () => Promise.all([startNode(), startNode()]),
    });
    await Promise.all(
      gateways.filter(({ subprocess }) => !subprocess.child.killed).map((gateway) => gateway.stop()),
    );
  });
}

const createLowCostOptions = (session) => withMaxCost(0.01, withSession(session));

describe("two gateways on one Redis", { concurrency: 3 }, () => {
  redisTest("a killed gateway's reservation is charged", async ({ startTwoNodes, main }) => {
    const [killedNode, liveNode] = await startTwoNodes();
    main.setScript(neverRespond, replyWithAnswer());
    const interruptedRequest = killedNode.sendFailingRequest(withMaxCost(0.7));
    await waitUntil("the call", () => main.calls.length === 1);
    await killedNode.gateway.kill();
    await interruptedRequest;
    await assertBlocked(liveNode, 402, withFixedMaxTokens(withMaxCost(0.4)));
    await assertSpent(liveNode.gateway, 0.7);
    assertAnswered(await liveNode.sendRequest(withMaxCost(0.3)));
  });

  redisTest("exactly two of twenty concurrent calls are pinned", async ({ startTwoNodes, main, terra }) => {
    const nodes = await startTwoNodes();
    await runConcurrently(20, (index) => nodes[index % 2].sendRequest(createLowCostOptions("s")));
    assert.deepEqual([terra.calls.length, main.calls.length], [2, 18]);
  });

  redisTest("sixteen concurrent calls at $0.41 send two", async ({ startTwoNodes, main }) => {
    const nodes = await startTwoNodes();
    main.setScript(withDelay(200, replyWithCost(0.41)));
    const options = withFixedMaxTokens(withMaxCost(0.41));
    const postRequest = (client) => client.post(JSON.stringify(client.buildRequest(options)), options);
    const statuses = await runConcurrently(16, async (index) => (await postRequest(nodes[index % 2])).status);
    assert.deepEqual(statuses.sort(), [200, 200, ...Array(14).fill(402)]);
    assert.equal(main.calls.length, 2);
    await assertSpent(nodes[0].gateway, 0.82);
  });

  redisTest("an idempotency key makes one call", async ({ startTwoNodes, main }) => {
    const nodes = await startTwoNodes();
    const idempotentOptions = { headers: { "idempotency-key": "k" } };
    main.setScript(withDelay(300, replyWithAnswer()));
    const concurrent = await runConcurrently(6, (index) => nodes[index % 2].sendRequest(idempotentOptions));
    const later = await runConcurrently(2, (index) => nodes[index].sendRequest(idempotentOptions));
    [...concurrent, ...later].forEach((reply) => assertAnswered(reply));
    for (const client of nodes)
      assert.equal((await client.sendFailingRequest(withMaxCost(0.1, idempotentOptions))).status, 422);
    assert.equal(main.calls.length, 1);
  });

  redisTest(
    "`tsugi spend stop` stops both, even if Redis is flushed",
    async ({ startTwoNodes, redis, main }) => {
      const nodes = await startTwoNodes();
      await nodes[0].gateway.runCommand("spend", "stop");
      for (const client of nodes) await assertBlocked(client, 402);
      await redis.flushAll();
      for (const client of nodes) await assertBlocked(client, 402);
      assert.equal(main.calls.length, 0);
      await nodes[1].gateway.runCommand("spend", "resume");
      for (const client of nodes) assertAnswered(await client.sendRequest());
    },
  );

  redisTest(
    "spend that both restore to a flushed Redis counts once",
    async ({ startTwoNodes, redis, main }) => {
      const nodes = await startTwoNodes();
      main.setScript(replyWithCost(0.3));
      for (const client of nodes) await client.sendRequest(withMaxCost(0.3));
      await assertSpent(nodes[0].gateway, 0.6);
      for (const client of nodes) await assertBlocked(client, 402, withFixedMaxTokens(withMaxCost(0.5)));
      await redis.flushAll();
      for (const client of nodes) await assertBlocked(client, 402, withFixedMaxTokens(withMaxCost(0.5)));
      await assertSpent(nodes[1].gateway, 0.6);
    },
  );
});

describe("a Redis that fails", { concurrency: 3 }, () => {
  const outages = {
    killed: { begin: (redis) => redis.kill(), end: (redis) => redis.launch() },
    frozen: { begin: (redis) => redis.sendSignal("SIGSTOP"), end: (redis) => redis.sendSignal("SIGCONT") },
  };
  for (const [name, { begin, end }] of Object.entries(outages)) {
    redisTest(`nothing is sent and no slot is used while it is ${name}`, async (run) => {
      const { redis, main, terra } = run;
      const client = await run.startNode();
      main.setScript(replyWithCost(0.6), replyWithAnswer());
      await client.sendRequest(withMaxCost(0.6));
      await assertSpent(client.gateway, 0.6);

      await begin(redis);
      const started = performance.now();
      await assertBlocked(client, 503, createLowCostOptions("s"));
      assert.ok(performance.now() - started < 2000);
      assert.deepEqual([terra.calls.length, main.calls.length], [0, 1]);

      await end(redis);
      await waitUntil(
        "recovery",
        async () => (await client.sendFailingRequest(withFixedMaxTokens(withMaxCost(0.5)))).status === 402,
      );
      for (let call = 0; call < 3; call++) await client.sendRequest(createLowCostOptions("s"));
      assert.deepEqual([terra.calls.length, main.calls.length], [2, 2]);
    });
  }

  redisTest("flushing it does not reset the spend, even across a restart", async (run) => {
    const client = await run.startNode();
    run.main.setScript(replyWithCost(0.9));
    await client.sendRequest(withMaxCost(0.9));
    await assertSpent(client.gateway, 0.9);
    await run.redis.flushAll();
    await assertBlocked(client, 402, withFixedMaxTokens(withMaxCost(0.2)));
    await waitUntil("the warning", () => /had lost spend/.test(client.gateway.log));

    await client.gateway.stop();
    await run.redis.flushAll();
    await client.gateway.launch();
    await assertBlocked(client, 402, withFixedMaxTokens(withMaxCost(0.2)));
    await assertSpent(client.gateway, 0.9);
    await client.gateway.stop();

    const unused = await Redis.start();
    try {
      const migratedNode = await run.startNode({ url: unused.url, path: client.gateway.storePath });
      assert.equal((await getSpend(migratedNode.gateway)).spent_usd, 0, "a Redis never used starts at zero");
      assertAnswered(await migratedNode.sendRequest(withMaxCost(0.9)));
      await migratedNode.gateway.stop();
    } finally {
      await unused.kill();
    }
  });
});

describe("Redis with authentication", { concurrency: 2 }, () => {
  const password = "fake-redis-password";
  const directory = createTempDirectory();
  const tls = { key: join(directory, "key.pem"), cert: join(directory, "cert.pem") };
  const request = "req -x509 -newkey rsa:2048 -noenc -subj /CN=redis -addext subjectAltName=IP:127.0.0.1";
  execFileSync("openssl", [...request.split(" "), "-keyout", tls.key, "-out", tls.cert], { stdio: "pipe" });

  async function assertRejected(client, cause) {
    await assertBlocked(client, 503);
    await waitUntil("the cause in the log", () => cause.test(client.gateway.log));
    assert.doesNotMatch(client.gateway.log, /fake-redis/);
  }

  redisTest(
    "the correct password is accepted, and no password is logged",
    async ({ startNode, redis }) => {
      const createUrl = (secret) => `redis://:${secret}@127.0.0.1:${redis.port}/3`;
      assertAnswered(await (await startNode({ url: createUrl(password) })).sendRequest());
      await assertRejected(await startNode({ url: createUrl("fake-redis-typo") }), /password was rejected/);
    },
    { password },
  );

  redisTest(
    "TLS needs a trusted certificate",
    async ({ startNode, redis }) => {
      const url = `rediss://default:${password}@127.0.0.1:${redis.port}`;
      assertAnswered(await (await startNode({ url, ca_file: tls.cert })).sendRequest());
      await assertRejected(await startNode({ url }), /certificate/i);
    },
    { password, tls },
  );
});
