import assert from "node:assert/strict";
import { describe } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";

import {
  KEY_ENVIRONMENT,
  postRequest,
  replyWithMembers,
  TWO_KEYS,
  withClientKey,
} from "./support/billing.js";
import { chat, dialects, messages, responses } from "./support/dialects/index.js";
import { gatewayTest, gatewayTests, runConcurrently, withSession } from "./support/environment.js";
import { waitUntil } from "./support/process.js";
import {
  ANSWER,
  neverRespond,
  PARTIAL,
  replyWithAnswer,
  replyWithFailure,
  resetConnection,
  withDelay,
} from "./support/replies.js";
import { assertBlocked, getSpend, pricedModel, replyWithCost, withMaxCost } from "./support/spending.js";
import { storeFaults } from "./support/store_faults.js";

const CAP_HEADER = "x-tsugi-max-output-tokens";
const listPriced = { price: { input: 3, output: 15 }, window: 200_000, max_output: 16_000 };
const withLimit = (limit, models, rest) => ({ spend: { daily_limit_usd: limit }, models, ...rest });
const withPart = (dialect, part) => ({
  maxTokens: 1024,
  extra: { [dialect === responses ? "input" : "messages"]: [{ role: "user", content: [part] }] },
});
const FILE_URL = "https://files.example.test/report.pdf";

describe("spend limit: every request has an upper bound", { concurrency: 3 }, () => {
  const mediaParts = [
    ["a document URL", messages, { type: "document", source: { type: "url", url: FILE_URL } }],
    ["a document id", messages, { type: "document", source: { type: "file", file_id: "file_1" } }],
    [
      "an inline document",
      messages,
      { type: "document", source: { type: "base64", media_type: "application/pdf", data: "JVBERi0=" } },
    ],
    [
      "a document in a tool result",
      messages,
      {
        type: "tool_result",
        tool_use_id: "t",
        content: [{ type: "document", source: { type: "url", url: FILE_URL } }],
      },
    ],
    ["a file id", chat, { type: "file", file: { file_id: "file-1" } }],
    ["an image URL", chat, { type: "image_url", image_url: { url: FILE_URL } }],
    ["a video URL", chat, { type: "video_url", video_url: { url: FILE_URL } }],
    ["a file URL", responses, { type: "input_file", file_url: FILE_URL }],
  ];
  for (const [title, dialect, part] of mediaParts) {
    gatewayTest(
      `${title} reserves the context window`,
      withLimit(1, { main: listPriced }, { dialect }),
      async (run) => {
        run.main.setScript(withDelay(100, replyWithAnswer({ inputTokens: 100_000, outputTokens: 100 })));
        await runConcurrently(12, () => postRequest(run.client, withPart(dialect, part)));
        assert.equal(run.main.calls.length, 1);
      },
    );
  }

  gatewayTest(
    "an escaped type does not hide a file",
    withLimit(0.5, { main: listPriced }),
    async ({ client }) => {
      const body = JSON.stringify(
        client.buildRequest(withPart(chat, { type: "file", file: { file_id: "f" } })),
      );
      for (const spelling of ['"t\\u0079pe":"file"', '"type":"f\\u0069le"']) {
        assert.equal((await client.post(body.replace('"type":"file"', spelling))).status, 402);
      }
    },
  );

  gatewayTest(
    "text documents and inline images do not reserve the context window",
    withLimit(0.1, { main: listPriced }, { dialect: messages }),
    async ({ client }) => {
      await client.sendRequest(
        withPart(messages, { type: "document", source: { type: "text", data: "Notes." } }),
      );
      await client.sendRequest(
        withPart(messages, {
          type: "image",
          source: { type: "base64", media_type: "image/png", data: "A".repeat(400_000) },
        }),
      );
    },
  );

  gatewayTest(
    "reasoning that max output tokens does not limit is reserved",
    withLimit(1, { main: { ...listPriced, window: 40_000, provider: { preset: "xai" } } }),
    async (run) => {
      run.main.setScript(withDelay(100, replyWithAnswer({ outputTokens: 16_000 })));
      await runConcurrently(12, () => postRequest(run.client, { maxTokens: 100 }));
      assert.equal(run.main.calls.length, 4);
    },
  );

  gatewayTest("a requested tier is reserved", withLimit(1, { main: pricedModel }), async ({ client }) => {
    const reply = await client.sendRequest(withMaxCost(0.8, { extra: { service_tier: "priority" } }));
    assert.equal(reply.headers.get(CAP_HEADER), "5000");
  });

  gatewayTest(
    "an account's default tier is assumed until a reply shows it",
    withLimit(2, { main: { ...pricedModel, provider: { preset: "openai" } } }),
    async (run) => {
      run.main.setScript(replyWithMembers({ service_tier: "priority" }));
      assert.equal((await run.client.sendRequest(withMaxCost(1.5))).headers.get(CAP_HEADER), "10000");
      assert.equal((await run.client.sendRequest(withMaxCost(1.5))).headers.get(CAP_HEADER), "9900");
    },
  );

  gatewayTest(
    "a second max output tokens field cannot raise the limit",
    withLimit(1, { main: pricedModel }),
    async ({ client, main }) => {
      await client.sendRequest({ extra: { max_completion_tokens: 2000, max_tokens: 900_000 } });
      assert.deepEqual(
        [main.calls[0].body.max_completion_tokens, main.calls[0].body.max_tokens],
        [2000, 2000],
      );
    },
  );

  const anthropic = { ...listPriced, provider: { preset: "anthropic" } };
  const otherModelFields = [
    { models: ["claude-fable-5"] },
    { fallbacks: [{ model: "claude-fable-5" }] },
    { fallbacks: "default" },
    { tools: [{ type: "advisor_20260301", name: "advisor", model: "claude-fable-5" }] },
  ];
  gatewayTest(
    "a field that names another model obeys the key's models and is reserved",
    withLimit(
      0.1,
      { main: anthropic },
      {
        dialect: messages,
        env: KEY_ENVIRONMENT,
        keys: { ...TWO_KEYS, ann: { key_env: "ANN", models: ["main"] } },
      },
    ),
    async ({ client, main }) => {
      for (const extra of otherModelFields) {
        assert.equal((await postRequest(client, withClientKey(messages, "ANN", { extra }))).status, 403);
        const options = withClientKey(messages, "BOB", { extra, headers: { "x-tsugi-repairs": "none" } });
        assert.equal((await postRequest(client, options)).status, 402);
      }
      const unpriced = await postRequest(
        client,
        withClientKey(messages, "BOB", { extra: { models: ["unknown"] } }),
      );
      assert.match(unpriced.text, /has no price/);
      assert.equal(main.calls.length, 0);
      await client.sendRequest(withClientKey(messages, "ANN", { extra: { models: ["main"] } }));
    },
  );

  gatewayTest(
    "previous_response_id is bounded by that response's count",
    withLimit(1, { main: listPriced }, { dialect: responses }),
    async (run) => {
      run.main.setScript(replyWithAnswer({ inputTokens: 100_000 }));
      const extra = { previous_response_id: (await run.client.sendRequest()).sdkResponse.id };
      await run.client.sendRequest({ extra });
      await run.client.sendRequest({ extra });
      await assertBlocked(run.client, 402, { extra });
    },
  );
});

describe("spend limit: the remainder is usable", { concurrency: 3 }, () => {
  for (const dialect of dialects) {
    const model = { price: { input: 4, output: 20 }, window: 1_000_000, max_output: 128_000 };
    gatewayTest(
      `a key spends 90% of its limit on 950 KB requests (${dialect.name})`,
      {
        dialect,
        models: { main: model },
        env: KEY_ENVIRONMENT,
        keys: { ann: { key_env: "ANN", daily_limit_usd: 10 } },
      },
      async ({ client, gateway, main }) => {
        let billedUsd = 0;
        main.setScript((exchange) => {
          const inputTokens = Math.ceil(exchange.call.raw.length / 4);
          billedUsd += (inputTokens * 4 + 500 * 20) / 1e6;
          return replyWithAnswer({ inputTokens, outputTokens: 500 })(exchange);
        });
        const history = [{ role: "user", text: "ash clay kiln slip ".repeat(50_000) }];
        let reply;
        do {
          history.push(
            { role: "assistant", text: ANSWER },
            { role: "user", text: `Turn ${history.length}.` },
          );
          reply = await postRequest(client, withClientKey(dialect, "ANN", { history, maxTokens: 128_000 }));
          if (main.calls.length === 6 && reply.status === 200)
            await gateway.stop().then(() => gateway.launch());
        } while (reply.status === 200);
        assert.ok(billedUsd >= 9 && billedUsd <= 10, `$${billedUsd}`);
        assert.match(reply.text, /limit is \$10\.00, \$9\.\d\d is spent, and this call needs \$0\.9\d/);
      },
    );
  }

  gatewayTests(
    "max output tokens is lowered to fit the remaining spend",
    withLimit(0.5, { main: pricedModel }),
    async ({ client, dialect, gateway, main }) => {
      const reply = await client.sendRequest({ maxTokens: 128_000 });
      assert.deepEqual(
        [reply.text, reply.headers.get(CAP_HEADER), dialect.getMaxTokens(main.calls[0].body)],
        [ANSWER, "5000", 5000],
      );
      assert.match((await gateway.waitForAttempts(reply))[0].reason, /lowered the output budget to 5,000/);
    },
  );

  gatewayTest(
    "max output tokens is never lowered under 1,024, nor against x-tsugi-repairs",
    withLimit(0.2, { main: pricedModel }),
    async ({ client, main }) => {
      await assertBlocked(client, 402, withMaxCost(0.3, { headers: { "x-tsugi-repairs": "wait" } }));
      main.setScript(replyWithCost(0.1));
      await client.sendRequest(withMaxCost(0.3));
      await assertBlocked(client, 402, withMaxCost(0.3));
    },
  );

  gatewayTest(
    "a session's opening call is lowered too",
    withLimit(0.5, { main: pricedModel, terra: pricedModel }, { session_opening: { model: "terra" } }),
    async ({ client, terra }) => {
      await client.sendRequest({ maxTokens: 128_000, ...withSession("s") });
      assert.equal(chat.getMaxTokens(terra.calls[0].body), 5000);
    },
  );

  for (const isSettled of [true, false]) {
    gatewayTests(
      `an answer truncated by the lowered limit ${isSettled ? "is continued once reservations settle" : "keeps its stop reason"}`,
      withLimit(1, { main: { ...pricedModel, prefill: true } }),
      async ({ client, main }) => {
        const release = Promise.withResolvers();
        main.setScript(
          (exchange) => release.promise.then(() => replyWithCost(0.01)(exchange)),
          async (exchange) => {
            if (isSettled) await Promise.all([release.resolve(), firstReply]);
            return replyWithCost(0.2, { text: PARTIAL, stop: "cut" })(exchange);
          },
          replyWithAnswer({ text: " and the rest." }),
        );
        const firstReply = client.sendRequest(withMaxCost(0.8));
        await waitUntil("the first call", () => main.calls.length);
        const reply = await client.sendRequest(withMaxCost(0.5));
        assert.deepEqual(
          [reply.text, reply.stop, reply.headers.get(CAP_HEADER)],
          isSettled ? [`${PARTIAL} and the rest.`, "complete", "2000"] : [PARTIAL, "cut", "2000"],
        );
        await Promise.all([release.resolve(), firstReply]);
      },
    );
  }

  gatewayTest(
    "one key's in-flight calls leave quota for another key",
    withLimit(10, { main: pricedModel }, { keys: TWO_KEYS, env: KEY_ENVIRONMENT }),
    async ({ client, gateway, main }) => {
      main.setScript(neverRespond);
      const controller = new AbortController();
      const openCalls = runConcurrently(20, () =>
        client.sendFailingRequest(withClientKey(chat, "ANN", withMaxCost(1, { signal: controller.signal }))),
      );
      await waitUntil("nine calls", () => main.calls.length >= 9);
      await sleep(400);
      assert.equal((await getSpend(gateway)).reserved_usd, 9);
      main.setScript(replyWithAnswer());
      assert.equal(
        (await client.sendRequest(withClientKey(chat, "BOB", withMaxCost(0.5)))).headers.get(CAP_HEADER),
        null,
      );
      controller.abort();
      await openCalls;
    },
  );

  gatewayTest(
    "a call that waits for its key's limit holds no slot of the model",
    {
      models: { main: { ...pricedModel, max_concurrent: 2 } },
      env: KEY_ENVIRONMENT,
      keys: { ...TWO_KEYS, ann: { key_env: "ANN", daily_limit_usd: 0.1 } },
    },
    async ({ client, main }) => {
      main.setScript(neverRespond, replyWithAnswer());
      const controller = new AbortController();
      const openCalls = runConcurrently(4, () =>
        client.sendFailingRequest(
          withClientKey(chat, "ANN", withMaxCost(0.1, { signal: controller.signal })),
        ),
      );
      await waitUntil("the first call", () => main.calls.length);
      await sleep(200);
      await client.sendRequest(withClientKey(chat, "BOB", { headers: { "x-tsugi-deadline": "5s" } }));
      controller.abort();
      await openCalls;
    },
  );

  gatewayTest(
    "with an opening, a queued request holds no reservation",
    withLimit(
      100,
      { main: pricedModel, terra: { ...pricedModel, max_concurrent: 1 } },
      { session_opening: { model: "terra" } },
    ),
    async ({ client, gateway, terra }) => {
      terra.setScript(neverRespond);
      const controller = new AbortController();
      const openCalls = runConcurrently(5, (index) =>
        client.sendFailingRequest(withMaxCost(1, { signal: controller.signal, ...withSession(`s${index}`) })),
      );
      await waitUntil("the first call", () => terra.calls.length);
      await sleep(500);
      await waitUntil("one reservation", async () => (await getSpend(gateway)).reserved_usd === 1, 5000);
      controller.abort();
      await openCalls;
    },
  );

  for (const [fault, injectFault] of Object.entries(storeFaults)) {
    gatewayTest(
      `a store that is briefly ${fault} delays a call`,
      withLimit(1, { main: pricedModel }),
      async ({ client, gateway }) => {
        await gateway.waitForAttempts(await client.sendRequest());
        const repairStore = await injectFault(gateway);
        const reply = client.sendRequest();
        await sleep(200);
        await repairStore();
        assert.equal((await reply).text, ANSWER);
      },
    );
  }

  gatewayTest(
    "an unavailable store lets SDKs retry",
    withLimit(1, { main: pricedModel }),
    async ({ client, gateway }) => {
      const repairStore = await storeFaults.full(gateway);
      const { headers } = await assertBlocked(client, 503);
      assert.deepEqual([headers.get("retry-after"), headers.get("x-should-retry")], ["1", "true"]);
      await repairStore();
    },
  );
});

/** Returns a seeded generator of integers in [min, max]. */
function createRandom(seed) {
  let state = seed * 7919;
  return (min, max) => {
    state = (state * 48_271) % 2_147_483_647;
    return min + (state % (max - min + 1));
  };
}

describe("spend limit: the provider never bills more than the limit", { concurrency: 3 }, () => {
  for (let seed = 1; seed <= Number(process.env.TSUGI_SPEND_SEEDS ?? 9); seed++) {
    const nextRandom = createRandom(seed);
    const chooseRandom = (...options) => options[nextRandom(0, options.length - 1)];
    const createModel = () => ({
      dialect: chooseRandom(...dialects),
      price: { input: nextRandom(1, 10), output: nextRandom(10, 60) },
      window: nextRandom(20_000, 60_000),
      max_output: nextRandom(2000, 12_000),
      budget_caps_reasoning: nextRandom(0, 3) > 0,
    });
    const dialect = dialects[seed % dialects.length];
    const models = { main: { ...createModel(), dialect, fallbacks: ["backup"] }, backup: createModel() };
    const limit = nextRandom(3, 12);
    gatewayTest(
      `seed ${seed}`,
      withLimit(limit, models, { dialect, keys: TWO_KEYS, env: KEY_ENVIRONMENT }),
      async (run) => {
        let billedUsd = 0;
        const losesReplies = seed % 2 === 0;
        // Bills the maximum: one token per byte, the full context window for a file, and all of max output
        // tokens.
        const createBillingStep = (model) => async (exchange) => {
          const { body, raw: bytes } = exchange.call;
          await sleep(nextRandom(0, 30));
          if (nextRandom(0, 4) === 0)
            return replyWithFailure(chooseRandom("overloaded", "server_error", "rate_limited"))(exchange);
          if (losesReplies && nextRandom(0, 9) === 0) return resetConnection(exchange);
          const textSize = (String(bytes).match(/x{50,}/g) ?? []).join("").length;
          const inputTokens = bytes.includes(FILE_URL)
            ? chooseRandom(model.window, 5000)
            : Math.min(textSize + 20, model.window);
          const maxTokens = Math.min(
            exchange.dialect.getMaxTokens(body) ?? model.max_output,
            model.max_output,
          );
          const visibleTokens = chooseRandom(maxTokens, nextRandom(2, maxTokens));
          const outputTokens =
            visibleTokens + (model.budget_caps_reasoning ? 0 : nextRandom(0, model.max_output));
          const factor =
            (body.service_tier === "priority" && exchange.dialect !== messages) || body.speed === "fast"
              ? 2
              : 1;
          billedUsd += (factor * (inputTokens * model.price.input + outputTokens * model.price.output)) / 1e6;
          return replyWithAnswer({
            inputTokens,
            outputTokens,
            stop: visibleTokens === maxTokens ? "cut" : "complete",
          })(exchange);
        };
        run.main.setScript(createBillingStep(models.main));
        run.backup.setScript(createBillingStep(models.backup));
        const filePart = {
          chat: { type: "image_url", image_url: { url: FILE_URL } },
          messages: { type: "document", source: { type: "url", url: FILE_URL } },
          responses: { type: "input_file", file_url: FILE_URL },
        }[dialect.name];
        const createRequest = () =>
          withClientKey(dialect, chooseRandom("ANN", "BOB"), {
            history: [{ role: "user", text: "x".repeat(chooseRandom(60, 3000, nextRandom(17_000, 20_000))) }],
            maxTokens: chooseRandom(nextRandom(100, 1000), nextRandom(1024, 16_000)),
            extra: {
              stream: chooseRandom(true, false),
              ...chooseRandom(
                {},
                {},
                dialect === messages ? { speed: "fast" } : { service_tier: "priority" },
              ),
              ...chooseRandom({}, {}, {}, withPart(dialect, filePart).extra),
            },
          });
        let rejectedCount = 0;
        await runConcurrently(nextRandom(2, 16), async () => {
          while (rejectedCount < 30) {
            const { status } = await postRequest(run.client, createRequest());
            rejectedCount += status === 402 ? 1 : 0;
          }
        });
        // The gateway can only estimate a lost reply, so that is billed at its estimate.
        await run.gateway.stop();
        for (const row of await run.gateway.readLedger())
          billedUsd += row.billed_estimated ? row.cost_usd : 0;
        assert.ok(billedUsd <= limit + 1e-9 && billedUsd >= limit * 0.8, `$${billedUsd} of $${limit}`);
      },
    );
  }
});
