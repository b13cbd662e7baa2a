import assert from "node:assert/strict";

import { assertAnswered } from "./support/client.js";
import { chat, messages } from "./support/dialects/index.js";
import { TOOLS } from "./support/histories.js";
import { replyWithAnswer, replyWithFailure, replyWithRawBody, STREAM_TYPE } from "./support/replies.js";
import { defineSuite, NON_STREAMING, withFallback } from "./support/suite.js";

/** JSON that would change if it were parsed and written again. */
const NON_CANONICAL_JSON = String.raw`"seed" : 123456789012345678901234567890, "p":1.50e0,"x_vendor":{"half":"\ud83d","a":"\u0061\/é"}`;

const createNonCanonicalRequest = ({ historyKey }, model, stream) =>
  `{ ${NON_CANONICAL_JSON},\n"model": "${model}", "stream":${stream}, "stream_options":{"include_usage":true},` +
  String.raw`"max_tokens":2000,"${historyKey}":[{"role":"user","content":"cut \ud83d"}] }`;

function createNonCanonicalReply(dialect, stream) {
  const reply = { model: "main", text: "Hello there", stop: "complete", inputTokens: 5, outputTokens: 2 };
  const text = stream
    ? Object.values(dialect.buildEvents(reply, { stream_options: { include_usage: true } })).join("")
    : JSON.stringify(dialect.buildReply(reply));
  // The gateway may add or drop pings.
  return text.replace(/event: ping\n.*\n\n/, "").replace('"model"', () => `${NON_CANONICAL_JSON},"model"`);
}

defineSuite("passthrough", {}, (test) => {
  test("a healthy call takes one attempt", async ({ client, main }) => {
    const reply = await client.sendRequest();
    assertAnswered(reply);
    assert.match(reply.headers.get("x-tsugi-request-id"), /^req_[0-9a-f]{20}$/);
    assert.equal(reply.headers.get("x-tsugi-model"), main.name);
  });

  test("a tool call arrives intact", async ({ client, main }) => {
    const toolCall = { id: "call_1", name: "read_shelf", input: { shelf: 7 } };
    main.setScript(replyWithAnswer({ toolCall }));
    const reply = await client.sendRequest({ tools: TOOLS });
    assert.deepEqual([reply.toolCall, reply.stop], [toolCall, "tool"]);
  });

  test(
    "bytes are unchanged in both directions, except for the model id",
    { models: withFallback() },
    async (run) => {
      const { client, dialect, stream, main, backup } = run;
      const reply = createNonCanonicalReply(dialect, stream);
      main.setScript(replyWithFailure("model_unavailable"));
      backup.setScript(replyWithRawBody(reply, { headers: stream ? STREAM_TYPE : {} }));
      const response = await client.post(createNonCanonicalRequest(dialect, main.name, stream));
      assert.equal(await response.text(), reply);
      assert.equal(main.calls[0].raw.toString(), createNonCanonicalRequest(dialect, "main", stream));
      assert.equal(backup.calls[0].raw.toString(), createNonCanonicalRequest(dialect, "backup", stream));
    },
  );

  test("vendor headers and the query are forwarded, and tsugi's own headers are not", async (run) => {
    const { client, dialect, stream, main } = run;
    main.setScript(replyWithAnswer({ headers: { "x-vendor-region": "north", "request-id": "vendor-7" } }));
    const query = "?beta=true&a=%2F+b";
    const response = await client.post(createNonCanonicalRequest(dialect, main.name, stream), {
      query,
      headers: { "anthropic-beta": "one,two", "x-vendor-trace": "t-1", "x-tsugi-deadline": "1m" },
    });
    await response.text();
    const [{ path, headers }] = main.calls;
    assert.equal(path, dialect.path + query);
    assert.equal(headers.host, new URL(main.root).host);
    assert.deepEqual(
      [headers["anthropic-beta"], headers["x-vendor-trace"], headers["x-tsugi-deadline"]],
      ["one,two", "t-1", undefined],
    );
    assert.deepEqual(
      [response.headers.get("x-vendor-region"), response.headers.get("request-id")],
      ["north", "vendor-7"],
    );
  });

  test("concurrent calls each get their own answer", async ({ client, main }) => {
    main.setScript((exchange) =>
      replyWithAnswer({ text: main.dialect.getHistory(exchange.call.body)[0].content })(exchange),
    );
    const texts = Array.from({ length: 40 }, (_, index) => `I am caller ${index}`);
    const replies = await Promise.all(
      texts.map((text) => client.sendRequest({ history: [{ role: "user", text }] })),
    );
    assert.deepEqual(
      replies.map(({ text }) => text),
      texts,
    );
  });

  test(
    "count_tokens is retried",
    { dialects: [messages], modes: NON_STREAMING },
    async ({ client, main }) => {
      main.setScript(replyWithFailure("overloaded"), replyWithRawBody('{"input_tokens":14}'));
      const { model, messages } = client.buildRequest();
      assert.deepEqual(await client.createSdk().messages.countTokens({ model, messages }), {
        input_tokens: 14,
      });
      assert.deepEqual([main.calls[1].path, main.calls[1].body.model], ["/v1/messages/count_tokens", "main"]);
    },
  );

  const embedding = { dialects: [chat], modes: NON_STREAMING, models: withFallback() };
  const createEmbedding = (client) =>
    client.createSdk().embeddings.create({ model: client.model, input: "clay", encoding_format: "float" });

  test("embeddings are retried", embedding, async ({ client, main }) => {
    const body = { object: "list", data: [{ index: 0, embedding: [0.5, -1] }], usage: { prompt_tokens: 1 } };
    main.setScript(replyWithFailure("rate_limited"), replyWithRawBody(JSON.stringify(body)));
    assert.deepEqual(await createEmbedding(client), body);
    assert.equal(main.calls[1].path, "/v1/embeddings");
  });

  test("embeddings never switch to another model", embedding, async ({ client, main, backup }) => {
    main.setScript(replyWithFailure("model_unavailable"));
    await assert.rejects(createEmbedding(client), { status: 404 });
    assert.equal(backup.calls.length, 0);
  });

  test("the SDK lists the models", { modes: NON_STREAMING }, async ({ client, main }) => {
    const ids = [];
    for await (const { id } of client.createSdk().models.list()) ids.push(id);
    assert.ok(ids.includes(main.name), `${ids}`);
  });
});
