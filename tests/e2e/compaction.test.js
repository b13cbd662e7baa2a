import assert from "node:assert/strict";

import { assertAnswered, assertProviderError, getRepairs } from "./support/client.js";
import { createAgentHistory, createConversation, SYSTEM, TASK, TOOLS } from "./support/histories.js";
import { ANSWER, replyWithAnswer, replyWithFailure } from "./support/replies.js";
import { defineSuite, NON_STREAMING } from "./support/suite.js";

const SUMMARY = "Shelves one to twelve hold celadon.";
const tokenCounts = { window: 12_000, input: 13_000 };
const overflow = replyWithFailure("context_too_long", tokenCounts);
const models = { main: { summarizer: "summarizer" }, summarizer: {} };

/** Triggers one context overflow. Returns the reply and the bodies sent before and after compaction. */
async function runCompaction({ client, main, summarizer }, request) {
  main.setScript(overflow, replyWithAnswer());
  summarizer.setScript(replyWithAnswer({ text: SUMMARY }));
  const reply = await client.sendRequest(request);
  assert.deepEqual([reply.text, getRepairs(reply), main.calls.length], [ANSWER, ["compact"], 2]);
  return { reply, before: main.calls[0].body, after: main.calls[1].body };
}

defineSuite("compaction", {}, (test) => {
  test("old messages are summarized, and the rest of the request is unchanged", { models }, async (run) => {
    const { dialect, summarizer } = run;
    const { before, after } = await runCompaction(run, {
      system: SYSTEM,
      tools: TOOLS,
      history: createConversation(20),
    });

    assert.deepEqual({ ...after, [dialect.historyKey]: [] }, { ...before, [dialect.historyKey]: [] });
    assert.deepEqual(dialect.getSystemPrompt(after), dialect.getSystemPrompt(before));
    const [summary, ...kept] = dialect.getHistory(after);
    assert.deepEqual(kept, dialect.getHistory(before).slice(-6));
    assert.equal(summary.role, "user");
    for (const part of [SUMMARY, TASK]) assert.ok(JSON.stringify(summary).includes(part), part);

    const summarizerInput = summarizer.calls.map(({ raw }) => raw).join();
    for (let note = 1; note <= 34; note++)
      assert.ok(summarizerInput.includes(`note-${note}.`), `note ${note} was lost`);
  });

  test("a tool call is never separated from its result", { models }, async (run) => {
    // The sixth message from the end is a tool result.
    const history = [...createAgentHistory(20), { role: "user", text: "Go on." }];
    const { before, after } = await runCompaction(run, { tools: TOOLS, history });
    assert.deepEqual(run.dialect.getHistory(after).slice(1), run.dialect.getHistory(before).slice(-7));
  });

  test("a task of over 2,000 tokens is not quoted", { models }, async (run) => {
    const task = "Sort the shards by colour. ".repeat(600);
    const history = [{ role: "user", text: task }, ...createConversation(12).slice(1)];
    const { after } = await runCompaction(run, { history });
    assert.ok(!JSON.stringify(after).includes(task.trim()));
  });

  test("the ledger shows the summary call, and no wait", { models, modes: NON_STREAMING }, async (run) => {
    const { reply } = await runCompaction(run, { history: createConversation(20) });
    const rows = await run.gateway.waitForAttempts(reply);
    const [first, second] = rows.filter(({ kind }) => kind === "generation");
    assert.deepEqual([first.class, first.repair, first.wait_ms], ["context_too_long", "compact", 0]);
    assert.equal(first.submitted_tokens, tokenCounts.input);
    assert.equal(second.class, "ok");
    const summaries = rows.filter(({ kind }) => kind === "summary");
    assert.deepEqual(
      summaries.map(({ model_used }) => model_used),
      run.summarizer.calls.map(() => run.summarizer.name),
    );
  });

  test("a model writes its own summary by default", async ({ client, main }) => {
    main.setScript(overflow, (exchange) =>
      replyWithAnswer(exchange.call.body.tools ? {} : { text: SUMMARY })(exchange),
    );
    assert.equal((await client.sendRequest({ tools: TOOLS, history: createConversation(20) })).text, ANSWER);
    assert.ok(main.calls.at(-1).raw.includes(SUMMARY));
  });

  test(
    "too few remaining output tokens cause compaction, not a lower limit",
    { models },
    async ({ client, dialect, main }) => {
      main.setScript(
        replyWithFailure("output_budget_too_large", { window: 12_000, input: 11_990, maxTokens: 2000 }),
        replyWithAnswer(),
      );
      assert.deepEqual(getRepairs(await client.sendRequest({ history: createConversation(20) })), [
        "compact",
      ]);
      assert.equal(dialect.getMaxTokens(main.calls[1].body), 2000);
    },
  );

  test("if the summary fails, the overflow is reported", { models }, async (run) => {
    run.main.setScript(overflow, replyWithAnswer());
    run.summarizer.setScript(replyWithFailure("invalid_request"));
    const error = await run.client.sendFailingRequest({ history: createConversation(20) });
    assertProviderError(error, run.dialect.buildError("context_too_long", tokenCounts));
    assert.equal(run.main.calls.length, 1);
  });

  test("every retry is smaller than the previous request", { models }, async ({ client, main }) => {
    main.setScript(overflow);
    assert.equal((await client.sendFailingRequest({ history: createConversation(20) })).status, 400);
    const sizes = main.calls.map(({ raw }) => raw.length);
    assert.ok(sizes.length > 1 && sizes.slice(1).every((size, index) => size < sizes[index]), `${sizes}`);
  });

  const oneHugeMessage = [{ role: "user", text: "ash clay kiln slip ".repeat(2700) }];

  test(
    "a history that cannot be compacted fails",
    { models },
    async ({ client, dialect, main, summarizer }) => {
      main.setScript(overflow, replyWithAnswer());
      const error = await client.sendFailingRequest({ history: oneHugeMessage });
      assertProviderError(error, dialect.buildError("context_too_long", tokenCounts));
      assert.deepEqual([main.calls.length, summarizer.calls.length], [1, 0]);
    },
  );

  const windows = {
    main: { window: 12_000, fallbacks: ["small", "large"] },
    small: { window: 12_000 },
    large: { window: 200_000 },
  };
  test(
    "a history that cannot be compacted switches unchanged to a larger context window",
    { models: windows },
    async (run) => {
      run.main.setScript(overflow);
      assertAnswered(await run.client.sendRequest({ history: oneHugeMessage }), {
        attempts: 2,
        repairs: ["switch"],
      });
      assert.deepEqual(
        run.dialect.getHistory(run.large.calls[0].body),
        run.dialect.getHistory(run.main.calls[0].body),
      );
      assert.equal(run.small.calls.length, 0);
    },
  );
});
