import assert from "node:assert/strict";
import { after, before, describe, it } from "node:test";

import { Client, getRepairs } from "./support/client.js";
import { chat, dialects, messages, responses } from "./support/dialects/index.js";
import { Gateway, operatorKeySettings } from "./support/gateway.js";
import { createAgentHistory, createConversation, SYSTEM } from "./support/histories.js";
import { CONTEXT_WINDOW, findMissingDependency, startLlama } from "./support/llama.js";
import { assertValidStream } from "./support/stream_validation.js";
import { defineCleanShutdownTest } from "./support/suite.js";

/** Every client dialect, with each of the server's endpoints. */
const pairs = dialects.flatMap((dialect) => dialects.map((upstream) => [dialect, upstream]));

/** The server's Responses events have no `output_index`. They pass unchanged, and the SDK's helper throws. */
const getModes = (dialect, upstream) =>
  dialect === responses && upstream === responses ? [false] : [false, true];

const skip = await findMissingDependency();

/** Defines a suite with a llama-server behind a gateway. `define` receives a client factory for each. */
const defineLlamaSuite = (name, options, define) =>
  describe(name, { skip }, () => {
    let llama, gateway;

    before(async () => {
      llama = await startLlama(...options);
      const settings = { providers: {}, models: {} };
      for (const { name, basePath } of dialects) {
        settings.providers[name] = { dialect: name, base_url: llama.url + basePath };
        // `window` is unset: the gateway must parse it from the server's errors.
        settings.models[name] = { provider: name, id: "tiny" };
      }
      // This endpoint reports `completed` at a full context window, so detecting truncation requires
      // `window`.
      settings.models.windowed = { ...settings.models.responses, window: CONTEXT_WINDOW };
      gateway = await Gateway.start(settings);
    });

    after(async () => {
      llama?.stop();
      await gateway?.stop();
    });

    define({
      waitForAttempts: (reply) => gateway.waitForAttempts(reply),
      createDirectClient: (dialect) => new Client({ url: llama.url, dialect, model: "tiny" }),
      createGatewayClient: (dialect, upstream, stream) =>
        new Client({ url: gateway.url, dialect, model: upstream.name, stream }),
    });
    defineCleanShutdownTest(() => gateway);
  });

// Ends every reply, and so every summary, after 12 letters.
const grammar = ["--grammar", "root ::= [a-z]{12}"];

defineLlamaSuite(
  "overflow on a real llama-server",
  grammar,
  ({ createDirectClient, createGatewayClient, waitForAttempts }) => {
    // This model uses one token per byte. The old messages fit in one summary call, but the full history
    // overflows.
    const request = {
      history: [...createConversation(10, 8), ...createConversation(3, 16).slice(1)],
      maxTokens: 32,
    };

    it("is compacted (responses to responses, streamed without the SDK's helper)", async () => {
      const client = createGatewayClient(responses, responses);
      const events = await client
        .createSdk()
        .responses.create(client.buildRequest({ ...request, extra: { stream: true } }));
      let text = "";
      for await (const { delta = "" } of events) text += delta;
      assert.match(text, /^[a-z]{12}$/);
    });

    for (const dialect of dialects) {
      it(`is recovered for an agent whose old messages need several summary calls (${dialect.name})`, async () => {
        const client = createGatewayClient(dialect, dialect, false);
        const replies = [];
        for (let rounds = 16; rounds <= 40; rounds++) {
          const reply = await client.sendRequest({
            system: SYSTEM,
            history: createAgentHistory(rounds, 32),
            maxTokens: 32,
          });
          assert.match(reply.text, /^[a-z]{12}$/);
          assert.ok(reply.headers.has("x-tsugi-compacted"));
          replies.push(reply);
        }
        const isSummary = (row) => row.kind === "summary" && row.class === "ok";
        assert.ok(
          (await waitForAttempts(replies[0])).filter(isSummary).length >= 3,
          "two chunks and a merge",
        );
        const reused = replies.filter(({ headers }) => headers.get("x-tsugi-attempts") === "1");
        assert.ok(reused.length >= replies.length / 2, `${reused.length} turns had one attempt`);
      });
    }

    for (const [dialect, upstream] of pairs) {
      for (const stream of getModes(dialect, upstream)) {
        const label = `${dialect.name} to ${upstream.name}, ${stream ? "streaming" : "non-streaming"}`;

        it(`does not affect a short history with a tool round (${label})`, async () => {
          const reply = await createGatewayClient(dialect, upstream, stream).sendRequest({
            system: SYSTEM,
            history: createAgentHistory(1, 8),
            maxTokens: 32,
          });
          assert.match(reply.text, /^[a-z]{12}$/);
          assert.deepEqual([reply.stop, getRepairs(reply)], ["complete", []]);
        });

        it(`is compacted (${label})`, async () => {
          assert.equal((await createDirectClient(upstream).sendFailingRequest(request)).status, 400);

          const reply = await createGatewayClient(dialect, upstream, stream).sendRequest(request);
          assert.match(reply.text, /^[a-z]{12}$/);
          assert.deepEqual([reply.stop, getRepairs(reply)], ["complete", ["compact"]]);
        });
      }
    }
  },
);

defineLlamaSuite("truncation on a real llama-server", [], ({ createDirectClient, createGatewayClient }) => {
  const request = { maxTokens: 1024 };

  for (const [dialect, upstream] of pairs) {
    it(`at a small output limit is reported (${dialect.name} to ${upstream.name})`, async () => {
      for (const stream of getModes(dialect, upstream)) {
        const { text, stop } = await createGatewayClient(dialect, upstream, stream).sendRequest({
          maxTokens: 20,
        });
        assert.deepEqual({ stream, letters: text.length, stop }, { stream, letters: 20, stop: "cut" });
      }
    });
  }

  for (const dialect of dialects) {
    it(`is extended to the context window, and still reported as truncated (${dialect.name})`, async () => {
      assert.equal((await createDirectClient(dialect).sendRequest(request)).text.length, 1024);

      const reply = await createGatewayClient(dialect, dialect, false).sendRequest({
        ...request,
        model: dialect === responses ? "windowed" : dialect.name,
      });
      assert.ok(
        reply.text.length > 1024 && reply.text.length < CONTEXT_WINDOW,
        `${reply.text.length} letters`,
      );
      // Without `window`, only a rejected continuation shows that the context window is full.
      const repairs = dialect === responses ? ["raise_budget"] : ["raise_budget", "continue"];
      assert.deepEqual([reply.stop, getRepairs(reply)], ["cut", repairs]);
    });
  }
});

describe("a real llama-server that is killed mid-answer", { skip }, () => {
  const dialectPairs = [
    [chat, chat],
    [messages, messages],
    [responses, chat],
  ];
  const primaryServers = new Map();
  let fallbackServer, gateway;

  before(async () => {
    const settings = { providers: {}, models: {} };
    const addModel = (name, { url }, dialect, model) => {
      settings.providers[name] = {
        dialect: dialect.name,
        base_url: url + dialect.basePath,
        ...operatorKeySettings,
      };
      settings.models[name] = { provider: name, id: "tiny", prefill: true, ...model };
    };
    fallbackServer = await startLlama();
    addModel("spare", fallbackServer, chat);
    for (const [dialect, upstream] of dialectPairs) {
      primaryServers.set(dialect, await startLlama());
      addModel(dialect.name, primaryServers.get(dialect), upstream, { fallbacks: ["spare"] });
    }
    gateway = await Gateway.start(settings);
  });

  after(async () => {
    for (const llama of [fallbackServer, ...primaryServers.values()]) llama?.stop();
    await gateway?.stop();
  });

  for (const [dialect, upstream] of dialectPairs) {
    it(`is resumed on a second server (${dialect.name} to ${upstream.name})`, async () => {
      // With no sampling, both servers write the same letters.
      const request = { maxTokens: 1000, extra: { temperature: 0 } };
      const { text: expected } = await new Client({
        url: fallbackServer.url,
        dialect: chat,
        model: "tiny",
      }).sendRequest(request);

      let letterCount = 0;
      const onText = (text) => (letterCount += text.length) > 20 && primaryServers.get(dialect).stop();
      const client = new Client({ url: gateway.url, dialect, model: dialect.name, stream: true });
      const reply = await client.sendRequest({ ...request, onText });
      assert.deepEqual([reply.text.slice(0, expected.length), reply.stop], [expected, "cut"]);
      assertValidStream(dialect, reply);
      const rows = await gateway.waitForAttempts(reply);
      assert.deepEqual([rows[0].class, rows.at(-1).model_used], ["stream_broken", "spare"]);
    });
  }

  defineCleanShutdownTest(() => gateway);
});
