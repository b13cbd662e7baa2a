import assert from "node:assert/strict";
import { once } from "node:events";
import http from "node:http";
import { json } from "node:stream/consumers";
import { describe, it } from "node:test";

import { Client } from "./support/client.js";
import { chat, dialects } from "./support/dialects/index.js";
import { gatewayTest, withSession } from "./support/environment.js";
import { CALLER_KEY, Gateway } from "./support/gateway.js";
import { getTsugiOutput, waitUntil } from "./support/process.js";
import { replyWithFailure } from "./support/replies.js";

// The test SDK clients use the client key named "app".
const env = { APP: CALLER_KEY, SMALL: "fake-small-key-77aa", ADMIN: "fake-admin-key-31d0" };
const keys = { app: { key_env: "APP" }, small: { key_env: "SMALL", models: ["other"] } };
const server = { operator_key_env: "ADMIN" };
// The scripted answer then costs $0.12.
const price = { input: 1000, output: 1000 };
const models = { main: { price }, other: { price } };
const createBearerHeader = (key) => ({ authorization: `Bearer ${key}` });

/** Unlike fetch, this can set Host. */
async function sendHttpRequest(gateway, route, headers = {}, body = undefined) {
  const [method, path] = route.split(" ");
  const request = http.request(gateway.url + path, { method, headers, agent: false }).end(body);
  const [response] = await once(request, "response");
  return { status: response.statusCode, body: await json(response) };
}

const sendModelRequest = (gateway, headers, dialect = chat) =>
  sendHttpRequest(
    gateway,
    `POST ${dialect.path}`,
    headers,
    JSON.stringify(new Client({ dialect, model: "main" }).buildRequest()),
  );

describe("client keys", () => {
  for (const dialect of dialects) {
    gatewayTest(
      `only a valid client key is authenticated (${dialect.name})`,
      { models, keys, server, env, dialect },
      async ({ gateway, client, main }) => {
        const invalidHeaders = [
          {},
          createBearerHeader("wrong"),
          createBearerHeader(env.APP.slice(0, -1)),
          createBearerHeader(env.ADMIN),
        ];
        for (const headers of [
          ...invalidHeaders,
          { ...createBearerHeader(env.APP), "x-tsugi-key": "wrong" },
        ]) {
          const { status, body } = await sendModelRequest(gateway, headers, dialect);
          assert.equal(status, 401);
          assert.equal(body.type, dialect.buildError("auth").body.type);
          assert.match(body.error.message, /client key/);
        }
        assert.equal(main.calls.length, 0);
        for (const name of ["x-api-key", "api-key", "x-tsugi-key"]) {
          assert.equal((await sendModelRequest(gateway, { [name]: env.APP }, dialect)).status, 200, name);
        }
        const [row] = await gateway.waitForAttempts(await client.sendRequest());
        assert.equal(row.key, "app");
        assert.equal((await sendModelRequest(gateway, createBearerHeader(env.SMALL), dialect)).status, 403);
        assert.ok(
          !JSON.stringify([main.calls.map((call) => call.headers), row, gateway.log]).includes(env.APP),
        );
      },
    );
  }

  it("a provider gets the caller's own key, and never one of tsugi's", async (t) => {
    const seen = [];
    const provider = http.createServer((request, response) => {
      seen.push(JSON.stringify(request.headers));
      response.writeHead(400, { "content-type": "application/json" }).end("{}");
    });
    await once(provider.listen(0, "127.0.0.1"), "listening");
    t.after(() => provider.close());
    const providers = {
      own: { dialect: "chat", base_url: `http://127.0.0.1:${provider.address().port}/v1` },
    };
    const gateway = await Gateway.start({ providers, keys, server }, { env });
    t.after(() => gateway.kill());

    const clientKeyHeader = { "x-tsugi-key": env.APP };
    for (const sendWithHeaders of [
      (headers) => sendModelRequest(gateway, headers),
      (headers) => sendHttpRequest(gateway, "GET /v1/models", headers),
    ]) {
      await sendWithHeaders({ ...clientKeyHeader, ...createBearerHeader("own-provider-key") });
      assert.match(seen.at(-1), /Bearer own-provider-key/);
      await sendWithHeaders(createBearerHeader(env.APP));
      for (const key of Object.values(env))
        await sendWithHeaders({ ...clientKeyHeader, ...createBearerHeader("own"), "x-api-key": key });
    }
    for (const key of Object.values(env)) assert.ok(!seen.join().includes(key), key);
    const { body } = await sendHttpRequest(gateway, "GET /v1/models", createBearerHeader(env.SMALL));
    assert.deepEqual(
      body.data.map(({ id }) => id),
      ["other"],
    );
    await gateway.stop();
  });

  gatewayTest(
    "the model list contains only the models that the key may use",
    { models: { ...models, hidden: {} }, session_opening: { model: "hidden", disclose: false }, keys, env },
    async ({ gateway }) => {
      const listModelIds = async (key) =>
        (await sendHttpRequest(gateway, "GET /v1/models", createBearerHeader(key))).body.data.map(
          ({ id }) => id,
        );
      assert.deepEqual(
        [await listModelIds(env.APP), await listModelIds(env.SMALL)],
        [["main", "other"], ["other"]],
      );
      for (const [path, headers, status] of [
        ["/v1/models", {}, 401],
        ["/v1/models/main", createBearerHeader(env.APP), 200],
        ["/v1/models/main", createBearerHeader(env.SMALL), 404],
        ["/v1/models/hidden", createBearerHeader(env.APP), 404],
        ["/health", {}, 200],
      ]) {
        assert.equal((await sendHttpRequest(gateway, `GET ${path}`, headers)).status, status, path);
      }
    },
  );
});

describe("cross-origin requests", () => {
  gatewayTest(
    "a foreign Origin or Host is rejected",
    { models, server: { allowed_hosts: ["LLM.test"] } },
    async ({ gateway, main }) => {
      const rejectedCases = [
        ...["https://page.test", "null", "http://127.0.0.1:1"].map((origin) => ({ origin })),
        ...["page.test", "127.0.0.1.page.test", "localhost.page.test:80"].map((host) => ({ host })),
        { host: "page.test", origin: "http://page.test" },
      ];
      for (const headers of rejectedCases) {
        assert.equal((await sendModelRequest(gateway, headers)).status, 403, JSON.stringify(headers));
        for (const path of ["/v1/models", "/health"])
          assert.equal((await sendHttpRequest(gateway, `GET ${path}`, headers)).status, 403);
      }
      assert.equal(main.calls.length, 0);
      const hosts = ["LocalHost:1", "[::1]", "[::1]:1", "llm.test:1"].map((host) => ({ host }));
      for (const headers of [{ origin: gateway.url }, ...hosts]) {
        assert.equal((await sendModelRequest(gateway, headers)).status, 200, JSON.stringify(headers));
      }
    },
  );

  gatewayTest("a client key needs neither check", { models, keys, env }, async ({ gateway }) => {
    assert.equal(
      (await sendModelRequest(gateway, { ...createBearerHeader(env.APP), host: "a.test", origin: "app://b" }))
        .status,
      200,
    );
  });
});

describe("the caller's headers", () => {
  gatewayTest("known clients' ids name the session", { models }, async ({ gateway, client }) => {
    for (const [headers, session] of [
      [{ "x-claude-code-session-id": "a", "x-claude-code-agent-id": "b" }, "a"],
      [{ "x-claude-code-session-id": "a", "x-session-id": "c" }, "c"],
      [{ "thread-id": "d", "session-id": "e", "x-session-id": "" }, "e"],
      [{ session_id: "f" }, "f"],
      [{ "x-session-affinity": "g" }, "g"],
    ]) {
      assert.equal(
        (await gateway.waitForAttempts(await client.sendRequest({ headers })))[0].session,
        session,
      );
    }
  });

  gatewayTest("ids may have 256 bytes", { models }, async ({ gateway }) => {
    for (const name of ["x-session-id", "session-id", "idempotency-key"]) {
      assert.equal((await sendModelRequest(gateway, { [name]: "x".repeat(256) })).status, 200);
      const { status, body } = await sendModelRequest(gateway, { [name]: "x".repeat(257) });
      assert.deepEqual([status, body.error.message], [400, `\`${name}\` must be at most 256 bytes.`]);
    }
  });
});

describe("the operator", () => {
  const routes = ["GET /admin/spend", "POST /admin/spend/stop", "POST /admin/spend/resume"];
  const limited = {
    models,
    server,
    env,
    spend: { daily_limit_usd: 50 },
    keys: { ...keys, app: { key_env: "APP", daily_limit_usd: 20.5 } },
  };
  /** Runs a tsugi command with no key in the environment. */
  const runCommand = (gateway, ...args) => getTsugiOutput([...args, "--config", gateway.config]);

  gatewayTest("routes are disabled without an operator key", { models }, async ({ gateway }) => {
    for (const route of routes) {
      const { status, body } = await sendHttpRequest(gateway, route);
      assert.equal(status, 403);
      assert.match(body.error.message, /operator_key_env/);
    }
  });

  gatewayTest(
    "routes stop and resume spending, for the operator only",
    limited,
    async ({ gateway, client, main }) => {
      for (const route of routes) {
        for (const headers of [{}, createBearerHeader(env.APP)])
          assert.equal((await sendHttpRequest(gateway, route, headers)).status, 401);
      }
      const sendAsOperator = (route) => sendHttpRequest(gateway, route, createBearerHeader(env.ADMIN));
      assert.equal((await sendAsOperator("GET /admin/spend/stop")).status, 405);
      assert.equal((await sendAsOperator("GET /admin/spend")).body.stopped, false);
      assert.equal((await sendAsOperator("POST /admin/spend/stop")).body.stopped, true);
      assert.equal((await client.sendFailingRequest()).status, 402);
      assert.equal(main.calls.length, 0);
      assert.equal((await sendAsOperator("POST /admin/spend/resume")).body.stopped, false);
      await client.sendRequest();
      const { body } = await sendAsOperator("GET /admin/spend");
      assert.deepEqual([body.spent_usd, body.limit_usd, body.timezone], [0.12, 50, "UTC"]);
      assert.deepEqual(body.keys, [
        { name: "app", spent_usd: 0.12, reserved_usd: 0, limit_usd: 20.5 },
        { name: "small", spent_usd: 0, reserved_usd: 0, limit_usd: null },
      ]);
    },
  );

  gatewayTest("tsugi spend stops, resumes and shows the day", limited, async ({ gateway, client }) => {
    assert.match(await runCommand(gateway, "spend", "stop"), /Spending is stopped/);
    const blocked = await client.sendFailingRequest();
    assert.equal(blocked.status, 402);
    await gateway.waitForAttempts(blocked);
    assert.match(await runCommand(gateway, "ledger"), /blocked.*\nmain +1 +0 +0 +0 +0 +0 +1 +0\n/);
    assert.match(
      await runCommand(gateway, "explain", blocked.headers.get("x-tsugi-request-id")),
      /: blocked\nClient key: app.*not sent/s,
    );
    assert.equal(JSON.parse(await runCommand(gateway, "spend", "resume", "--json")).stopped, false);
    await waitUntil(
      "spending to resume",
      async () => (await sendModelRequest(gateway, createBearerHeader(env.APP))).status === 200,
    );
    await gateway.stop();
    assert.match(
      await runCommand(gateway, "spend"),
      /app +\$0\.12 +\$0\.00 +\$20\.50\n.*total +\$0\.12 +\$0\.00 +\$50\.00/s,
    );
    await gateway.launch();
  });

  gatewayTest("tsugi purge erases stored replies", limited, async ({ gateway, client, main }) => {
    const idempotentOptions = { headers: { "idempotency-key": "once" } };
    await client.sendRequest(idempotentOptions);
    await gateway.stop();
    assert.match(await runCommand(gateway, "purge"), /Records erased: [1-9]/);
    await gateway.launch();
    await client.sendRequest(idempotentOptions);
    assert.equal(main.calls.length, 2);
  });

  gatewayTest(
    "tsugi ledger counts slots and successes separately",
    { models, session_opening: { model: "other" } },
    async ({ gateway, client, other }) => {
      await client.sendRequest();
      await client.sendRequest(withSession("s"));
      other.setScript(replyWithFailure("overloaded"));
      const last = await client.sendRequest(withSession("s"));
      await gateway.waitForAttempts(last);
      assert.match(await runCommand(gateway, "ledger"), /slots used: 2\. .*succeeded: 1\. .*no session: 1\./);
      assert.match(
        await runCommand(gateway, "explain", last.headers.get("x-tsugi-request-id")),
        /other \(opening slot 2\)/,
      );
    },
  );
});
