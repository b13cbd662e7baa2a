import assert from "node:assert/strict";
import { describe } from "node:test";

import { assertAnswered } from "./support/client.js";
import { enforceContextWindow, replyWithError } from "./support/context_window.js";
import { chat } from "./support/dialects/index.js";
import { gatewayTest, gatewayTests, withSession } from "./support/environment.js";
import { createConversation } from "./support/histories.js";
import { ANSWER, replyWithAnswer, replyWithFailure, replyWithRawBody } from "./support/replies.js";

const withFallbacks = (fallbacks, main = {}) => ({
  models: { main: { fallbacks: Object.keys(fallbacks), ...main }, ...fallbacks },
});

describe("fallbacks", { concurrency: 3 }, () => {
  gatewayTests(
    "a fallback's 400 switches to the next fallback",
    withFallbacks({ first: {}, second: {} }),
    async (run) => {
      run.main.setScript(replyWithFailure("model_unavailable"));
      run.first.setScript(replyWithFailure("invalid_request"));
      const reply = await run.client.sendRequest();
      assertAnswered(reply, { attempts: 3, repairs: ["switch"] });
      assert.match(
        (await run.gateway.waitForAttempts(reply))[1].reason,
        /first rejected the request; switching to second/,
      );
    },
  );

  gatewayTest(
    "after the last fallback's 400 the requested model is retried",
    withFallbacks({ first: {} }),
    async (run) => {
      run.main.setScript(...Array(3).fill(replyWithFailure("overloaded")), replyWithAnswer());
      run.first.setScript(replyWithFailure("invalid_request"));
      assertAnswered(await run.client.sendRequest(), { attempts: 5, repairs: ["wait", "switch"] });
    },
  );

  gatewayTests(
    "a fallback is used if the compacted history fits its context window",
    withFallbacks({ small: { window: 4000 } }),
    async (run) => {
      run.main.setScript(replyWithFailure("model_unavailable"));
      run.small.setScript(enforceContextWindow(4000));
      const reply = await run.client.sendRequest({ history: createConversation(12) });
      assert.deepEqual([reply.text, reply.headers.get("x-tsugi-model")], [ANSWER, "small"]);
      assert.equal(run.dialect.getMaxTokens(run.small.calls.at(-1).body), 2000);
    },
  );

  gatewayTest(
    "a fallback that fits the full history is preferred, and the skip is recorded",
    withFallbacks({ small: { window: 4000 }, large: { window: 100_000 } }),
    async (run) => {
      run.main.setScript(replyWithFailure("model_unavailable"));
      const [row] = await run.gateway.waitForAttempts(
        await run.client.sendRequest({ history: createConversation(12) }),
      );
      assert.match(row.reason, /switching to large; skipped small: its window of 4,000 tokens is too small/);
    },
  );

  const nonRetryable = {
    "x-should-retry: false": replyWithFailure("server_error", { headers: { "x-should-retry": "false" } }),
    "a redirect": replyWithRawBody("", { status: 307, headers: { location: "/elsewhere" } }),
  };
  for (const [title, step] of Object.entries(nonRetryable)) {
    gatewayTest(`${title} is not retried on the same model`, withFallbacks({ first: {} }), async (run) => {
      run.main.setScript(step);
      assertAnswered(await run.client.sendRequest(), { attempts: 2, repairs: ["switch"] });
    });
  }

  gatewayTest(
    "the opening model gets the full history, not another model's compaction",
    { models: { main: { window: 4000 }, terra: {} }, session_opening: { model: "terra" } },
    async ({ client, main, terra }) => {
      const history = createConversation(12);
      main.setScript(enforceContextWindow(4000));
      await client.sendRequest({ history });
      const reply = await client.sendRequest({ history, ...withSession("s") });
      assert.deepEqual(
        [terra.calls[0].body.messages.length, reply.headers.get("x-tsugi-compacted")],
        [history.length, null],
      );
    },
  );

  for (const [window, wordCount, maxTokens] of [
    [1000, 700, 900],
    [32_768, 26_000, 8000],
    [32_768, 31_000, 12_000],
  ]) {
    gatewayTest(
      `a lower bound on the input converges on max output tokens (${wordCount} + ${maxTokens} of ${window})`,
      { models: { main: {} } },
      async ({ client, main }) => {
        main.setScript((exchange) => {
          const requested = chat.getMaxTokens(exchange.call.body);
          const message =
            `This model's maximum context length is ${window} tokens. However, you requested ${requested} output tokens ` +
            `and your prompt contains at least ${window + 1 - requested} input tokens.`;
          return (wordCount + requested > window ? replyWithError(message) : replyWithAnswer())(exchange);
        });
        const reply = await client.sendRequest({
          history: [{ role: "user", text: "the ".repeat(wordCount) }],
          maxTokens,
        });
        assert.deepEqual([reply.text, reply.headers.get("x-tsugi-repairs")], [ANSWER, "lower_budget"]);
      },
    );
  }
});
