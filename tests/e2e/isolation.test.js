import assert from "node:assert/strict";
import { describe } from "node:test";

import { KEY_ENVIRONMENT, postRequest, TWO_KEYS, withClientKey } from "./support/billing.js";
import { chat, messages, responses } from "./support/dialects/index.js";
import { gatewayTest } from "./support/environment.js";
import { waitUntil } from "./support/process.js";
import { replyWithAnswer, replyWithFailure, replyWithRawBody } from "./support/replies.js";

const PRIVATE_TEXT = "acme-merger";
const settings = { models: { main: {} }, keys: TWO_KEYS, env: KEY_ENVIRONMENT, breaker: {} };
const replyWithError = (status, message) =>
  replyWithRawBody(JSON.stringify({ error: { message } }), { status });
const NO_REPAIRS = { headers: { "x-tsugi-repairs": "none" } };

describe("caller isolation", { concurrency: 3 }, () => {
  const requestErrors = [
    [400, `Invalid authorization token for MCP server '${PRIVATE_TEXT}'.`],
    [401, `The MCP server '${PRIVATE_TEXT}' needs a token.`],
    [401, "CORS requests are not allowed for this Organization."],
    [400, `Tool choice '${PRIVATE_TEXT}-billing' not found in 'tools' parameter.`],
    [400, `Bad value: ${PRIVATE_TEXT} your credit balance is too low to go on`],
    [400, `Bad value: ${PRIVATE_TEXT} {"error":{"code":"insufficient_quota","status":429}}`],
    [400, `Bad value: ${PRIVATE_TEXT} rate limit, try again in 10 minutes`],
    [402, `This request requires more credits, or fewer max_tokens. ${PRIVATE_TEXT} can only afford 10.`],
  ];
  for (const [status, message] of requestErrors) {
    gatewayTest(
      `a ${status} about one request blocks no other: ${message}`,
      settings,
      async ({ client, main }) => {
        main.setScript(replyWithError(status, message), replyWithAnswer());
        await client.sendFailingRequest(withClientKey(chat, "ANN", NO_REPAIRS));
        await client.sendRequest(withClientKey(chat, "BOB", NO_REPAIRS));
      },
    );
  }

  gatewayTest(
    "a cached account error contains none of the provider's text",
    settings,
    async ({ client, gateway, main }) => {
      main.setScript(replyWithError(429, `You exceeded your current quota while running ${PRIVATE_TEXT}.`));
      assert.match((await postRequest(client, withClientKey(chat, "ANN"))).text, /acme-merger/);
      const reply = await postRequest(client, withClientKey(chat, "BOB"));
      assert.deepEqual(
        [reply.status, JSON.parse(reply.text).error.code, main.calls.length],
        [429, "insufficient_quota", 1],
      );
      await gateway.waitForAttempts(reply);
      assert.doesNotMatch(
        reply.text + JSON.stringify(await gateway.readLedger()) + gateway.log,
        /acme-merger/,
      );
    },
  );

  gatewayTest(
    "PROVIDER/ID shares the rate limits of the listed model",
    { queue: { size: 0 }, models: { main: { id: "kiln", requests_per_minute: 2 } } },
    async ({ client }) => {
      const statuses = [];
      for (const model of ["main", "main/kiln", "main/kiln", "main/kiln-20260101", "main/other"]) {
        statuses.push((await postRequest(client, { model })).status);
      }
      assert.deepEqual(statuses, [200, 200, 429, 429, 200]);
    },
  );

  gatewayTest(
    "a request with side effects stays with its provider when the key is marked exhausted",
    {
      dialect: messages,
      breaker: {},
      recovery: { backoff: "2s" },
      models: { main: { fallbacks: ["backup"], provider: { idempotent: true } }, backup: {} },
    },
    async ({ client, main, backup }) => {
      main.setScript(replyWithFailure("server_error"), replyWithFailure("quota_exhausted"));
      const extra = { mcp_servers: [{ type: "url", name: "wiki", url: "https://mcp.example.test" }] };
      const withSideEffects = client.sendFailingRequest({ extra });
      await waitUntil("the first call", () => main.calls.length);
      await client.sendRequest();
      assert.equal((await withSideEffects).status, 500);
      assert.deepEqual(
        backup.calls.map(({ body }) => body.mcp_servers),
        [undefined],
      );
    },
  );
});

describe("Responses items of an unknown type", () => {
  gatewayTest(
    "pass through with client keys, unless they are only an id",
    { dialect: responses, models: { main: {} }, keys: TWO_KEYS, env: KEY_ENVIRONMENT },
    async ({ client, main }) => {
      const withItem = (item) =>
        withClientKey(responses, "ANN", { extra: { input: [item, { role: "user", content: "Go." }] } });
      const item = { type: "additional_tools", id: "at_1", role: "developer", tools: [] };
      await client.sendRequest(withItem(item));
      assert.deepEqual(main.calls[0].body.input[0], item);
      assert.equal(
        (await client.sendFailingRequest(withItem({ type: "future_reference", id: "x_1" }))).status,
        404,
      );
    },
  );
});

describe("request size", { concurrency: 2 }, () => {
  const createBody = (partCount) =>
    `{"model":"main","messages":[{"role":"user","content":[${'"",'.repeat(partCount)}"hi"]}]}`;
  gatewayTest(
    "parts are limited, and their parsed form counts as buffered bytes",
    { server: { max_buffered_mb: 64 }, models: { main: { dialect: messages } } },
    async ({ client, main }) => {
      const overLimit = await client.post(createBody(1_000_000));
      assert.equal(overLimit.status, 400);
      assert.match(await overLimit.text(), /1000002 array elements.*limits are 1000000/);
      const overBuffer = await client.post(createBody(400_000));
      assert.equal(overBuffer.status, 413);
      assert.match(await overBuffer.text(), /Parsed, the request would take/);
      assert.equal(main.calls.length, 0);
      assert.equal((await client.post(createBody(40_000))).status, 200);
    },
  );

  gatewayTest(
    "a deadline of centuries does not overflow",
    { models: { main: {} } },
    async ({ client, main }) => {
      main.setScript(replyWithFailure("overloaded"), replyWithAnswer());
      await client.sendRequest({ headers: { "x-tsugi-deadline": "2700000h", "idempotency-key": "job" } });
    },
  );
});
