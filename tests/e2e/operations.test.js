import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { copyFileSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import http from "node:http";
import https from "node:https";
import net from "node:net";
import { text } from "node:stream/consumers";
import { after, before, describe, it } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { gzipSync } from "node:zlib";

import { createCertificate } from "./support/certificates.js";
import { assertAnswered, Client } from "./support/client.js";
import { chat } from "./support/dialects/index.js";
import { Gateway } from "./support/gateway.js";
import { startTsugi, waitUntil } from "./support/process.js";
import { Redis } from "./support/redis.js";
import { interruptStream, replyWithAnswer, replyWithRawBody } from "./support/replies.js";
import { pricedModel } from "./support/spending.js";
import { storeFaults } from "./support/store_faults.js";
import { Upstream } from "./support/upstream.js";

const MIB = 1024 * 1024;
const POST = "POST /v1/chat/completions HTTP/1.1\r\nhost: localhost\r\n";
const noRepairs = { headers: { "x-tsugi-repairs": "none" } };

/** Defines a test that runs `body` against a dedicated gateway with one model. */
function defineTest(title, settings, body) {
  it(title, { timeout: 60_000 }, async () => {
    const upstream = await Upstream.start();
    const main = upstream.createProvider(chat);
    const gateway = new Gateway({
      providers: { main: { dialect: "chat", base_url: main.baseUrl } },
      models: { main: { provider: "main", id: "first", ...pricedModel } },
      ...settings,
    });
    gateway.subprocess = startTsugi(["serve", "--config", gateway.config], { env: gateway.env });
    try {
      const url = (gateway.url = await gateway.subprocess.waitUntilListening(
        /listening on (https?:\/\/[\d.]+:\d+)/,
      ));
      const [client, streamingClient] = [false, true].map(
        (stream) => new Client({ url, dialect: chat, model: "main", stream }),
      );
      await body({ gateway, main, client, streamingClient });
    } finally {
      await upstream.stop();
      await gateway.stop();
    }
  });
}

const waitForLog = (gateway, pattern) => waitUntil(`${pattern} in the log`, () => pattern.test(gateway.log));

/** Sends a request, by default on a new connection. */
async function sendHttpRequest({ url }, path, { body, ...options } = {}) {
  const transport = url.startsWith("https") ? https : http;
  const request = transport.request(url + path, { agent: false, method: body ? "POST" : "GET", ...options });
  const [response] = await once(request.end(body), "response");
  return { status: response.statusCode, headers: response.headers, body: await text(response) };
}

const getStatus = async (...args) => (await sendHttpRequest(...args)).status;

function connect({ url }, bytes = "") {
  const socket = net.connect(new URL(url).port, "127.0.0.1").on("error", () => {});
  socket.write(bytes);
  return socket;
}

/** Starts a stream and waits for its first text. The stream ends when `release` is called. */
async function startPausedStream(main, call, fields) {
  let release, onText;
  const released = new Promise((resolve) => (release = resolve));
  const textReceived = new Promise((resolve) => (onText = resolve));
  main.setScript(replyWithAnswer({ ...fields, afterOutput: () => released }), replyWithAnswer());
  const reply = call({ onText });
  await textReceived;
  return { reply, release };
}

const createBody = (client, size, extra) =>
  JSON.stringify(client.buildRequest({ history: [{ role: "user", text: "a".repeat(size) }], extra }));

function assertUnavailable({ status, headers, body }, cause) {
  assert.deepEqual([status, headers["retry-after"]], [503, "1"]);
  assert.match(JSON.parse(body).error.message, cause);
}

describe("shutdown", () => {
  defineTest(
    "open streams finish and are recorded, and new work is rejected",
    {},
    async ({ gateway, main, client, streamingClient }) => {
      const { reply, release } = await startPausedStream(main, (options) =>
        streamingClient.sendRequest(options),
      );
      await gateway.sendSignal("SIGTERM", /stopping/);
      assert.deepEqual([await getStatus(gateway, "/readyz"), await getStatus(gateway, "/livez")], [503, 200]);
      assertUnavailable(
        await sendHttpRequest(gateway, "/v1/chat/completions", { body: createBody(client, 1) }),
        /shutting down/,
      );
      release();
      assertAnswered(await reply);
      assert.equal((await gateway.subprocess.waitForExit()).code, 0);
      assert.equal((await gateway.readLedger()).length, 1);
    },
  );

  for (const [cause, server] of [
    ["the grace", { shutdown_grace: "100ms" }],
    ["a second signal", {}],
  ]) {
    defineTest(
      `a stream interrupted by ${cause} fails, and is recorded`,
      { server },
      async ({ gateway, main, streamingClient }) => {
        const { reply } = await startPausedStream(main, (options) =>
          streamingClient.sendFailingRequest(options),
        );
        await gateway.sendSignal("SIGTERM", /stopping/);
        if (!server.shutdown_grace) gateway.subprocess.child.kill("SIGTERM");
        await reply;
        assert.equal((await gateway.subprocess.waitForExit()).code, 0);
        assert.ok(gateway.log.includes(`aborting open requests: ${cause}`));
        assert.equal((await gateway.readLedger()).length, 1);
      },
    );
  }
});

describe("reloading", () => {
  defineTest(
    "later requests get the new settings, and in-flight requests continue",
    {},
    async ({ gateway, main, client, streamingClient }) => {
      const { reply, release } = await startPausedStream(main, (options) =>
        streamingClient.sendRequest(options),
      );
      gateway.editConfig('"first"', '"second"');
      await gateway.sendSignal("SIGHUP", /reloaded/);
      for (let call = 0; call < 4; call++)
        await sendHttpRequest(gateway, "/v1/chat/completions", { body: createBody(client, 1) });
      release();
      assertAnswered(await reply);
      assert.deepEqual(
        main.calls.map(({ body }) => body.model),
        ["first", ...Array(4).fill("second")],
      );
    },
  );

  defineTest(
    "invalid settings, or a change that needs a restart, are not applied",
    {},
    async ({ gateway, main, client }) => {
      const changed = readFileSync(gateway.config, "utf8").replace('"first"', '"second"');
      for (const [from, to, cause] of [
        ["threads", "thraeds", /keeping the previous settings.*thraeds/],
        ["threads = 2", "threads = 1", /threads needs a restart/],
        ["127.0.0.1:0", "127.0.0.1:1", /listen needs a restart/],
        ["tsugi.db", "other.db", /store.* needs a restart/],
        ["[server]", "[server]\nmax_connections = 5", /max_connections.* needs a restart/],
        ["[server]", "[spend]\ndaily_limit_usd = 5\n[server]", /first spend limit.* needs a restart/],
      ]) {
        writeFileSync(gateway.config, changed.replace(from, to));
        await gateway.sendSignal("SIGHUP", cause);
        await client.sendRequest();
        assert.equal(main.calls.at(-1).body.model, "first");
      }
    },
  );
});

describe("probes", () => {
  defineTest(
    "readiness follows the spend store, under any Host",
    { spend: { daily_limit_usd: 5 } },
    async ({ gateway }) => {
      const getProbeStatus = (path) => getStatus(gateway, path, { headers: { host: "pod.test" } });
      assert.equal(await getProbeStatus("/readyz"), 200);
      const repairStore = storeFaults.deleted(gateway);
      assert.deepEqual([await getProbeStatus("/readyz"), await getProbeStatus("/livez")], [503, 200]);
      repairStore();
      await waitUntil("readiness", async () => (await getProbeStatus("/readyz")) === 200);
    },
  );
});

describe("probes with Redis", () => {
  let redis;
  before(async () => (redis = await Redis.start()));
  after(() => redis.kill());
  const store = {
    get url() {
      return redis.url;
    },
  };

  defineTest("readiness follows Redis", { store, spend: { daily_limit_usd: 5 } }, async ({ gateway }) => {
    const waitForReadyStatus = (expected) =>
      waitUntil("the readiness status", async () => (await getStatus(gateway, "/readyz")) === expected);
    await waitForReadyStatus(200);
    redis.sendSignal("SIGSTOP");
    await waitForReadyStatus(503);
    assert.equal(await getStatus(gateway, "/livez"), 200);
    redis.sendSignal("SIGCONT");
    await waitForReadyStatus(200);
  });
});

describe("TLS on the listener", () => {
  const [live, old, renewed] = ["live", "old", "renewed"].map((name) =>
    createCertificate(name, "-addext", "subjectAltName=IP:127.0.0.1"),
  );
  const installKeyPair = (pair) => ["cert", "key"].forEach((part) => copyFileSync(pair[part], live[part]));
  const server = { tls_cert: live.cert, tls_key: live.key, receive_timeout: "1s" };
  installKeyPair(old);

  defineTest(
    "serves, drops a stalled handshake, and renews on SIGHUP",
    { server },
    async ({ gateway, streamingClient }) => {
      const sendTlsRequest = ({ cert }) =>
        sendHttpRequest(gateway, "/v1/chat/completions", {
          body: createBody(streamingClient, MIB, { stream: true }),
          ca: readFileSync(cert),
        });
      assert.match(gateway.url, /^https:/);
      assert.match((await sendTlsRequest(old)).body, /\[DONE\]/);
      await once(connect(gateway).resume(), "close");
      installKeyPair({ cert: renewed.cert, key: old.key });
      await gateway.sendSignal("SIGHUP", /keeping the previous settings.*live\.key/);
      assert.equal((await sendTlsRequest(old)).status, 200);
      installKeyPair(renewed);
      await gateway.sendSignal("SIGHUP", /reloaded/);
      assert.equal((await sendTlsRequest(renewed)).status, 200);
    },
  );
});

describe("limits", () => {
  defineTest(
    "malformed and slow requests are rejected",
    { server: { receive_timeout: "500ms" } },
    async ({ gateway, main }) => {
      for (const [bytes, expected] of [
        [`${POST}x-long: ${"a".repeat(70_000)}\r\n\r\n`, /^HTTP\/1.1 431 .*65536 bytes/s],
        [`${POST}content-length: 5\r\ntransfer-encoding: chunked\r\n\r\n0\r\n\r\n`, /^HTTP\/1.1 400 /],
        [`${POST}content-length: 1\r\ncontent-length: 2\r\n\r\n{}`, /^HTTP\/1.1 400 /],
        [POST, /^HTTP\/1.1 408 .*too slowly/s],
        [`${POST}content-length: 9\r\n\r\n{`, /^HTTP\/1.1 408 /],
        [`${POST}content-length: ${MIB}\r\n\r\n{`, /^HTTP\/1.1 408 /],
      ]) {
        assert.match(await text(connect(gateway, bytes)), expected);
      }
      assert.equal(main.calls.length, 0);
    },
  );

  defineTest(
    "a large body may arrive slowly, and a small one may follow it",
    { server: { receive_timeout: "2s" } },
    async ({ gateway, client }) => {
      const agent = new http.Agent({ keepAlive: true, maxSockets: 1 });
      const path = "/v1/chat/completions";
      const body = createBody(client, 4 * MIB);
      const headers = { "content-length": body.length };
      const request = http.request(gateway.url + path, { method: "POST", agent, headers });
      const responseEvent = once(request, "response");
      const [chunkSize, chunkCount] = [20_000, 10];
      for (let index = 0; index < chunkCount; index++) {
        request.write(body.slice(index * chunkSize, (index + 1) * chunkSize));
        await sleep(300);
      }
      request.end(body.slice(chunkCount * chunkSize));
      const [response] = await responseEvent;
      assert.equal(response.statusCode, 200, await text(response));
      assert.equal(await getStatus(gateway, path, { agent, body: createBody(client, 1) }), 200);
      agent.destroy();
    },
  );

  defineTest("deep nesting is rejected, and brackets in text are not", {}, async ({ client, main }) => {
    const createBodyWithContent = (value) =>
      `{"model":"main","messages":[{"role":"user","content":${value}}]}`;
    for (const depth of [300, 100_000]) {
      const response = await client.post(createBodyWithContent("[".repeat(depth) + "]".repeat(depth)));
      assert.equal(response.status, 400);
      assert.match((await response.json()).error.message, /256 levels/);
    }
    const nestedWithBracketText = `["${"]".repeat(100)}",`.repeat(300) + "0" + "]".repeat(300);
    assert.equal((await client.post(createBodyWithContent(nestedWithBracketText))).status, 400);
    assert.equal(main.calls.length, 0);
    assert.equal((await client.post(createBodyWithContent(`"${"[".repeat(1000)}"`))).status, 200);
  });

  defineTest(
    "a connection over max_connections gets 503, unless it is a probe",
    { server: { max_connections: 1 } },
    async ({ gateway }) => {
      const admittedSocket = connect(gateway, "GET /livez HTTP/1.1\r\n\r\n");
      await once(admittedSocket, "data");
      assertUnavailable(await sendHttpRequest(gateway, "/v1/models"), /limit of 1 connections/);
      assert.equal(await getStatus(gateway, "/livez"), 200);
      admittedSocket.destroy();
      await waitUntil("a connection slot", async () => (await getStatus(gateway, "/v1/models")) === 200);
    },
  );

  defineTest(
    "request bodies share one buffer quota",
    { server: { max_buffered_mb: 1 } },
    async ({ gateway, main, client, streamingClient }) => {
      const postBody = (body, headers) => sendHttpRequest(gateway, "/v1/chat/completions", { body, headers });
      const largeBody = createBody(client, 0.6 * MIB);
      const stalled = connect(gateway, `${POST}expect: 100-continue\r\ncontent-length: ${MIB}\r\n\r\n`);
      await once(stalled, "data");
      const history = [{ role: "user", text: largeBody }];
      const { reply, release } = await startPausedStream(main, (options) =>
        streamingClient.sendRequest({ history, ...options }),
      );
      assertUnavailable(await postBody(largeBody, { connection: "keep-alive" }), /buffered bytes/);
      assertUnavailable(
        await postBody(gzipSync(largeBody), { "content-encoding": "gzip" }),
        /buffered bytes/,
      );
      assert.equal(
        (await postBody(gzipSync(createBody(client, 2 * MIB)), { "content-encoding": "gzip" })).status,
        413,
      );
      assertAnswered(await client.sendRequest());
      release();
      await reply;
      await waitUntil("buffer quota", async () => (await postBody(largeBody)).status === 200);
      stalled.destroy();
    },
  );

  defineTest(
    "replies may exceed the buffer quota, which rejects new requests",
    { server: { max_buffered_mb: 1 } },
    async ({ gateway, main, client, streamingClient }) => {
      const longText = "a".repeat(1.75 * MIB);
      const postBody = () =>
        sendHttpRequest(gateway, "/v1/chat/completions", { body: createBody(client, 1) });
      const { reply, release } = await startPausedStream(
        main,
        (options) => streamingClient.sendRequest(options),
        { text: longText },
      );
      assertUnavailable(await postBody(), /buffered bytes/);
      assert.equal(await getStatus(gateway, "/livez"), 200);
      release();
      assert.equal((await reply).text, longText);
      await waitUntil("buffer quota", async () => (await postBody()).status === 200);
    },
  );

  defineTest(
    "a reply over twice the buffer quota fails, and does not count as a provider failure",
    { server: { max_buffered_mb: 1 }, breaker: { failures_in_a_row: 1 } },
    async ({ gateway, main, client, streamingClient }) => {
      for (const currentClient of [client, streamingClient]) {
        main.setScript(replyWithAnswer({ text: "a".repeat(3 * MIB) }), replyWithAnswer());
        assert.match(
          (await currentClient.sendFailingRequest(noRepairs)).body.error.message,
          /cannot buffer the reply/,
        );
        await waitUntil("buffer quota", async () => (await getStatus(gateway, "/v1/models")) === 200);
        assertAnswered(await currentClient.sendRequest(noRepairs));
      }
    },
  );

  defineTest(
    "a provider's oversized reply or event fails the attempt",
    {},
    async ({ main, client, streamingClient }) => {
      main.setScript(replyWithRawBody(Buffer.alloc(257 * MIB, " ")));
      assert.match((await client.sendFailingRequest(noRepairs)).body.error.message, /over 268435456 bytes/);
      main.setScript(interruptStream(({ response }) => response.write(`data: ${"a".repeat(33 * MIB)}`)));
      assert.equal((await streamingClient.sendFailingRequest(noRepairs)).status, 502);
    },
  );
});

describe("resource exhaustion", () => {
  defineTest("the gateway recovers from file descriptor exhaustion", {}, async ({ gateway, client }) => {
    const { pid } = gateway.subprocess.child;
    execFileSync("prlimit", [`--pid=${pid}`, `--nofile=${readdirSync(`/proc/${pid}/fd`).length + 8}:`]);
    const sockets = Array.from({ length: 32 }, () => connect(gateway));
    await waitForLog(gateway, /cannot accept connections/);
    sockets.forEach((socket) => socket.destroy());
    assert.equal(await getStatus(gateway, "/v1/chat/completions", { body: createBody(client, 1) }), 200);
  });

  defineTest("ledger rows are buffered while the disk is full", {}, async ({ gateway, client }) => {
    const repairStore = storeFaults.full(gateway);
    const reply = await client.sendRequest();
    await waitForLog(gateway, /ledger: cannot write/);
    repairStore();
    assert.equal((await gateway.waitForAttempts(reply)).length, 1);
  });

  defineTest("retention deletes old rows, and only when configured", {}, async ({ gateway, client }) => {
    await gateway.waitForAttempts(await client.sendRequest());
    const runSql = (query) =>
      execFileSync("sqlite3", ["-cmd", ".timeout 5000", gateway.storePath, query], { encoding: "utf8" });
    const getSerialDaysAgo = (days) => (Date.now() - days * 86_400_000) * 1000;
    runSql(`INSERT INTO attempts (serial, node, step) SELECT ${getSerialDaysAgo(31)} + value, 1, 1 FROM generate_series(1, 5000);
         INSERT INTO attempts (serial, node, step) VALUES (${getSerialDaysAgo(29)}, 1, 1)`);
    await gateway.sendSignal("SIGHUP", /reloaded/);
    await gateway.stop();
    assert.equal(Number(runSql("SELECT count(*) FROM attempts")), 5002);
    gateway.editConfig("[store]", "[store]\nretention_days = 30");
    await gateway.launch();
    await waitForLog(gateway, /deleted 5000 old rows/);
    assert.equal(Number(runSql("SELECT count(*) FROM attempts")), 2);
  });
});
