import assert from "node:assert/strict";
import { once } from "node:events";
import { readdirSync } from "node:fs";
import http from "node:http";
import { text as readText } from "node:stream/consumers";
import { describe, it } from "node:test";

import { createOpenAI } from "@ai-sdk/openai";
import { generateText, streamText } from "ai";

import { Client } from "./support/client.js";
import { chat, messages, responses } from "./support/dialects/index.js";
import { CALLER_KEY, Gateway, OPERATOR_KEY, operatorKeySettings } from "./support/gateway.js";
import {
  ANSWER,
  replyWithAnswer,
  replyWithFailure,
  replyWithRawBody,
  STREAM_TYPE,
} from "./support/replies.js";
import { storeFaults } from "./support/store_faults.js";

const OTHER_KEY = "fake-other-key-52be";
const env = { APP: CALLER_KEY, OTHER: OTHER_KEY };
const keys = { app: { key_env: "APP" }, other: { key_env: "OTHER" } };
const notFound = { status: 404 };
const createItemReference = (id) => ({ type: "item_reference", id });

/** Starts a provider that numbers its answers, and echoes the route of every non-generation request. */
async function startProvider(t, name, dialect) {
  const provider = { calls: [], steps: [] };
  const server = http.createServer(async (request, response) => {
    const { method, url, headers } = request;
    const call = { route: `${method} ${url}`, headers, body: JSON.parse((await readText(request)) || "{}") };
    provider.last = call;
    const serial = `${name}${provider.calls.push(call)}`;
    const defaultStep =
      url === dialect.path
        ? replyWithAnswer({ serial })
        : replyWithRawBody(JSON.stringify({ route: call.route }));
    await (provider.steps.shift() ?? defaultStep)({ dialect, call, response });
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  t.after(() => server.close().closeAllConnections());
  provider.baseUrl = `http://127.0.0.1:${server.address().port}${dialect.basePath}`;
  return provider;
}

/**
 * `models` maps a name to {dialect, provider, ...settings}. `body` receives an SDK per key, and
 * `sendRequest`.
 */
function defineTest(title, { models = { main: {} }, stream = false, ...rest }, body) {
  it(title, { timeout: 60_000 }, async (t) => {
    const settings = { ...rest, providers: {}, models: {} };
    const providers = {};
    for (const [name, { dialect = responses, provider = operatorKeySettings, ...model }] of Object.entries(
      models,
    )) {
      providers[name] = await startProvider(t, name, dialect);
      settings.providers[name] = { dialect: dialect.name, base_url: providers[name].baseUrl, ...provider };
      settings.models[name] = { provider: name, max_output: 4000, ...model };
    }
    const gateway = await Gateway.start(settings, { env });
    t.after(() => gateway.kill());
    const defaultHeaders = { "x-session-id": "one" };
    const createSdk = (apiKey) =>
      new Client({ url: gateway.url, dialect: responses }).createSdk({ apiKey, defaultHeaders });
    const [ownSdk, otherSdk] = [createSdk(CALLER_KEY).responses, createSdk(OTHER_KEY).responses];
    const sendRequest = (input, fields) => {
      const request = { model: "main", input, ...fields };
      return stream ? ownSdk.stream(request).finalResponse() : ownSdk.create(request);
    };
    await body({ gateway, ownSdk, otherSdk, sendRequest, stream, ...providers });
    await gateway.stop();
  });
}

function defineTestInBothModes(title, options, body) {
  defineTest(`${title} (non-streaming)`, options, body);
  defineTest(`${title} (streaming)`, { ...options, stream: true }, body);
}

/** Returns the history of the provider's last call, as one string per item. */
const getLastHistory = ({ last: { body } }) =>
  (body.input ?? body.messages).map(({ id, type, content }) =>
    content ? (content[0].text ?? content) : (id ?? type),
  );

describe("routes under /v1/responses", () => {
  const twoModels = { main: {}, second: {} };
  defineTest(
    "are forwarded to the provider that stores the response",
    { models: twoModels },
    async ({ ownSdk, sendRequest, main, second }) => {
      const { id } = await sendRequest("one", { model: "second" });
      await ownSdk.retrieve(id, { include: ["reasoning.encrypted_content"] });
      await ownSdk.cancel(id);
      await ownSdk.inputItems.list(id, { limit: 2 });
      await ownSdk.delete(id);
      assert.deepEqual(
        second.calls.slice(1).map(({ route }) => route.replace(`/v1/responses/${id}`, "")),
        [
          "GET ?include%5B%5D=reasoning.encrypted_content",
          "POST /cancel",
          "GET /input_items?limit=2",
          "DELETE ",
        ],
      );
      assert.equal(second.last.headers.authorization, `Bearer ${OPERATOR_KEY}`);
      assert.equal(main.calls.length, 0);

      second.steps.push(
        replyWithRawBody('data: {"type":"response.completed"}\n\n', { headers: STREAM_TYPE }),
      );
      const types = [];
      for await (const { type } of await ownSdk.retrieve(id, { stream: true })) types.push(type);
      assert.deepEqual(types, ["response.completed"]);
    },
  );

  defineTest(
    "answer a WebSocket upgrade with 426, and Claude Code's probe with 200",
    {},
    async ({ gateway }) => {
      const headers = { connection: "Upgrade", upgrade: "websocket" };
      const [response] = await once(
        http.get(`${gateway.url}/v1/responses`, { headers, agent: false }),
        "response",
      );
      assert.equal(response.resume().statusCode, 426);
      assert.equal((await fetch(`${gateway.url}/api/hello`, { method: "HEAD" })).status, 200);
    },
  );
});

describe("client keys on one provider account", () => {
  defineTestInBothModes(
    "cannot access each other's responses",
    { keys },
    async ({ ownSdk, otherSdk, sendRequest, main }) => {
      main.steps.push(replyWithAnswer({ signature: "sealed" }));
      const { id, output } = await sendRequest("one");
      const referencingRequests = [
        { previous_response_id: id, input: "two" },
        { previous_response_id: id, input: "two", store: false },
        { input: [createItemReference(output[1].id)] },
        { input: [{ id: output[1].id }] },
        { input: [{ type: "reasoning", id: output[0].id, summary: [] }] },
        { input: [{ type: "mcp_approval_response", approval_request_id: output[1].id, approve: true }] },
      ].map((request) => ({ model: "main", ...request }));
      const createCalls = (sdk) => [
        ...referencingRequests.flatMap((request) => [
          () => sdk.create(request),
          () => sdk.compact(request),
          () => sdk.inputTokens.count(request),
        ]),
        ...["retrieve", "cancel", "delete"].map((verb) => () => sdk[verb](id)),
        () => sdk.inputItems.list(id),
      ];
      for (const call of createCalls(otherSdk)) await assert.rejects(call, notFound);
      assert.equal(main.calls.length, 1);
      for (const call of createCalls(ownSdk)) await call();
      assert.equal(main.calls.length, 1 + createCalls(ownSdk).length);
    },
  );

  defineTest(
    "send full items without the ids that they do not own",
    { keys },
    async ({ otherSdk, sendRequest, main }) => {
      const { output } = await sendRequest("one");
      await otherSdk.create({ model: "main", input: output });
      assert.equal(main.last.body.input[0].id, undefined);
      assert.deepEqual(getLastHistory(main), [ANSWER]);
    },
  );

  defineTest(
    "get an error for an item with two ids, and for an encoded path",
    { keys },
    async ({ gateway, sendRequest, main }) => {
      const { id, output } = await sendRequest("one");
      const client = new Client({ url: gateway.url, dialect: responses });
      const duplicateIdResponse = await client.post(
        `{"model":"main","input":[{"id":"${output[0].id}","id":"msg_x"}]}`,
      );
      assert.equal(duplicateIdResponse.status, 400);
      await assert.rejects(client.createSdk().get(`/responses/${id}/%2Fresp_x`), notFound);
      assert.equal(main.calls.length, 1);
    },
  );

  defineTest("claim a conversation by using it first", { keys }, async ({ otherSdk, sendRequest }) => {
    await sendRequest("one", { conversation: "conv_1" });
    await assert.rejects(
      otherSdk.create({ model: "main", input: "x", conversation: { id: "conv_1" } }),
      notFound,
    );
    await sendRequest("two", { conversation: { id: "conv_1" } });
  });

  defineTest("can use an id as soon as it is streamed", { keys }, async ({ ownSdk, otherSdk, main }) => {
    let finish;
    const cancelled = new Promise((resolve) => (finish = resolve));
    main.steps.push(replyWithAnswer({ afterOutput: () => cancelled }));
    for await (const { type, response } of await ownSdk.create({ model: "main", input: "x", stream: true })) {
      if (type !== "response.created") continue;
      await ownSdk.cancel(response.id);
      await assert.rejects(otherSdk.cancel(response.id), notFound);
      finish();
    }
    assert.equal(main.last.route, "POST /v1/responses/resp_1/cancel");
  });
});

describe("the record store", () => {
  const corruptStore = (gateway) =>
    storeFaults["overwritten with garbage"]({ storePath: gateway.storePath.replace(/db$/, "content.db") });

  defineTest(
    "fails only references when unavailable",
    { keys },
    async ({ gateway, ownSdk, sendRequest, main }) => {
      const { id, output } = await sendRequest("one");
      const repairStore = corruptStore(gateway);
      await assert.rejects(sendRequest("two", { previous_response_id: id }), { status: 503 });
      await assert.rejects(ownSdk.retrieve(id), { status: 503 });
      assert.equal(main.calls.length, 1);
      await sendRequest(output, { store: false });
      repairStore();
    },
  );

  for (const [keyOwner, provider] of [
    ["caller's", {}],
    ["operator's", operatorKeySettings],
  ]) {
    const options = { models: { main: { provider } } };
    defineTestInBothModes(
      `is not written with the ${keyOwner} key alone`,
      options,
      async ({ gateway, ownSdk, sendRequest, main }) => {
        const { id } = await sendRequest("one");
        await sendRequest([createItemReference("msg_elsewhere")], { previous_response_id: id });
        assert.equal(main.last.body.previous_response_id, id);
        await ownSdk.retrieve(id);
        assert.deepEqual(
          readdirSync(gateway.directory).filter((file) => file.includes("content")),
          [],
        );
      },
    );
  }
});

describe("a response that the model's provider does not store", () => {
  for (const dialect of [chat, messages]) {
    const options = { keys, models: { main: { dialect } } };
    defineTestInBothModes(
      `is continued from its stored copy, on ${dialect.name}`,
      options,
      async ({ otherSdk, sendRequest, main }) => {
        const first = await sendRequest("one", { instructions: "Be brief." });
        const second = await sendRequest("two", { previous_response_id: first.id });
        await sendRequest("three", { previous_response_id: second.id });
        assert.deepEqual(getLastHistory(main), ["one", ANSWER, "two", ANSWER, "three"]);
        assert.doesNotMatch(JSON.stringify(main.last.body), /Be brief/);
        await assert.rejects(otherSdk.create({ model: "main", previous_response_id: first.id }), notFound);
        await assert.rejects(otherSdk.retrieve(first.id), notFound);
      },
    );
  }

  const translated = { models: { main: { dialect: chat } } };
  defineTestInBothModes(
    "is read, listed and deleted from its copy",
    translated,
    async ({ ownSdk, sendRequest, main }) => {
      const first = await sendRequest(["a", "b", "c"].map((content) => ({ role: "user", content })));
      const second = await sendRequest("two", { previous_response_id: first.id });
      const retrieved = await ownSdk.retrieve(second.id);
      assert.deepEqual([retrieved.output_text, retrieved.previous_response_id], [ANSWER, first.id]);
      const listed = [];
      for await (const { content } of ownSdk.inputItems.list(first.id, { limit: 2 })) listed.push(content);
      assert.deepEqual(listed, ["c", "b", "a"]);

      await ownSdk.delete(first.id);
      await assert.rejects(ownSdk.retrieve(first.id), notFound);
      await assert.rejects(sendRequest([createItemReference(first.output[0].id)]), notFound);
      await assert.rejects(sendRequest("three", { previous_response_id: second.id }), notFound);
      assert.equal(main.calls.length, 2);
    },
  );

  defineTest("is not stored under `store: false`", translated, async ({ ownSdk, sendRequest }) => {
    await assert.rejects(ownSdk.retrieve((await sendRequest("one", { store: false })).id), notFound);
  });

  for (const dialect of [messages, responses]) {
    const models = { main: { fallbacks: ["backup"] }, backup: { dialect } };
    defineTestInBothModes(
      `can be combined with provider-stored responses, after ${dialect.name}`,
      { keys, models },
      async ({ sendRequest, main }) => {
        const primaryResponse = await sendRequest("one");
        main.steps.push(replyWithFailure("model_unavailable"));
        const fallbackResponse = await sendRequest("two");
        await sendRequest(
          [
            createItemReference(primaryResponse.output[0].id),
            createItemReference(fallbackResponse.output[0].id),
          ],
          {
            previous_response_id: primaryResponse.id,
          },
        );
        assert.deepEqual(getLastHistory(main), [primaryResponse.output[0].id, ANSWER]);
        assert.equal(main.last.body.previous_response_id, primaryResponse.id);
        await sendRequest([createItemReference(primaryResponse.output[0].id)], {
          previous_response_id: fallbackResponse.id,
        });
        assert.deepEqual(getLastHistory(main), ["two", ANSWER, primaryResponse.output[0].id]);
        assert.equal(main.last.body.previous_response_id, undefined);
      },
    );

    const opening = {
      models: { main: { provider: {} }, first: { dialect } },
      session_opening: { model: "first", calls: 1 },
    };
    defineTestInBothModes(
      `opens a tool loop of the OpenAI SDK on ${dialect.name}`,
      opening,
      async ({ sendRequest, main, first }) => {
        first.steps.push(
          replyWithAnswer({ toolCall: { id: "call_1", name: "look", input: {} }, signature: "sealed" }),
        );
        const opened = await sendRequest("one");
        const result = {
          type: "function_call_output",
          call_id: opened.output.at(-1).call_id,
          output: "seen",
        };
        const second = await sendRequest([result], { previous_response_id: opened.id });
        assert.deepEqual(getLastHistory(main), ["one", "function_call", "function_call_output"]);
        await sendRequest("three", { previous_response_id: second.id });
        assert.equal(main.last.body.previous_response_id, second.id);
      },
    );

    defineTestInBothModes(
      `opens a chat of the AI SDK on ${dialect.name}`,
      opening,
      async ({ gateway, stream, main }) => {
        const headers = { "x-session-id": "one" };
        const model = createOpenAI({ baseURL: `${gateway.url}/v1`, apiKey: CALLER_KEY, headers })("main");
        const history = [];
        for (const content of ["one", "two", "three"]) {
          history.push({ role: "user", content });
          const result = await (stream ? streamText : generateText)({
            model,
            messages: history,
            maxRetries: 0,
          });
          history.push(...(await result.response).messages);
        }
        assert.deepEqual(getLastHistory(main), ["one", ANSWER, "two", "msg_main1", "three"]);
      },
    );
  }
});
