import assert from "node:assert/strict";
import { describe } from "node:test";

import {
  formatChatChunk,
  formatMessageEnd,
  MESSAGE_START,
  postRequest,
  replyWithMembers,
  replyWithStream,
  THINKING_START,
} from "./support/billing.js";
import { chat, messages, responses } from "./support/dialects/index.js";
import { gatewayTest } from "./support/environment.js";
import {
  replyWithAnswer,
  replyWithRawBody,
  resetConnection,
  STREAM_TYPE,
  withDelay,
} from "./support/replies.js";
import { assertSpent } from "./support/spending.js";

// The default reply of 1,000 input and 100 output tokens costs 2 cents.
const price = { input: 10, output: 100, cache_read: 1, cache_write: 12.5, cache_write_1h: 20 };
const createSettings = (dialect, model = {}, others = {}) => ({
  dialect,
  spend: { daily_limit_usd: 500 },
  models: { main: { price, window: 100_000, max_output: 8000, ...model }, ...others },
});
const NO_REPAIRS = { "x-tsugi-repairs": "none" };

async function getFirstRow({ client, gateway }, options) {
  const [row] = await gateway.waitForAttempts(await postRequest(client, options));
  return row;
}

describe("charges that a reply states", { concurrency: 3 }, () => {
  const streamedUsage = { prompt_tokens: 1000, completion_tokens: 100 };
  const replyWithChatStream = (choice, members) =>
    replyWithStream(
      formatChatChunk({ content: "Done." }) +
        formatChatChunk({}, { finish_reason: "stop", ...choice }, members),
    );
  const stream = { extra: { stream: true } };
  const searchItem = { type: "web_search_call", id: "ws_1", status: "completed", action: { type: "search" } };
  const cases = [
    ["no surcharge", chat, replyWithMembers({ service_tier: "default" }), 0.02],
    ["a stated cost", chat, replyWithMembers({ usage: { cost: 0.75 } }), 0.75],
    ["a stated cost under the computed one", chat, replyWithMembers({ usage: { cost: 0.001 } }), 0.02],
    [
      "a fee on the user's own key",
      chat,
      replyWithMembers({
        usage: { cost: 0.01, is_byok: true, cost_details: { upstream_inference_cost: 0.2 } },
      }),
      0.21,
    ],
    ["a cost in ticks", responses, replyWithMembers({ usage: { cost_in_usd_ticks: 3e9 } }), 0.3],
    ["the priority tier", chat, replyWithMembers({ service_tier: "priority" }), 0.04],
    ["the fast tier", responses, replyWithMembers({ service_tier: "fast" }), 0.04],
    [
      "a requested tier that the reply does not name",
      chat,
      replyWithMembers({}),
      0.04,
      { extra: { service_tier: "priority" } },
    ],
    [
      "a requested tier that was not served",
      chat,
      replyWithMembers({ service_tier: "default" }),
      0.02,
      { extra: { service_tier: "priority" } },
    ],
    [
      "fast mode in the US",
      messages,
      replyWithMembers({ usage: { speed: "fast", inference_geo: "us" } }),
      0.044,
    ],
    [
      "Anthropic's committed capacity",
      messages,
      replyWithMembers({ usage: { service_tier: "priority" } }),
      0.02,
    ],
    [
      "web searches in usage",
      messages,
      replyWithMembers({ usage: { server_tool_use: { web_search_requests: 3 } } }),
      0.05,
    ],
    [
      "tool usage",
      responses,
      replyWithMembers({
        tool_usage: { web_search: { num_requests: 2 }, image_gen: { output_tokens: 1000 } },
      }),
      0.08,
    ],
    [
      "web search items",
      responses,
      replyWithMembers({ output: [searchItem, { ...searchItem, action: { type: "open_page" } }] }),
      0.03,
    ],
    [
      "12-hour cache writes",
      responses,
      replyWithMembers({
        usage: {
          input_tokens_details: {
            cache_write_tokens: 1000,
            cache_write_tokens_details: { ttl_12h_tokens: 1000 },
          },
        },
      }),
      0.03,
    ],
    ["top-level cached tokens", chat, replyWithMembers({ usage: { cached_tokens: 1000 } }), 0.011],
    ["usage under x_groq", chat, replyWithChatStream({}, { x_groq: { usage: streamedUsage } }), 0.02, stream],
    ["usage inside a choice", chat, replyWithChatStream({ usage: streamedUsage }), 0.02, stream],
    [
      "a zero in message_delta",
      messages,
      replyWithStream(MESSAGE_START + formatMessageEnd(0, { input_tokens: 0, output_tokens: 100 })),
      0.02,
      stream,
    ],
  ];
  for (const [title, dialect, step, expectedCost, options] of cases) {
    gatewayTest(title, createSettings(dialect), async (run) => {
      run.main.setScript(step);
      const row = await getFirstRow(run, options);
      assert.deepEqual([row.cost_usd, Boolean(row.billed_estimated)], [expectedCost, false]);
      await assertSpent(run.gateway, expectedCost);
    });
  }

  gatewayTest(
    "factors and fees come from the settings",
    createSettings(chat, { price_factors: { flex: 0.5, audio_input: 3 }, tool_fees: { web_search: 0.1 } }),
    async (run) => {
      run.main.setScript(
        replyWithMembers({
          service_tier: "flex",
          usage: {
            prompt_tokens_details: { audio_tokens: 500 },
            server_tool_use: { web_search_requests: 1 },
          },
        }),
      );
      assert.equal((await getFirstRow(run)).cost_usd, 0.115);
    },
  );

  gatewayTest(
    "each iteration is priced at its own model",
    createSettings(messages, { provider: { preset: "anthropic" } }),
    async (run) => {
      const iterations = [
        { type: "message", input_tokens: 1000, output_tokens: 100 },
        { type: "advisor_message", model: "claude-haiku-4-5", input_tokens: 10_000, output_tokens: 1000 },
      ];
      run.main.setScript(replyWithMembers({ usage: { iterations } }));
      assert.equal((await getFirstRow(run)).cost_usd, 0.035);
    },
  );
});

describe("charges that a reply does not state", { concurrency: 3 }, () => {
  const lostReplies = {
    "a reset": withDelay(500, resetConnection),
    "a reset after the headers": ({ response, call }) => {
      response.writeHead(200, { "content-type": "application/json" }).write("\n");
      setTimeout(() => resetConnection({ call }), 500);
    },
    "a body that is not UTF-8": replyWithRawBody(
      Buffer.from(`{"choices":[{"message":{"content":"${"glaze ".repeat(100)}\xff"}}]}`, "latin1"),
    ),
  };
  for (const [title, step] of Object.entries(lostReplies)) {
    gatewayTest(`${title} is charged an estimate`, createSettings(chat), async (run) => {
      run.main.setScript(step);
      const row = await getFirstRow(run, { headers: NO_REPAIRS });
      assert.ok(row.billed_estimated && row.billed_input > 0 && row.billed_output >= 40, JSON.stringify(row));
      await assertSpent(run.gateway, row.cost_usd);
    });
  }

  gatewayTest(
    "a lost reply to a linked file is charged the context window",
    createSettings(chat),
    async (run) => {
      run.main.setScript(resetConnection);
      const extra = {
        messages: [{ role: "user", content: [{ type: "file", file: { file_id: "file-1" } }] }],
      };
      assert.equal((await getFirstRow(run, { headers: NO_REPAIRS, extra })).billed_input, 100_000);
    },
  );

  gatewayTest(
    "a stream interrupted during hidden reasoning is charged by time",
    { ...createSettings(messages), stream: true },
    async (run) => {
      run.main.setScript(({ response, call }) => {
        response.writeHead(200, STREAM_TYPE).write(MESSAGE_START + THINKING_START);
        setTimeout(() => call.socket.end(), 1000);
      });
      const row = await getFirstRow(run, { headers: NO_REPAIRS, extra: { stream: true } });
      assert.ok(
        row.billed_estimated && row.billed_output >= 90 && row.billed_input === 1000,
        JSON.stringify(row),
      );
    },
  );

  gatewayTest(
    "a queued background response is charged its reservation",
    createSettings(responses),
    async (run) => {
      run.main.setScript(replyWithMembers({ status: "queued", output: [], usage: null }));
      const row = await getFirstRow(run, { maxTokens: 5000, extra: { background: true } });
      assert.ok(row.billed_estimated && row.cost_usd > 0.5 && row.cost_usd < 0.52, JSON.stringify(row));
      await assertSpent(run.gateway, row.cost_usd);
    },
  );

  const impossibleUsages = {
    output: { completion_tokens: 2 ** 32 - 1 },
    input: { prompt_tokens: 2 ** 32 - 1 },
    cost: { cost: 1e9 },
    searches: { server_tool_use: { web_search_requests: 1e9 } },
  };
  for (const [title, usage] of Object.entries(impossibleUsages)) {
    gatewayTest(`impossible ${title} is clamped and flagged`, createSettings(chat), async (run) => {
      run.main.setScript(replyWithMembers({ usage }), replyWithAnswer());
      const row = await getFirstRow(run);
      assert.ok(row.billed_estimated && row.cost_usd < 1, JSON.stringify(row));
      assert.match(row.reason, /clamped/);
      await run.client.sendRequest();
    });
  }
});
