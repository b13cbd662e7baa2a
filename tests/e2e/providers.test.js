import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { after, before, describe, it } from "node:test";

import { assertAnswered, Client } from "./support/client.js";
import { chat, messages } from "./support/dialects/index.js";
import { CALLER_KEY, Gateway, OPERATOR_KEY } from "./support/gateway.js";
import { createTempDirectory, getTsugiOutput, parseJsonLines, waitUntil } from "./support/process.js";
import { replyWithFailure } from "./support/replies.js";
import { defineCleanShutdownTest } from "./support/suite.js";
import { Upstream } from "./support/upstream.js";

describe("providers by name", () => {
  const tokenPath = join(createTempDirectory(), "token");
  // Maps a provider name to its server's dialect and its settings other than `base_url`.
  const providerCases = {
    groq: [chat, {}],
    eu: [chat, { preset: "azure" }],
    anthropic: [messages, { callers_key: true }],
    mistral: [chat, { callers_key: true }],
    routerChat: [chat, { preset: "openrouter" }],
    routerMessages: [messages, { preset: "openrouter" }],
    vertex: [messages, { api_key_file: tokenPath }],
  };
  const servers = {};
  let upstream, gateway;
  const sendRequest = (dialect, model) => new Client({ url: gateway.url, dialect, model }).sendRequest();
  const getKeyHeaders = ({ headers }) =>
    ["authorization", "x-api-key", "api-key"]
      .filter((name) => headers[name])
      .map((name) => `${name}: ${headers[name]}`);

  before(async () => {
    writeFileSync(tokenPath, "fake-first-token\n");
    upstream = await Upstream.start();
    const providers = {};
    for (const [name, [dialect, settings]] of Object.entries(providerCases)) {
      servers[name] = upstream.createProvider(dialect);
      providers[name] = { ...settings, base_url: servers[name].baseUrl };
    }
    const models = { main: { provider: "groq", fallbacks: ["eu/gpt-4o"] } };
    const env = { GROQ_API_KEY: OPERATOR_KEY, AZURE_OPENAI_API_KEY: "fake-a", OPENROUTER_API_KEY: "fake-o" };
    gateway = await Gateway.start({ providers, models }, { env });
  });

  after(async () => {
    await upstream?.stop();
    await gateway?.stop();
  });

  for (const [dialect, name, path, key] of [
    [chat, "groq", "/v1/chat/completions", `authorization: Bearer ${OPERATOR_KEY}`],
    [chat, "routerChat", "/v1/chat/completions", "authorization: Bearer fake-o"],
    [messages, "routerMessages", "/v1/messages", "authorization: Bearer fake-o"],
    [chat, "anthropic", "/v1/messages", `x-api-key: ${CALLER_KEY}`],
    [messages, "mistral", "/v1/chat/completions", `authorization: Bearer ${CALLER_KEY}`],
  ]) {
    it(`a ${dialect.name} client reaches ${name} with the right key`, async () => {
      assertAnswered(await sendRequest(dialect, `${name}/lab/model`));
      const call = servers[name].calls.at(-1);
      assert.deepEqual([call.path, call.body.model, getKeyHeaders(call)], [path, "lab/model", [key]]);
    });
  }

  it("an unlisted model is priced from the catalog", async () => {
    const [row] = await gateway.waitForAttempts(await sendRequest(chat, "eu/gpt-4o"));
    assert.deepEqual(getKeyHeaders(servers.eu.calls.at(-1)), ["api-key: fake-a"]);
    // 100 tokens in at $2.50 a million, and 20 out at $10.
    assert.equal(row.cost_usd, 0.00045);
  });

  it("a fallback needs no entry of its own", async () => {
    servers.groq.setScript(replyWithFailure("quota_exhausted"));
    assertAnswered(await sendRequest(chat, "main"), { attempts: 2, repairs: ["switch"] });
    assert.equal(servers.eu.calls.at(-1).body.max_completion_tokens, 2000);
  });

  it("Vertex gets the model in the path, and the renewed token", async () => {
    const getSentKey = async () => {
      await sendRequest(messages, "vertex/claude-haiku-4-5@20251001");
      return getKeyHeaders(servers.vertex.calls.at(-1)).join();
    };
    assert.equal(await getSentKey(), "authorization: Bearer fake-first-token");
    assert.equal(servers.vertex.calls[0].path, "/claude-haiku-4-5@20251001:rawPredict");
    writeFileSync(tokenPath, "fake-second-token\n");
    await waitUntil("the new token", async () => (await getSentKey()).endsWith("fake-second-token"));
    await assert.rejects(sendRequest(messages, "vertex/../other"), { status: 404 });
  });

  it("tsugi models lists the catalog, with its date", async () => {
    assert.match(
      await getTsugiOutput(["models", "TERRA"]),
      /openai\/gpt-5.6-terra +1,050,000[^]*of \d{4}-\d\d-\d\d/,
    );
    const listed = parseJsonLines(await gateway.runCommand("models", "gpt-5.6-terra", "--json"));
    assert.equal(listed.find(({ name }) => name === "eu/gpt-5.6-terra").price.long_context.above, 272000);
    assert.ok(listed.every(({ provider }) => provider in providerCases));
  });

  defineCleanShutdownTest(() => gateway);
});
