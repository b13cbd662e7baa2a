import assert from "node:assert/strict";
import { readFileSync, writeFileSync } from "node:fs";
import { describe } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";

import { KEY_ENVIRONMENT, withClientKey } from "./support/billing.js";
import { assertAnswered, getRepairs } from "./support/client.js";
import { chat, dialects, messages, responses } from "./support/dialects/index.js";
import { gatewayTest, gatewayTests, runConcurrently, withSession } from "./support/environment.js";
import {
  abandonCalls,
  clearCalls,
  continueText,
  createPriorityPool,
  enableHedging,
  getCallCounts,
  HEAD,
  runAfter,
  stallAfterHead,
  TAIL,
  waitForCalls,
  waitForClose,
  warmUp,
  withHedging,
} from "./support/hedging.js";
import { createConversation, TOOLS } from "./support/histories.js";
import { waitUntil } from "./support/process.js";
import {
  ANSWER,
  interruptStream,
  neverRespond,
  replyWithAnswer,
  replyWithFailure,
  replyWithRawBody,
  streamInterruptions,
  withDelay,
} from "./support/replies.js";
import { assertSpent, getSpend, pricedModel, replyWithCost, withMaxCost } from "./support/spending.js";
import { assertValidStream, getBodyText } from "./support/stream_validation.js";
import { STREAMING, withFallback } from "./support/suite.js";

const concurrent = { concurrency: 6 };
const replyWithLosingAnswer = replyWithAnswer({ text: "The losing answer.", serial: 9 });

/** Returns the options of a test whose model `main` is a pool. `west` has no latency history. */
const withPool = (pool, options) => ({
  ...withHedging(),
  models: { main: createPriorityPool(pool) },
  ...options,
});

const summarizeRows = (rows) =>
  rows.map((row) => [row.deployment ?? row.model_used, row.class, row.repair ?? row.ending]);

/** Sends a request, and asserts that the reply is `text`, in one valid stream if it is streamed. */
async function assertDelivered({ client, dialect, stream }, request, text = ANSWER) {
  const reply = await client.sendRequest(request);
  assert.deepEqual([reply.text, reply.stop], [text, "complete"]);
  if (stream) {
    assert.equal(reply.receivedText, text);
    assertValidStream(dialect, reply);
  }
  return reply;
}

const assertNothingReserved = (gateway) =>
  waitUntil("the reservations to be released", async () => (await getSpend(gateway)).reserved_usd === 0);

/** Starts a request whose two calls both hang. Returns {pendingReply} after the hedge starts. */
async function startRace(run, send) {
  run.east.setScript(neverRespond);
  run.west.setScript(neverRespond);
  const pendingReply = send();
  await waitForCalls(run.west);
  return { pendingReply };
}

// These tests are mostly idle, so they all run concurrently.
describe("hedging with no history", { concurrency: true }, () => {
  const models = withFallback({ reasoning: "none" }, { reasoning: "none" });
  gatewayTests(
    "a short stream is hedged on the fallback after 10 s",
    { models, modes: STREAMING },
    async (run) => {
      run.main.setScript(neverRespond);
      const startedAt = performance.now();
      await assertDelivered(run);
      assert.deepEqual(getCallCounts(run.main, run.backup), [1, 1]);
      assert.ok(run.backup.calls[0].receivedAt - startedAt >= 9900);
      await waitForClose(run.main.calls[0]);
    },
  );

  gatewayTest(
    "with no fallback, it is hedged on the same model",
    { models: { main: {} }, stream: true },
    async (run) => {
      run.main.setScript(neverRespond, replyWithAnswer());
      assertAnswered(await assertDelivered(run), { attempts: 2, repairs: ["hedge"] });
    },
  );

  const exemptions = {
    "a non-streaming call": { stream: false },
    "a long input": { request: { history: createConversation(40) } },
    "a model that is known to reason": { main: { reasoning: "effort" } },
    "a Chat request for reasoning": { request: { extra: { reasoning_effort: "high" } } },
    "a Responses request for reasoning": {
      dialect: responses,
      request: { extra: { reasoning: { effort: "high" } } },
    },
    "a Messages request for reasoning": {
      dialect: messages,
      request: { extra: { thinking: { type: "enabled", budget_tokens: 1024 } } },
    },
  };
  for (const [name, { main, request, ...options }] of Object.entries(exemptions)) {
    gatewayTest(
      `${name} is not hedged`,
      { models: withFallback(main), stream: true, ...options },
      async (run) => {
        run.main.setScript(withDelay(11_000, replyWithAnswer()));
        await assertDelivered(run, request);
        assert.deepEqual(getCallCounts(run.main, run.backup), [1, 0]);
      },
    );
  }
});

describe("a hedge race", concurrent, () => {
  gatewayTests(
    "the hedge wins on another deployment, and the primary is cancelled",
    withPool(),
    async (run) => {
      const { gateway, east, west, stream } = run;
      await warmUp(run, east);
      east.setScript(stream ? interruptStream(neverRespond) : neverRespond);
      west.setScript((exchange) => {
        exchange.call.wasPrimaryOpen = !east.calls[0]?.closed;
        return runAfter(() => waitForCalls(east), replyWithAnswer({ serial: 2 }))(exchange);
      });
      const reply = await assertDelivered(run);
      assertAnswered(reply, { attempts: 2, repairs: ["hedge"] });
      assert.deepEqual([west.calls[0].body, west.calls[0].wasPrimaryOpen], [east.calls[0].body, true]);
      assert.match(reply.sdkResponse.id, /2$/);
      await waitForClose(east.calls[0]);
      assert.deepEqual(summarizeRows(await gateway.waitForAttempts(reply)), [
        ["east/main", null, "hedge"],
        ["west/main", "ok", "answered"],
      ]);
    },
  );

  gatewayTests("the primary wins, and the hedge is cancelled", withPool(), async (run) => {
    const { gateway, east, west, stream } = run;
    await warmUp(run, east);
    east.setScript(runAfter(() => waitForCalls(west), replyWithAnswer()));
    west.setScript(stream ? interruptStream(neverRespond) : neverRespond);
    const reply = await assertDelivered(run);
    await waitForClose(west.calls[0]);
    const rows = await gateway.waitForAttempts(reply);
    assert.deepEqual(summarizeRows(rows), [
      ["west/main", null, "hedge"],
      ["east/main", "ok", "answered"],
    ]);
    assert.deepEqual(
      rows.map((row) => [row.step, row.repair_cost]),
      [
        [1, true],
        [2, false],
      ],
    );
    assertAnswered(reply, { attempts: 2, repairs: ["hedge"] });
  });

  gatewayTests(
    "the first output wins, not the first complete answer",
    withPool({}, { modes: STREAMING }),
    async (run) => {
      const { east, west } = run;
      await warmUp(run, east);
      east.setScript(neverRespond);
      west.setScript(
        runAfter(
          () => waitForCalls(east),
          replyWithAnswer({ afterOutput: () => waitForClose(east.calls[0]) }),
        ),
      );
      await assertDelivered(run);
      assert.deepEqual(getCallCounts(east, west), [1, 1]);
    },
  );

  gatewayTests(
    "the primary fails after the hedge started, and the hedge answers",
    withPool(),
    async (run) => {
      const { gateway, east, west } = run;
      await warmUp(run, east);
      east.setScript(runAfter(() => waitForCalls(west), replyWithFailure("server_error")));
      west.setScript(
        runAfter(
          () => waitUntil("the failure", () => east.calls[0]?.closed),
          withDelay(200, replyWithAnswer()),
        ),
      );
      const reply = await assertDelivered(run);
      assert.deepEqual(getCallCounts(east, west), [1, 1]);
      const rows = await gateway.waitForAttempts(reply);
      assert.deepEqual([rows.length, summarizeRows(rows).at(-1)], [2, ["west/main", "ok", "answered"]]);
    },
  );

  for (const kind of ["server_error", "invalid_request", "auth"]) {
    const modes = kind === "server_error" ? [false, true] : STREAMING;
    gatewayTests(
      `the hedge fails with ${kind}, and the primary answers`,
      withPool({}, { modes }),
      async (run) => {
        const { gateway, east, west } = run;
        await warmUp(run, east);
        west.setScript(replyWithFailure(kind));
        const waitForFailure = () =>
          waitUntil("the hedge's row", async () =>
            (await gateway.readLedger()).some((row) => row.class === kind),
          );
        east.setScript(
          runAfter(() => waitForCalls(west).then(waitForFailure), replyWithAnswer()),
          neverRespond,
        );
        const rows = summarizeRows(await gateway.waitForAttempts(await assertDelivered(run)));
        assert.deepEqual(
          [rows[0], rows.at(-1)],
          [
            ["west/main", kind, "hedge"],
            ["east/main", "ok", "answered"],
          ],
        );
        assert.equal(west.calls.length, 1);
      },
    );
  }

  gatewayTests(
    "both calls fail permanently, and the fallback is next",
    { ...withHedging(), modes: STREAMING, models: withFallback(createPriorityPool()) },
    async (run) => {
      const { gateway, east, west, backup } = run;
      await warmUp(run, east);
      east.setScript(runAfter(() => waitForCalls(west), replyWithFailure("model_unavailable")));
      west.setScript(
        runAfter(
          () => waitUntil("the failure", () => east.calls[0]?.closed),
          withDelay(100, replyWithFailure("model_unavailable")),
        ),
      );
      const rows = await gateway.waitForAttempts(await assertDelivered(run));
      assert.deepEqual(getCallCounts(east, west, backup), [1, 1, 1], JSON.stringify(summarizeRows(rows)));
    },
  );

  gatewayTests(
    "the first hedge is on the same model, and the second on the fallback",
    { ...withHedging(), models: withFallback() },
    async (run) => {
      const { gateway, main, backup } = run;
      await warmUp(run, main);
      main.setScript(neverRespond);
      backup.setScript(runAfter(() => waitForCalls(main, 2), replyWithAnswer()));
      const reply = await assertDelivered(run);
      assertAnswered(reply, { attempts: 3, repairs: ["hedge", "switch"] });
      assert.equal(reply.model, "backup");
      await waitForClose(...main.calls);
      assert.deepEqual(summarizeRows(await gateway.waitForAttempts(reply)), [
        ["main", null, "hedge"],
        ["main", null, "hedge"],
        ["backup", "ok", "answered"],
      ]);
    },
  );

  for (const [index, dialect] of dialects.entries()) {
    for (const stream of [false, true]) {
      const other = dialects[(index + (stream ? 1 : 2)) % 3];
      const options = withPool({ max_output: 4000, west: { dialect: other } }, { dialect, stream });
      gatewayTest(
        `a tool call of a ${other.name} hedge is translated to ${dialect.name}`,
        options,
        async (run) => {
          const toolCall = { id: "call_1", name: TOOLS[0].name, input: { shelf: 3 } };
          await warmUp(run, run.east);
          run.east.setScript(neverRespond);
          run.west.setScript(replyWithAnswer({ toolCall }));
          const reply = await run.client.sendRequest({ tools: TOOLS });
          assert.deepEqual([reply.stop, reply.toolCall], ["tool", toolCall]);
          if (stream) assertValidStream(dialect, reply);
        },
      );
    }
  }

  gatewayTests("a winning hedge that breaks is resumed", withPool({}, { modes: STREAMING }), async (run) => {
    await warmUp(run, run.east);
    const continueOrHang = (exchange) =>
      run.dialect.getHistory(exchange.call.body).length > 1 && continueText(exchange);
    run.east.setScript(continueOrHang);
    run.west.setScript(interruptStream(streamInterruptions["a dropped connection"], HEAD), continueOrHang);
    await assertDelivered(run, {}, HEAD + TAIL);
  });

  for (const stream of [false, true]) {
    gatewayTest(
      `the winning hedge owns its response id (stream = ${stream})`,
      withPool({}, { dialect: responses, stream }),
      async (run) => {
        const { east, west } = run;
        await warmUp(run, east);
        east.setScript(stream ? interruptStream(neverRespond) : neverRespond, replyWithLosingAnswer);
        west.setScript(replyWithAnswer({ serial: "west1" }), replyWithAnswer({ serial: "west2" }));
        const { sdkResponse } = await assertDelivered(run);
        await assertDelivered(run, { extra: { previous_response_id: sdkResponse.id } });
        assert.equal(west.calls[1].body.previous_response_id, "resp_west1");
      },
    );
  }

  gatewayTest(
    "the winning hedge owns its signature",
    withPool({}, { dialect: messages, stream: true }),
    async (run) => {
      const { client, east, west } = run;
      await warmUp(run, east);
      east.setScript(interruptStream(neverRespond), replyWithLosingAnswer);
      west.setScript(replyWithAnswer({ signature: "signatureOfWest0", thinking: "Hm." }));
      const { content } = (await assertDelivered(run)).sdkResponse;
      const history = [
        ...client.buildRequest().messages,
        { role: "assistant", content },
        { role: "user", content: "More." },
      ];
      await assertDelivered(run, { extra: { messages: history } });
      assert.equal(west.calls[1].body.messages[1].content[0].signature, "signatureOfWest0");
    },
  );

  gatewayTest(
    "a hedge that is thinking is not hedged again",
    { ...withHedging(), dialect: messages, stream: true, models: withFallback() },
    async (run) => {
      const overdueMs = await warmUp(run, run.main, { latencyMs: 500 });
      run.main.setScript(
        neverRespond,
        replyWithAnswer({ signature: "c2ln", afterOpening: () => sleep(overdueMs) }),
      );
      await assertDelivered(run);
      assert.deepEqual(getCallCounts(run.main, run.backup), [2, 0]);
    },
  );

  gatewayTest(
    "embeddings are never hedged on a fallback",
    { ...withHedging(), models: withFallback() },
    async (run) => {
      const { gateway, client, main, backup } = run;
      const body = { object: "list", data: [{ index: 0, embedding: [0.5] }], usage: { prompt_tokens: 1 } };
      const replyWithEmbedding = replyWithRawBody(JSON.stringify(body));
      const createEmbedding = () =>
        client.createSdk().embeddings.create({ model: "main", input: "clay", encoding_format: "float" });
      main.setScript(replyWithEmbedding);
      await runConcurrently(21, createEmbedding);
      await enableHedging(gateway);
      main.setScript(neverRespond, neverRespond, replyWithEmbedding);
      assert.deepEqual([await createEmbedding(), backup.calls.length], [body, 0]);
    },
  );

  gatewayTest(
    "hedges count toward max_attempts",
    { ...withHedging({}, { max_attempts: 2 }), models: withFallback() },
    async (run) => {
      const overdueMs = await warmUp(run, run.main);
      const waitForSecondHedge = () => waitForCalls(run.main, 2).then(() => sleep(2 * overdueMs));
      run.main.setScript(runAfter(waitForSecondHedge, replyWithFailure("server_error")));
      assert.equal((await run.client.sendFailingRequest()).status, 500);
      assert.deepEqual(getCallCounts(run.main, run.backup), [2, 0]);
    },
  );

  const withRestrictedKey = { keys: { ann: { key_env: "ANN", models: ["main"] } }, env: KEY_ENVIRONMENT };
  gatewayTest(
    "no hedge goes to a fallback that the key may not use",
    { ...withHedging(), ...withRestrictedKey, models: withFallback() },
    async (run) => {
      const request = withClientKey(chat, "ANN");
      await warmUp(run, run.main, request);
      run.main.setScript(neverRespond, neverRespond, replyWithAnswer());
      await assertDelivered(run, request);
      assert.equal(run.backup.calls.length, 0);
    },
  );
});

describe("a stream that stalls in mid-text", { concurrency: 10 }, () => {
  // The slow first output of the warm-up keeps the stalling call from being hedged before its text.
  // Its pause is the history of gaps.
  const slowStart = { latencyMs: 700, step: stallAfterHead(() => sleep(150)) };

  for (const dialect of dialects) {
    for (const other of dialects) {
      for (const prefill of [false, true]) {
        const options = withPool(
          { prefill, max_output: 4000, west: { dialect: other } },
          { dialect, stream: true },
        );
        gatewayTest(
          `is continued by a hedge (${dialect.name} to ${other.name}, by ${prefill ? "prefill" : "prompt"})`,
          options,
          async (run) => {
            const { gateway, east, west } = run;
            await warmUp(run, east, slowStart);
            east.setScript(stallAfterHead());
            west.setScript(continueText);
            const reply = await assertDelivered(run, {}, HEAD + TAIL);
            assert.deepEqual(
              west.calls.map((call) => call.continuation),
              [{ text: HEAD, isPrefill: prefill }],
            );
            await waitForClose(east.calls[0]);
            assert.deepEqual(summarizeRows(await gateway.waitForAttempts(reply)), [
              ["east/main", null, "hedge"],
              ["west/main", "ok", "answered"],
            ]);
          },
        );
      }
    }
  }

  const streaming = { modes: STREAMING };
  gatewayTests(
    "is answered by a hedge in buffered mode",
    withPool({ buffered: true }, streaming),
    async (run) => {
      await warmUp(run, run.east, slowStart);
      run.east.setScript(stallAfterHead());
      run.west.setScript(continueText);
      await assertDelivered(run, {}, HEAD + TAIL);
      assert.deepEqual(getCallCounts(run.east, run.west), [1, 1]);
      await waitForClose(run.east.calls[0]);
    },
  );

  gatewayTests(
    "is continued on the fallback, not on the model that stalled",
    { ...withHedging(), ...streaming, models: withFallback() },
    async (run) => {
      await warmUp(run, run.main, slowStart);
      run.main.setScript(stallAfterHead());
      run.backup.setScript(continueText);
      await assertDelivered(run, {}, HEAD + TAIL);
      assert.deepEqual(getCallCounts(run.main, run.backup), [1, 1]);
    },
  );

  for (const buffered of [false, true]) {
    gatewayTests(
      `keeps its own text if it resumes first (buffered = ${buffered})`,
      withPool({ buffered }, streaming),
      async (run) => {
        const ownTail = " each jar. Then it cools.";
        await warmUp(run, run.east, slowStart);
        run.east.setScript(stallAfterHead(() => waitForCalls(run.west), ownTail));
        run.west.setScript(interruptStream(neverRespond));
        await assertDelivered(run, {}, HEAD + ownTail);
        await waitForClose(run.west.calls[0]);
        assert.deepEqual(getCallCounts(run.east, run.west), [1, 1]);
      },
    );
  }

  gatewayTests("is not continued if x-tsugi-repairs omits resume", withPool({}, streaming), async (run) => {
    await warmUp(run, run.east, slowStart);
    run.east.setScript(stallAfterHead(() => sleep(1500)));
    await assertDelivered(run, { headers: { "x-tsugi-repairs": "hedge,switch" } }, HEAD + TAIL);
    assert.equal(run.west.calls.length, 0);
  });

  gatewayTests("keeps its own text if the hedge fails", withPool({}, streaming), async (run) => {
    const { east, west } = run;
    await warmUp(run, east, slowStart);
    east.setScript(
      stallAfterHead(() => waitUntil("the failure", () => west.calls[0]?.closed)),
      neverRespond,
    );
    west.setScript(interruptStream(streamInterruptions["an error event"]));
    await assertDelivered(run, {}, HEAD + TAIL);
  });

  gatewayTests(
    "is continued by the hedge if it breaks during the race",
    withPool({}, streaming),
    async (run) => {
      const { east, west } = run;
      await warmUp(run, east, slowStart);
      east.setScript(
        interruptStream(
          runAfter(() => waitForCalls(west), streamInterruptions["an error event"]),
          HEAD,
        ),
      );
      west.setScript(
        runAfter(() => waitUntil("the failure", () => east.calls[0].closed), withDelay(200, continueText)),
      );
      await assertDelivered(run, {}, HEAD + TAIL);
      assert.deepEqual(getCallCounts(east, west), [1, 1]);
    },
  );
});

describe("calls that are never hedged", { concurrency: 10 }, () => {
  /** Holds a call until it is overdue, and asserts that it is the only one. */
  async function assertNotHedged(
    run,
    provider,
    overdueMs,
    request,
    step = withDelay(overdueMs, replyWithAnswer()),
  ) {
    provider.setScript(step, replyWithLosingAnswer);
    run.backup.setScript(replyWithLosingAnswer);
    const reply = await run.client.sendRequest(request);
    assert.deepEqual(
      [reply.text, getRepairs(reply), ...getCallCounts(provider, run.backup)],
      [ANSWER, [], 1, 0],
    );
    return reply;
  }

  const mcpTool = { type: "mcp", server_label: "kiln", server_url: "https://kiln.invalid/mcp" };
  const mcpServer = { type: "url", name: "kiln", url: "https://kiln.invalid/mcp" };
  const cases = {
    "a Messages request with side effects": {
      dialect: messages,
      request: { extra: { mcp_servers: [mcpServer] } },
    },
    "a Responses request with side effects": { dialect: responses, request: { extra: { tools: [mcpTool] } } },
    "side effects on an idempotent provider": {
      dialect: messages,
      main: { provider: { idempotent: true } },
      request: { extra: { mcp_servers: [mcpServer] } },
    },
    "provider-held state": { dialect: responses, request: { extra: { conversation: "conv_1" } } },
    "x-tsugi-repairs without hedge": { request: { headers: { "x-tsugi-repairs": "wait,switch" } } },
    "a model's repairs without hedge": { main: { repairs: ["wait", "switch"] } },
    "enabled = false": withHedging({ enabled: false }),
    "max_ratio = 0": withHedging({ max_ratio: 0 }),
    "max_attempts = 1": withHedging({}, { max_attempts: 1 }),
  };
  for (const [name, { main, request, ...options }] of Object.entries(cases)) {
    for (const stream of [false, true]) {
      gatewayTest(
        `${name} (stream = ${stream})`,
        { ...withHedging(), models: withFallback(main), stream, ...options },
        async (run) => {
          await assertNotHedged(run, run.main, await warmUp(run, run.main, request), request);
        },
      );
    }
  }

  gatewayTest(
    "x-tsugi-repairs: hedge allows a hedge, on the same model only",
    { ...withHedging(), models: withFallback() },
    async (run) => {
      await warmUp(run, run.main);
      run.main.setScript(neverRespond, neverRespond, replyWithAnswer());
      await assertDelivered(run, { headers: { "x-tsugi-repairs": "hedge" } });
      assert.equal(run.backup.calls.length, 0);
    },
  );

  const withOpening = {
    session_opening: { model: "terra", disclose: false },
    models: { ...withFallback(), terra: { fallbacks: ["backup"] } },
  };
  gatewayTests("a pinned call", { ...withHedging(), ...withOpening }, async (run) => {
    const overdueMs = await warmUp(run, run.terra, { model: "terra" });
    await assertNotHedged(run, run.terra, overdueMs, withSession("s"));
    assert.equal(run.main.calls.length, 0);
  });

  const reasoningStarts = {
    chat: (opening) => opening.replace('"content":""', '"reasoning_content":"The shelves"'),
    messages: (opening) => opening,
    responses: (opening) => opening,
  };
  gatewayTests(
    "an open reasoning block",
    { ...withHedging(), models: withFallback(), modes: STREAMING },
    async (run) => {
      const overdueMs = await warmUp(run, run.main, { latencyMs: 500 });
      const dialect = {
        buildEvents(...args) {
          const events = run.dialect.buildEvents(...args);
          return { ...events, opening: reasoningStarts[run.dialect.name](events.opening) };
        },
      };
      const step = replyWithAnswer({ signature: "c2ln", afterOpening: () => sleep(overdueMs) });
      const reply = await assertNotHedged(run, run.main, overdueMs, {}, (exchange) =>
        step({ ...exchange, dialect }),
      );
      assert.match(getBodyText(reply), /reasoning|thinking/);
    },
  );

  const withSpendLimit = { spend: { daily_limit_usd: 1.5 }, models: withFallback(pricedModel, pricedModel) };
  gatewayTests(
    "a hedge that would exceed the spend limit",
    { ...withHedging(), ...withSpendLimit },
    async (run) => {
      const overdueMs = await warmUp(run, run.main, withMaxCost(0.45));
      await assertNotHedged(run, run.main, overdueMs, withMaxCost(1));
      await assertNothingReserved(run.gateway);
    },
  );

  for (const stream of [false, true]) {
    gatewayTest(
      `a hedge that would exceed max_concurrent (stream = ${stream})`,
      withPool({ max_concurrent: 1 }, { stream }),
      async (run) => {
        const overdueMs = await warmUp(run, run.east);
        await assertNotHedged({ ...run, backup: run.west }, run.east, overdueMs);
        run.east.setScript(replyWithAnswer());
        assertAnswered(await run.client.sendRequest());
      },
    );
  }

  gatewayTest("max_ratio caps the hedges of many overdue calls", withPool(), async (run) => {
    const { east, west } = run;
    const requestCount = 16;
    const overdueMs = await warmUp(run, east);
    east.setScript(runAfter(() => waitForCalls(west, 3).then(() => sleep(overdueMs)), replyWithAnswer()));
    await runConcurrently(requestCount, () => assertDelivered(run));
    // The floor of 3, 5% of 37 calls, and a refill of one hedge in 30 s.
    assert.ok(west.calls.length >= 3 && west.calls.length <= 6, `${west.calls.length} hedges`);
  });
});

describe("the accounting of hedges", concurrent, () => {
  const withSpendLimit = withPool(pricedModel, { spend: { daily_limit_usd: 10 } });
  const request = withMaxCost(1);

  gatewayTests("both calls are reserved, and the loser is repair cost", withSpendLimit, async (run) => {
    const { gateway, east, west } = run;
    await warmUp(run, east, request);
    const waitForReservations = () =>
      waitUntil("two reservations", async () => (await getSpend(gateway)).reserved_usd === 2);
    east.setScript(neverRespond);
    west.setScript(runAfter(waitForReservations, replyWithCost(0.25)));
    const [loser, winner] = await gateway.waitForAttempts(await assertDelivered(run, request));
    assert.deepEqual([loser.repair_cost, winner.repair_cost, winner.cost_usd], [true, false, 0.25]);
    await assertNothingReserved(gateway);
    await assertSpent(
      gateway,
      (await gateway.readLedger()).reduce((sum, row) => sum + row.cost_usd, 0),
    );
  });

  gatewayTests("a client that disconnects cancels both calls", withSpendLimit, async (run) => {
    const { gateway, client, east, west } = run;
    await warmUp(run, east, request);
    const controller = new AbortController();
    const { pendingReply } = await startRace(run, () =>
      client.sendFailingRequest({ ...request, signal: controller.signal, ...withSession("race") }),
    );
    await waitForCalls(east);
    controller.abort();
    await pendingReply;
    await waitForClose(east.calls[0], west.calls[0]);
    assert.deepEqual(summarizeRows(await gateway.waitForMatchingAttempts((row) => row.session === "race")), [
      ["west/main", null, "hedge"],
      ["east/main", null, "client_left"],
    ]);
    await assertNothingReserved(gateway);
  });

  for (const stream of [false, true]) {
    gatewayTest(
      `a shutdown lets the race finish (stream = ${stream})`,
      { ...withSpendLimit, stream },
      async (run) => {
        const { gateway, east, west } = run;
        await warmUp(run, east, request);
        const isDraining = async () => (await fetch(`${gateway.url}/readyz`)).status === 503;
        east.setScript(neverRespond);
        west.setScript(runAfter(() => waitUntil("the shutdown", isDraining), replyWithAnswer()));
        const pendingReply = assertDelivered(run, request);
        await waitForCalls(west);
        const [reply] = await Promise.all([pendingReply, gateway.stop()]);
        assert.equal((await gateway.waitForAttempts(reply)).length, 2);
        await assertNothingReserved(gateway);
      },
    );

    gatewayTest(
      `the end of shutdown_grace cancels the race (stream = ${stream})`,
      { ...withSpendLimit, stream, server: { shutdown_grace: "200ms" } },
      async (run) => {
        const { gateway, client } = run;
        await warmUp(run, run.east, request);
        const { pendingReply } = await startRace(run, () =>
          client.sendFailingRequest({ ...request, ...withSession("race") }),
        );
        await gateway.stop();
        assert.equal((await pendingReply).receivedText, "");
        assert.equal((await gateway.readLedger()).filter((row) => row.session === "race").length, 2);
        await assertNothingReserved(gateway);
      },
    );
  }

  const idempotentRequest = { headers: { "idempotency-key": "job-1" } };
  gatewayTests("a duplicate request replays the winner's answer", withPool(), async (run) => {
    await warmUp(run, run.east);
    run.east.setScript(neverRespond);
    run.west.setScript(runAfter(() => waitForCalls(run.east), replyWithAnswer()));
    await Promise.all([assertDelivered(run, idempotentRequest), assertDelivered(run, idempotentRequest)]);
    const replay = await assertDelivered(run, idempotentRequest);
    assert.deepEqual(
      [replay.headers.get("x-tsugi-replayed"), ...getCallCounts(run.east, run.west)],
      ["true", 1, 1],
    );
  });

  // A provider that deduplicates would otherwise attach the hedge to the call that hangs.
  gatewayTest(
    "concurrent calls to one provider have distinct idempotency keys",
    { ...withHedging(), models: { main: { provider: { idempotent: true } } } },
    async (run) => {
      await warmUp(run, run.main);
      run.main.setScript(neverRespond, neverRespond, replyWithAnswer());
      await assertDelivered(run, idempotentRequest);
      const keys = run.main.calls.map(({ headers }) => headers["idempotency-key"]);
      assert.deepEqual(keys, [...new Set(keys)]);
    },
  );
});

describe("learned latency", concurrent, () => {
  /** Asserts whether a non-streaming call that is silent for `overdueMs` gets a hedge. */
  async function assertHedged(run, isExpected, overdueMs, request) {
    clearCalls(run.east, run.west);
    run.east.setScript(isExpected ? neverRespond : withDelay(overdueMs, replyWithAnswer()));
    await assertDelivered(run, request);
    assert.equal(run.west.calls.length, isExpected ? 1 : 0);
  }

  gatewayTest("is separate for each input size and reasoning effort", withPool(), async (run) => {
    const overdueMs = await warmUp(run, run.east);
    await assertHedged(run, false, overdueMs, { history: createConversation(40) });
    await assertHedged(run, false, overdueMs, { extra: { reasoning_effort: "high" } });
    await assertHedged(run, true);
  });

  gatewayTest("of streams does not apply to non-streaming calls", withPool(), async (run) => {
    await assertHedged(run, false, await warmUp({ ...run, stream: true }, run.east));
  });

  gatewayTest("raises the hedge delay of a slow deployment", withPool(), async (run) => {
    await warmUp(run, run.east, { latencyMs: 1500 });
    await assertHedged(run, false, 1500);
  });

  gatewayTest("counts cancelled calls as censored samples", withPool(), async (run) => {
    const { client, east } = run;
    while (east.calls.length < 30) await client.sendRequest();
    // The one slow answer is 3% of the answers, but stands for 27% of the calls.
    await abandonCalls(client, east, 10, 600);
    east.setScript(withDelay(1500, replyWithAnswer()));
    await client.sendRequest();
    await enableHedging(run.gateway);
    await assertHedged(run, false, 1500);
  });

  gatewayTest("survives a restart", withPool(), async (run) => {
    await warmUp(run, run.east);
    await run.gateway.stop();
    await run.gateway.launch();
    await assertHedged(run, true);
  });

  const corruptions = {
    truncated: (text) => text.slice(0, text.length / 2),
    binary: () => Buffer.alloc(4096, 0xff),
    empty: () => "",
  };
  for (const [name, corrupt] of Object.entries(corruptions)) {
    gatewayTest(`is learned again if its file is ${name}`, withPool(), async (run) => {
      const { gateway } = run;
      const path = `${gateway.storePath}.latency`;
      const overdueMs = await warmUp(run, run.east);
      await gateway.stop();
      writeFileSync(path, corrupt(readFileSync(path, "utf8")));
      await gateway.launch();
      assert.match(gateway.log, /tsugi\.db\.latency is corrupt/);
      await assertHedged(run, false, overdueMs);
      await warmUp(run, run.east);
      await assertHedged(run, true);
    });
  }

  for (const [stream, timeoutKey] of [
    [false, "reply_timeout"],
    [true, "first_output_timeout"],
  ]) {
    gatewayTest(
      `leaves ${timeoutKey} as a ceiling`,
      { stream, models: withFallback({ [timeoutKey]: "300ms" }) },
      async (run) => {
        run.main.setScript(neverRespond);
        assertAnswered(await assertDelivered(run), { attempts: 2, repairs: ["switch"] });
      },
    );
  }
});
