import assert from "node:assert/strict";
import { describe } from "node:test";

import { assertAnswered, assertProviderError, getRepairs, PROMPT } from "./support/client.js";
import { chat, dialects, messages, responses } from "./support/dialects/index.js";
import { gatewayTest, withSession } from "./support/environment.js";
import { createAgentHistory, createConversation, SYSTEM, TOOLS } from "./support/histories.js";
import {
  ANSWER,
  interruptStream,
  PARTIAL,
  replyRequiringTokens,
  replyWithAnswer,
  replyWithFailure,
  replyWithRawBody,
  streamInterruptions,
} from "./support/replies.js";
import { StrictProvider } from "./support/strict_provider.js";
import { defineSuite, NON_STREAMING, STREAMING, withFallback } from "./support/suite.js";

const directions = dialects.flatMap((from) => dialects.filter((to) => to !== from).map((to) => [from, to]));

const schema = {
  type: "object",
  properties: { glaze: { type: "string" } },
  required: ["glaze"],
  additionalProperties: false,
};
const name = TOOLS[0].name;
const createDialectMembers = (members, onMessages) => ({
  chat: members,
  responses: members,
  messages: onMessages,
});

/** Equivalent request members in each dialect. */
const toolOptions = {
  "a free choice of tools": createDialectMembers({ tool_choice: "auto" }, { tool_choice: { type: "auto" } }),
  "a ban on tools": createDialectMembers({ tool_choice: "none" }, { tool_choice: { type: "none" } }),
  "a required call": createDialectMembers({ tool_choice: "required" }, { tool_choice: { type: "any" } }),
  "a named tool": {
    chat: { tool_choice: { type: "function", function: { name } } },
    responses: { tool_choice: { type: "function", name } },
    messages: { tool_choice: { type: "tool", name } },
  },
  "serial calls": createDialectMembers(
    { parallel_tool_calls: false },
    { tool_choice: { type: "auto", disable_parallel_tool_use: true } },
  ),
  "reasoning effort": {
    chat: { reasoning_effort: "medium" },
    responses: { reasoning: { effort: "medium" } },
    messages: { thinking: { type: "adaptive" }, output_config: { effort: "medium" } },
  },
};

/** Request members that no other dialect can express, and the pattern that the error must match. */
const untranslatables = {
  chat: [{ n: 2 }, /`n`|choices|several/],
  messages: [{ tools: [{ type: "web_search_20250305", name: "web_search" }] }, /web_search/],
  responses: [{ tools: [{ type: "file_search", vector_store_ids: ["vs_1"] }] }, /file_search/],
};

const getSchema = (body) =>
  (body.response_format?.json_schema ?? body.text?.format ?? body.output_config.format).schema;

/** Sends `request` to a strict provider. Returns the body and the history that it accepted. */
async function sendToStrictProvider({ client, main }, request) {
  const strictProvider = new StrictProvider(main);
  main.setScript(strictProvider.createStep());
  await client.sendRequest(request);
  return { body: main.calls.at(-1).body, history: strictProvider.histories[0] };
}

function defineRequestTests(test, from, to) {
  test("system text, tools and max output tokens are translated", NON_STREAMING, async (run) => {
    const { body, history } = await sendToStrictProvider(run, {
      system: SYSTEM,
      tools: TOOLS,
      maxTokens: 3000,
    });
    assert.deepEqual(
      history.find(({ role }) => role === "system"),
      { role: "system", text: SYSTEM },
    );
    assert.deepEqual(
      history.filter(({ role }) => role !== "system"),
      [{ role: "user", text: PROMPT }],
    );
    assert.deepEqual(
      [body.tools, to.getMaxTokens(body)],
      [to.buildRequest({ history: [], tools: TOOLS }).tools, 3000],
    );
    assert.equal(run.main.calls[0].path, to.path);
  });

  test("images and documents are translated", NON_STREAMING, async (run) => {
    for (const media of [{ image: "iVBORw0KGgo=" }, { document: "JVBERi0xLjQK" }]) {
      const message = { role: "user", text: PROMPT, ...media };
      const { history } = await sendToStrictProvider(run, { history: [message] });
      // Not every dialect has a file name field.
      const omitFileName = (part) =>
        JSON.parse(
          JSON.stringify(part, (key, value) => (["filename", "title"].includes(key) ? undefined : value)),
        );
      const [{ content }] = to.getHistory(to.buildRequest({ history: [message] }));
      assert.deepEqual([history[0].text, omitFileName(history[1].media)], [PROMPT, omitFileName(content[1])]);
    }
  });

  for (const [description, membersByDialect] of Object.entries(toolOptions)) {
    test(`${description} is translated`, NON_STREAMING, async (run) => {
      const { body } = await sendToStrictProvider(run, { tools: TOOLS, extra: membersByDialect[from.name] });
      assert.deepEqual(body, { ...body, ...membersByDialect[to.name] });
    });
  }

  test("an output schema is translated", NON_STREAMING, async (run) => {
    assert.deepEqual(getSchema((await sendToStrictProvider(run, { schema })).body), schema);
  });

  test("empty text and empty results are not rejected", NON_STREAMING, async (run) => {
    const [task, call, result] = createAgentHistory(1);
    const history = [
      task,
      { role: "assistant", text: "" },
      { role: "user", text: "Go on." },
      call,
      { ...result, text: "" },
    ];
    assert.equal(
      (await sendToStrictProvider(run, { tools: TOOLS, history })).history.at(-1).result,
      result.resultOf,
    );
  });

  if (to === messages) {
    test("max output tokens gets a default", NON_STREAMING, async (run) => {
      assert.ok((await sendToStrictProvider(run, { maxTokens: undefined })).body.max_tokens >= 1024);
    });
  }
}

function defineReplyTests(test, from, to) {
  test("stop reasons are translated", undefined, async ({ client, main }) => {
    for (const stop of ["complete", "cut", "blocked"]) {
      main.setScript(replyWithAnswer({ stop }));
      const reply = await client.sendRequest({ maxTokens: 500 });
      assert.deepEqual([reply.stop, reply.text, reply.model], [stop, ANSWER, "main"]);
    }
    const toolCall = { id: "call_1", name, input: { shelf: 7 } };
    main.setScript(replyWithAnswer({ toolCall }));
    const reply = await client.sendRequest({ tools: TOOLS });
    assert.deepEqual([reply.stop, reply.toolCall], ["tool", toolCall]);
  });

  test("usage is translated, and billed once", undefined, async ({ client, gateway, main, stream }) => {
    const usage = { inputTokens: 1000, cachedTokens: 600, outputTokens: 30 };
    main.setScript(replyWithAnswer(usage));
    const reply = await client.sendRequest({
      extra: from === chat && stream && { stream_options: { include_usage: true } },
    });
    assert.deepEqual(reply.usage, usage);
    const [row] = await gateway.waitForAttempts(reply);
    assert.deepEqual([row.billed_input, row.billed_cache_read, row.billed_output], [400, 600, 30]);
  });

  test("errors keep their message, in the client's format", undefined, async ({ client, main }) => {
    for (const kind of ["invalid_request", "rate_limited", "auth", "model_unavailable"]) {
      main.setScript(replyWithFailure(kind));
      const { status, body } = await client.sendFailingRequest({ headers: { "x-tsugi-repairs": "none" } });
      assert.ok(from.isError(body), JSON.stringify(body));
      assert.deepEqual(
        [status, body.error.message],
        [to.buildError(kind).status, to.buildError(kind).body.error.message],
      );
    }
  });

  test(
    "an overflow error has the form that the client recognises",
    NON_STREAMING,
    async ({ client, main }) => {
      main.setScript(replyWithFailure("context_too_long", { window: 1000, input: 2000 }));
      const { error } = (await client.sendFailingRequest({ headers: { "x-tsugi-repairs": "none" } })).body;
      if (from === messages) assert.match(error.message, /prompt is too long/);
      else assert.equal(error.code, "context_length_exceeded");
    },
  );

  test("a broken stream is never reported as complete", STREAMING, async ({ client, main }) => {
    for (const ending of Object.values(streamInterruptions)) {
      main.setScript(interruptStream(ending, PARTIAL));
      const { receivedText, body } = await client.sendFailingRequest({
        headers: { "x-tsugi-repairs": "none" },
      });
      assert.deepEqual([receivedText, from.isError(body)], [PARTIAL, true]);
    }
  });

  test("a truncated answer is regenerated", NON_STREAMING, async ({ client, main }) => {
    main.setScript(replyRequiringTokens(3000));
    assertAnswered(await client.sendRequest({ maxTokens: 2000 }), { attempts: 2, repairs: ["raise_budget"] });
  });
}

function defineRepairTests(test, from, to) {
  const [extra, expectedPattern] = untranslatables[from.name];
  const createNonStreamingOptions = (models) => ({ dialects: [from], modes: NON_STREAMING, models });

  test(
    `a request that ${to.name} cannot express gets 400`,
    createNonStreamingOptions({ main: { dialect: to } }),
    async ({ client, main }) => {
      const { status, body } = await client.sendFailingRequest({ extra });
      assert.deepEqual([status, from.isError(body), main.calls.length], [400, true, 0]);
      assert.match(body.error.message, expectedPattern);
      if (from !== messages) assert.equal(body.error.code, "untranslatable");
    },
  );

  const withIncompatibleFallback = {
    ...withFallback({ fallbacks: ["unfit", "backup"] }),
    unfit: { dialect: to },
  };
  test(
    `a fallback on ${to.name} that cannot express the request is skipped`,
    createNonStreamingOptions(withIncompatibleFallback),
    async (run) => {
      run.main.setScript(replyWithFailure("model_unavailable"));
      const reply = await run.client.sendRequest({ extra });
      assert.deepEqual([reply.model, run.unfit.calls.length], ["backup", 0]);
      const [{ reason }] = await run.gateway.waitForAttempts(reply);
      assert.match(reason, expectedPattern);
      assert.ok(reason.includes(run.unfit.name), reason);
    },
  );

  for (const [mainDialect, summarizerDialect] of [
    [from, to],
    [to, from],
  ]) {
    const models = {
      main: { dialect: mainDialect, summarizer: "summarizer" },
      summarizer: { dialect: summarizerDialect },
    };
    test(
      `a model on ${mainDialect.name} is compacted by one on ${summarizerDialect.name}`,
      createNonStreamingOptions(models),
      async (run) => {
        const [strictProvider, summarizer] = [
          new StrictProvider(run.main),
          new StrictProvider(run.summarizer),
        ];
        run.main.setScript(
          replyWithFailure("context_too_long", { window: 12_000, input: 13_000 }),
          strictProvider.createStep(),
        );
        run.summarizer.setScript(summarizer.createStep(() => ({ text: "All celadon." })));
        assert.deepEqual(
          getRepairs(await run.client.sendRequest({ tools: TOOLS, history: createAgentHistory(20) })),
          ["compact"],
        );
        assert.match(JSON.stringify(summarizer.histories), /shelf-0\./);
        assert.match(strictProvider.histories[0][0].text, /All celadon\./);
        assert.match(strictProvider.histories[0].at(-1).text, /^shelf-19\./);
      },
    );
  }
}

defineSuite("translation", {}, (test) => {
  for (const [from, to] of directions) {
    const defineTranslationTest = (title, modes, body) =>
      test(`to ${to.name}: ${title}`, { dialects: [from], modes, models: { main: { dialect: to } } }, body);
    defineRequestTests(defineTranslationTest, from, to);
    defineReplyTests(defineTranslationTest, from, to);
    defineRepairTests(test, from, to);
  }
});

describe("a session opening in another dialect", { concurrency: 3 }, () => {
  for (const [from, to] of directions) {
    const env = {
      dialect: from,
      session_opening: { model: "terra", disclose: false },
      models: { main: {}, terra: { dialect: to } },
    };
    gatewayTest(`is not disclosed (${from.name} to ${to.name})`, env, async ({ client, main, terra }) => {
      terra.setScript(new StrictProvider(terra).createStep(() => ({ text: ANSWER })));
      for (const stream of [false, true, false]) {
        client.stream = stream;
        const { text, model, sdkResponse: native, headers } = await client.sendRequest(withSession("s"));
        assert.deepEqual([text, model], [ANSWER, "main"]);
        assert.doesNotMatch(JSON.stringify([native, ...headers]), /terra/);
      }
      assert.deepEqual([terra.calls.length, main.calls.length], [2, 1]);
    });
  }
});

defineSuite("provider-side state", { recovery: { backoff: "1ms" } }, (test) => {
  const options = {
    dialects: [responses],
    models: {
      main: { fallbacks: ["backup", "other"], summarizer: "backup" },
      backup: {},
      other: { dialect: chat },
    },
  };
  const statefulRequest = { history: createConversation(20), extra: { previous_response_id: "resp_1" } };

  test("a request that depends on it is retried, and never switched", options, async (run) => {
    await run.client.sendRequest();
    run.main.setScript(...Array(4).fill(replyWithFailure("overloaded")), replyWithAnswer());
    assertAnswered(await run.client.sendRequest(statefulRequest), { attempts: 5, repairs: ["wait"] });
    assert.deepEqual(run.main.calls.at(-1).raw, run.main.calls[1].raw);
    assert.equal(run.main.calls.at(-1).body.previous_response_id, "resp_1");
    assert.deepEqual([run.backup.calls.length, run.other.calls.length], [0, 0]);
  });

  test("a request that depends on it is never compacted", options, async ({ client, main, backup }) => {
    await client.sendRequest();
    const tokenCounts = { window: 12_000, input: 13_000 };
    main.setScript(replyWithFailure("context_too_long", tokenCounts), replyWithAnswer());
    assertProviderError(
      await client.sendFailingRequest(statefulRequest),
      responses.buildError("context_too_long", tokenCounts),
    );
    assert.deepEqual([main.calls.length, backup.calls.length], [2, 0]);
  });

  const pricedOptions = {
    dialects: [responses],
    modes: NON_STREAMING,
    models: { main: { price: { input: 2, output: 10 } } },
  };
  test("/v1/responses/compact is metered", pricedOptions, async ({ client, gateway, main }) => {
    const compacted = {
      id: "resp_2",
      object: "response.compaction",
      output: [{ id: "cmp_1", type: "compaction", encrypted_content: "c2VhbGVk" }],
      usage: { input_tokens: 5000, output_tokens: 200, total_tokens: 5200 },
    };
    main.setScript(replyWithRawBody(JSON.stringify(compacted)));
    const { model, input } = client.buildRequest();
    const { data, response } = await client.createSdk().responses.compact({ model, input }).withResponse();
    assert.deepEqual([data, main.calls[0].path], [compacted, "/v1/responses/compact"]);
    const [row] = await gateway.waitForAttempts(response);
    assert.deepEqual([row.billed_input, row.billed_output, row.cost_usd], [5000, 200, 0.012]);
  });
});
