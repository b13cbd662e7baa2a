import assert from "node:assert/strict";
import { it } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";

import { assertAnswered, assertProviderError, Client, getRepairs } from "./support/client.js";
import {
  assertReadOnce,
  enforceContextWindow,
  findMarkers,
  replyWithError,
  replyWithSummaries,
  SIGNATURE_MISMATCH_MESSAGE,
} from "./support/context_window.js";
import { chat, messages, responses } from "./support/dialects/index.js";
import { gatewayTest, runConcurrently } from "./support/environment.js";
import { Gateway, operatorKeySettings } from "./support/gateway.js";
import { createAgentHistory, createConversation, SYSTEM, TASK, TOOLS } from "./support/histories.js";
import { Redis } from "./support/redis.js";
import { ANSWER, replyWithAnswer, replyWithFailure, withDelay } from "./support/replies.js";
import { defineSuite, NON_STREAMING } from "./support/suite.js";
import { Upstream } from "./support/upstream.js";

const CONTEXT_WINDOW = 6000;
const models = { main: { summarizer: "summarizer" }, summarizer: {} };
const nonStreaming = { models, modes: NON_STREAMING };
const longRequest = { history: createConversation(20), maxTokens: 100 };
const createFiller = (count) => "ash clay kiln slip ".repeat(count / 4);
const withOtherKey = (dialect) => ({ headers: dialect.getKeyHeaders("fake-other-key-77aa") });

/**
 * Sends a request to a model with a small context window.
 * Returns the reply, the last call, and `callCounts`: the new [attempts, summary calls].
 */
async function runTurn({ client, main, summarizer }, request = longRequest) {
  const [attempts, summaries] = [main.calls.length, summarizer.calls.length];
  if (attempts === 0) main.setScript(enforceContextWindow(CONTEXT_WINDOW));
  summarizer.setScript((summarizer.step ??= replyWithSummaries()));
  const reply = await client.sendRequest({ maxTokens: 100, ...request });
  assert.equal(reply.text, ANSWER);
  const callCounts = [main.calls.length - attempts, summarizer.calls.length - summaries];
  return { reply, callCounts, sent: main.calls.at(-1) };
}

defineSuite("what a compacted request keeps", {}, (test) => {
  test("the task and the latest user text, inside a tool loop", nonStreaming, async (run) => {
    const latest = 'Only "tenmoku" now, 天目だけ.\nSkip the rest.';
    const history = createAgentHistory(30).toSpliced(9, 0, { role: "user", text: latest });
    const { sent } = await runTurn(run, { system: SYSTEM, tools: TOOLS, history });
    const [summary, kept] = run.dialect.getHistory(sent.body);
    assert.deepEqual([summary.role, kept.content], ["user", latest]);
    assert.ok(JSON.stringify(summary).includes(TASK));
    assert.doesNotMatch(JSON.stringify(run.dialect.getSystemPrompt(sent.body)), /digest/);
  });

  const providerCompactions = {
    messages: { role: "assistant", content: [{ type: "compaction", content: "Earlier work." }] },
    responses: { type: "compaction", id: "cmp_1", encrypted_content: "c2VhbGVk" },
  };
  test("the provider's own compaction", { ...nonStreaming, dialects: [messages, responses] }, async (run) => {
    const { historyKey, name } = run.dialect;
    const history = [providerCompactions[name], ...run.client.buildRequest(longRequest)[historyKey]];
    const { sent, callCounts } = await runTurn(run, { extra: { [historyKey]: history } });
    assert.deepEqual([sent.body[historyKey][0], callCounts], [providerCompactions[name], [2, 1]]);
  });

  test("fewer messages, when the last six are too large", nonStreaming, async (run) => {
    const history = createConversation(5, 1600);
    const { sent, callCounts } = await runTurn(run, { history });
    assert.deepEqual(
      [findMarkers(sent.raw), callCounts],
      [
        ["digest-1.", "note-9.", "note-10."],
        [2, 1],
      ],
    );
    assertReadOnce(history, run.summarizer, sent);
  });

  test("both ends of an oversized tool result, with a marker", nonStreaming, async (run) => {
    const history = createAgentHistory(1, 12_000);
    history.at(-1).text += " The end.";
    const first = await runTurn(run, { tools: TOOLS, history });
    assert.match(String(first.sent.raw), /shelf-0\..*\[tsugi clipped \d+ bytes.*The end\./);
    const second = await runTurn(run, { tools: TOOLS, history });
    assert.deepEqual(
      [first.callCounts, second.callCounts, second.sent.body],
      [[2, 0], [1, 0], first.sent.body],
    );
  });

  test("the newest image, after a 413", nonStreaming, async ({ client, main, summarizer }) => {
    const images = ["AAAA", "BBBB", "CCCC"].map((letters) => letters.repeat(5000));
    const history = createConversation(2, 8);
    images.forEach((image, index) => (history[2 * index].image = image));
    main.setScript(
      replyWithError("Request exceeds the maximum allowed number of bytes.", 413),
      replyWithAnswer(),
    );
    assert.deepEqual(getRepairs(await client.sendRequest({ history })), ["compact"]);
    const sent = String(main.calls[1].raw);
    assert.deepEqual(
      images.map((image) => sent.includes(image)),
      [false, false, true],
    );
    assert.deepEqual([sent.match(/removed an image/g).length, findMarkers(sent).length], [2, 4]);
    assert.equal(summarizer.calls.length, 0);
  });

  test("its sizes in a header, and the provider's usage", { models }, async (run) => {
    const extra = run.stream && run.dialect === chat ? { stream_options: { include_usage: true } } : {};
    for (const { reply, sent } of [
      await runTurn(run, { ...longRequest, extra }),
      await runTurn(run, { ...longRequest, extra }),
    ]) {
      const [, before, after] = /^before=(\d+); after=(\d+)$/.exec(reply.headers.get("x-tsugi-compacted"));
      assert.equal(Number(before), Math.ceil(run.main.calls[0].raw.length / 4));
      assert.ok(Math.abs(after / (sent.raw.length / 4) - 1) < 0.1, `after=${after}`);
      assert.equal(reply.usage.inputTokens, 100);
    }
    assert.equal((await run.client.sendRequest()).headers.get("x-tsugi-compacted"), null);
  });
});

defineSuite("a rejected signature", {}, (test) => {
  const options = { dialects: [messages] };
  const reasoningBlock = { type: "thinking", thinking: "Hm.", signature: "c3RhbGU=" };
  const history = [
    { role: "user", content: TASK },
    { role: "assistant", content: [reasoningBlock, { type: "text", text: "Which shelf?" }] },
    { role: "user", content: "The first." },
  ];
  const request = { extra: { thinking: { type: "adaptive" }, messages: history } };

  test("is stripped, then and on the next turn", options, async ({ client, main }) => {
    main.setScript((exchange) =>
      (exchange.call.raw.includes(reasoningBlock.signature)
        ? replyWithError(SIGNATURE_MISMATCH_MESSAGE)
        : replyWithAnswer())(exchange),
    );
    assertAnswered(await client.sendRequest(request), { attempts: 2, repairs: ["strip_thinking"] });
    assert.deepEqual(main.calls[1].body.messages[1].content, history[1].content.slice(1));
    await client.sendRequest(request);
    assert.equal(main.calls.length, 3);
  });

  test("is retried only once", options, async ({ client, main }) => {
    main.setScript(replyWithError(SIGNATURE_MISMATCH_MESSAGE));
    const { status, body } = await client.sendFailingRequest(request);
    assert.deepEqual([status, body.error.message, main.calls.length], [400, SIGNATURE_MISMATCH_MESSAGE, 2]);
  });
});

defineSuite("a stored summary", {}, (test) => {
  test("is not used for another credential", nonStreaming, async (run) => {
    await runTurn(run);
    const { sent, callCounts } = await runTurn(run, { ...longRequest, ...withOtherKey(run.dialect) });
    assert.deepEqual([findMarkers(sent.raw)[0], callCounts], ["digest-2.", [2, 1]]);
  });

  test("is not used for an edited history", nonStreaming, async (run) => {
    await runTurn(run);
    for (const [count, index] of [0, 17, 34].entries()) {
      const history = createConversation(20);
      history[index].text += "!";
      assert.equal(findMarkers((await runTurn(run, { history })).sent.raw)[0], `digest-${count + 2}.`);
      assert.ok(!run.summarizer.calls.at(-1).raw.includes("digest-"));
    }
    assert.deepEqual((await runTurn(run)).callCounts, [1, 0]);
  });

  test("is written once for concurrent requests", nonStreaming, async (run) => {
    run.summarizer.step = withDelay(300, replyWithSummaries());
    await runConcurrently(8, () => runTurn(run));
    assert.equal(run.summarizer.calls.length, 1);
  });

  test("does not affect another caller's context window", nonStreaming, async (run) => {
    await runTurn(run);
    run.main.setScript(replyWithAnswer());
    const { reply, sent } = await runTurn(run, {
      ...longRequest,
      maxTokens: 4000,
      ...withOtherKey(run.dialect),
    });
    assertAnswered(reply);
    assert.deepEqual([findMarkers(sent.raw).length, run.dialect.getMaxTokens(sent.body)], [40, 4000]);
  });
});

gatewayTest("a summary outlives a restart", { models }, async (run) => {
  const first = await runTurn(run);
  await run.gateway.kill();
  await run.gateway.launch();
  const { sent, callCounts } = await runTurn(run);
  assert.deepEqual([sent.body, callCounts], [first.sent.body, [1, 0]]);
});

gatewayTest("a summary expires", { models, recovery: { summary_life: "1s" } }, async (run) => {
  await runTurn(run);
  await sleep(2100);
  assert.equal(findMarkers((await runTurn(run)).sent.raw)[0], "digest-2.");
});

it("two nodes on Redis share a summary and the call that writes it", { timeout: 60_000 }, async (t) => {
  const [upstream, redis] = await Promise.all([Upstream.start(), Redis.start()]);
  t.after(() => Promise.all([upstream.stop(), redis.kill()]));
  const [main, summarizer] = [upstream.createProvider(chat), upstream.createProvider(chat)];
  const createProviderSettings = ({ baseUrl }) => ({
    dialect: chat.name,
    base_url: baseUrl,
    ...operatorKeySettings,
  });
  const gateways = await runConcurrently(2, () =>
    Gateway.start({
      store: { url: redis.url },
      providers: { main: createProviderSettings(main), summarizer: createProviderSettings(summarizer) },
      models: { main: { provider: "main", ...models.main }, summarizer: { provider: "summarizer" } },
    }),
  );
  t.after(() => Promise.all(gateways.map((gateway) => gateway.kill())));
  const nodes = gateways.map(({ url }) => ({
    main,
    summarizer,
    client: new Client({ url, dialect: chat, model: "main" }),
  }));

  summarizer.step = withDelay(300, replyWithSummaries());
  await runTurn(nodes[0]);
  assert.deepEqual((await runTurn(nodes[1])).callCounts, [1, 0]);
  await runConcurrently(6, (index) => runTurn(nodes[index % 2], { history: createConversation(40) }));
  assert.equal(summarizer.calls.length, 2);
  await Promise.all(gateways.map((gateway) => gateway.stop()));
});

defineSuite("the summarizer", {}, (test) => {
  for (const [windowSource, summarizer] of Object.entries({ stated: { window: 3000 }, unknown: {} })) {
    const options = { models: { ...models, summarizer }, modes: NON_STREAMING };
    test(`reads all chunks in parallel when its context window is ${windowSource}`, options, async (run) => {
      const summaryStep = withDelay(200, replyWithSummaries());
      let maxConcurrentCalls = 0;
      run.summarizer.step = enforceContextWindow(3000, (exchange) => {
        maxConcurrentCalls = Math.max(
          maxConcurrentCalls,
          run.summarizer.calls.filter(({ closed, overflowed }) => !closed && !overflowed).length,
        );
        return summaryStep(exchange);
      });
      const { reply, sent } = await runTurn(run);
      assertReadOnce(longRequest.history, run.summarizer, sent);
      const { calls } = run.summarizer;
      assert.equal(calls.filter(({ overflowed }) => overflowed).length, summarizer.window ? 0 : 1);
      assert.equal(
        (await run.gateway.waitForAttempts(reply)).filter(({ kind }) => kind === "summary").length,
        calls.length,
      );
      assert.ok(maxConcurrentCalls > 1, "the chunks were summarized sequentially");
    });
  }

  test("is retried like any call", nonStreaming, async (run) => {
    const summaryStep = replyWithSummaries();
    run.summarizer.step = (exchange) =>
      (run.summarizer.calls.length > 1 ? summaryStep : replyWithFailure("server_error"))(exchange);
    assert.deepEqual((await runTurn(run)).callCounts, [2, 2]);
  });

  const invalidSummaries = {
    empty: { text: " " },
    truncated: { text: "Shelves", stop: "cut" },
    longer: { text: createFiller(12_000) },
  };
  for (const [defect, fields] of Object.entries(invalidSummaries)) {
    test(`has failed if its summary is ${defect}`, nonStreaming, async (run) => {
      run.main.setScript(enforceContextWindow(CONTEXT_WINDOW));
      run.summarizer.setScript(replyWithAnswer(fields));
      const error = await run.client.sendFailingRequest(longRequest);
      const input = Math.ceil(run.main.calls[0].raw.length / 4);
      assertProviderError(
        error,
        run.dialect.buildError("context_too_long", { window: CONTEXT_WINDOW, input }),
      );
      assert.equal(run.main.calls.length, 1);
      assert.equal(findMarkers((await runTurn(run)).sent.raw)[0], "digest-1.");
    });
  }

  const uncompactable = {
    "the latest user text": {
      history: [...createConversation(20).slice(0, -1), { role: "user", text: createFiller(8000) }],
    },
    "the system text": { ...longRequest, system: createFiller(8000) },
  };
  for (const [description, request] of Object.entries(uncompactable)) {
    test(
      `is not called when ${description} cannot fit`,
      nonStreaming,
      async ({ client, main, summarizer }) => {
        main.setScript(enforceContextWindow(CONTEXT_WINDOW));
        const { status, body } = await client.sendFailingRequest(request);
        assert.match(body.error.message, /prompt is too long|maximum context length/);
        assert.deepEqual([status, main.calls.length, summarizer.calls.length], [400, 1, 0]);
      },
    );
  }
});

const settings = {
  recovery: { prefer_larger_window: true, keep_messages: 2, max_summary_calls: 3 },
};
defineSuite("compaction settings", settings, (test) => {
  const withLarge = { ...models, main: { ...models.main, fallbacks: ["large"] }, large: { window: 200_000 } };
  test(
    "prefer_larger_window switches models with the full history",
    { ...nonStreaming, models: withLarge },
    async (run) => {
      const { reply, callCounts } = await runTurn(run);
      assert.deepEqual(
        [getRepairs(reply), callCounts, findMarkers(run.large.calls[0].raw).length],
        [["switch"], [1, 0], 40],
      );
    },
  );

  test("with no larger context window, keep_messages are kept", nonStreaming, async (run) => {
    assert.deepEqual(findMarkers((await runTurn(run)).sent.raw), ["digest-1.", "note-39.", "note-40."]);
  });

  const tiny = { ...nonStreaming, models: { ...models, summarizer: { window: 2000 } } };
  test("max_summary_calls is checked before the first call", tiny, async ({ client, main, summarizer }) => {
    main.setScript(enforceContextWindow(CONTEXT_WINDOW));
    assert.deepEqual(
      [(await client.sendFailingRequest(longRequest)).status, summarizer.calls.length],
      [400, 0],
    );
  });
});
