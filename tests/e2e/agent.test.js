import assert from "node:assert/strict";

import { historyEntryBuilders } from "./support/agents.js";
import { getRepairs } from "./support/client.js";
import {
  assertReadOnce,
  enforceContextWindow,
  replyWithSummaries,
  validateAndReply,
} from "./support/context_window.js";
import { chat, messages, responses } from "./support/dialects/index.js";
import { SYSTEM, TASK, TOOLS } from "./support/histories.js";
import { defineSuite, NON_STREAMING } from "./support/suite.js";

const CONTEXT_WINDOW = 2000;
const TURNS_PER_PROMPT = 70;
const models = { main: { summarizer: "summarizer" }, summarizer: {} };

/** Returns the reply for `turn`: one tool call, two on every ninth turn, or text at the end of a prompt. */
function createTurnReply(turn) {
  if (turn % TURNS_PER_PROMPT === 0) return { serial: turn, text: `done-${turn}.` };
  const createToolCall = (n) => ({ id: `c${n}`, name: "read_shelf", input: { at: `call-${n}.` } });
  return {
    serial: turn,
    toolCalls: [createToolCall(2 * turn), ...(turn % 9 ? [] : [createToolCall(2 * turn + 1)])],
  };
}

const runTool = ({ at: turnLabel }) => turnLabel.replace("call", "shelf");

/**
 * Adds cache breakpoints as Claude Code does: a 1h one on the system text, and one on each of the last two
 * messages.
 */
function withBreakpoints(history) {
  const addBreakpoint = ({ role, content }) => {
    const blocks = typeof content === "string" ? [{ type: "text", text: content }] : content;
    return { role, content: blocks.with(-1, { ...blocks.at(-1), cache_control: { type: "ephemeral" } }) };
  };
  return {
    system: [{ type: "text", text: SYSTEM, cache_control: { type: "ephemeral", ttl: "1h" } }],
    messages: [...history.slice(0, -2), ...history.slice(-2).map(addBreakpoint)],
  };
}

async function runAgent({ client, dialect, main, summarizer }, turns, thinking) {
  let turn, previousHistory;
  let latestUserText = TASK;
  const replyStep = validateAndReply(() => createTurnReply(turn));
  main.setScript(enforceContextWindow(CONTEXT_WINDOW, replyStep));
  summarizer.setScript(replyWithSummaries());
  const initialRequest = client.buildRequest({
    system: SYSTEM,
    tools: TOOLS,
    history: [{ role: "user", text: TASK }],
  });
  const history = initialRequest[dialect.historyKey];
  const sdk = client.createSdk();
  const endpoint = dialect === chat ? sdk.chat.completions : sdk[dialect.name];

  for (turn = 1; ; turn++) {
    const [attemptsBefore, summariesBefore] = [main.calls.length, summarizer.calls.length];
    const extra = dialect === messages ? { thinking, ...withBreakpoints(history) } : {};
    const { data, response } = await endpoint.create({ ...initialRequest, ...extra }).withResponse();
    const attempts = main.calls.slice(attemptsBefore);
    const sent = attempts.at(-1);
    const turnLabel = `turn ${turn}`;

    assert.equal(
      attempts.find(({ validationError }) => validationError)?.validationError,
      undefined,
      turnLabel,
    );
    for (const text of [SYSTEM, TASK, latestUserText])
      assert.ok(sent.raw.includes(text), `${turnLabel} lost "${text}"`);
    assert.deepEqual(getRepairs(response), summarizer.calls.length ? ["compact"] : [], turnLabel);
    assert.equal(response.headers.has("x-tsugi-compacted"), summarizer.calls.length > 0, turnLabel);
    if (summarizer.calls.length === summariesBefore) {
      assert.equal(attempts.length, 1, `${turnLabel} had a rejected attempt`);
      if (previousHistory)
        assert.deepEqual(sent.history.slice(0, previousHistory.length), previousHistory, turnLabel);
    }
    if (dialect === messages)
      assert.match(JSON.stringify(sent.body.messages.at(-1)), /cache_control/, turnLabel);
    previousHistory = sent.history;

    if (turn === turns) break;
    history.push(...historyEntryBuilders[dialect.name](data, runTool));
    if (turn % TURNS_PER_PROMPT === 0)
      history.push({ role: "user", content: (latestUserText = `said-${turn}.`) });
  }
  assertReadOnce(history, summarizer, main.calls.at(-1));
  const summaries = summarizer.calls.length;
  assert.ok(summaries > turns / 100 && summaries < turns / 5, `${summaries} summaries`);
}

defineSuite("an agent with a small context window", {}, (test) => {
  const createOptions = (...dialects) => ({ models, modes: NON_STREAMING, dialects, timeout: 600_000 });

  test("runs for 1,000 turns", createOptions(chat, messages, responses), (run) =>
    runAgent(run, 1000, { type: "enabled", budget_tokens: 1024 }),
  );

  test("keeps later reasoning blocks under adaptive thinking", createOptions(messages), async (run) => {
    await runAgent(run, 150, { type: "adaptive" });
    const compacted = run.main.calls.filter(({ raw }) => raw.includes("digest-"));
    assert.ok(compacted.some(({ history }) => history?.some(({ signature }) => signature)));
  });
});
