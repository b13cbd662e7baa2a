// Helpers for tests of hedging, pools and outlier detection.
import assert from "node:assert/strict";

import { postRequest } from "./billing.js";
import { runConcurrently } from "./environment.js";
import { waitUntil } from "./process.js";
import { replyWithAnswer, rewriteStream, withDelay } from "./replies.js";

export const HEAD = "The kiln is lit at dawn, and by noon its glaze has begun to run down the sides of";
export const TAIL = " every bowl. The potter seals the door with clay.";

const MIN_DELAY_MS = 100;

/** Returns `[recovery]` settings under which no call is overdue until `enableHedging` runs. */
export const withHedging = (hedging, recovery) => ({
  recovery: { ...recovery, hedging: { min_delay: "599s", ...hedging } },
});

/** Returns the settings of a pool that prefers the deployment `east` to `west`. */
export const createPriorityPool = ({ east, west, ...model } = {}) => ({
  ...model,
  deployments: { east: { ...east }, west: { priority: 2, ...west } },
});

export const getCallCounts = (...providers) => providers.map(({ calls }) => calls.length);

export const clearCalls = (...providers) => providers.forEach(({ calls }) => calls.splice(0));

export const waitForCalls = (provider, count = 1) =>
  waitUntil(`${count} calls`, () => provider.calls.length >= count, 40_000);

export const waitForClose = (...calls) =>
  waitUntil("the cancelled calls to close", () => calls.every(({ socket }) => socket.destroyed));

/** Returns a step that runs `step` once the promise returned by `wait` resolves. */
export const runAfter = (wait, step) => async (exchange) => {
  await wait();
  return step(exchange);
};

/** Returns a step that streams `HEAD`, awaits `wait`, and then streams `tail`. By default it hangs. */
export const stallAfterHead =
  (wait = () => new Promise(() => {}), tail = TAIL) =>
  (exchange) => {
    let remainder;
    const splitStream = (bodyText) => {
      const splitIndex = bodyText.indexOf("\n\n", bodyText.indexOf(' of"')) + 2;
      remainder = bodyText.slice(splitIndex);
      return bodyText.slice(0, splitIndex);
    };
    const resume = runAfter(wait, ({ response }) => response.end(remainder));
    return rewriteStream(splitStream, resume)({ text: HEAD + tail })(exchange);
  };

/** Returns a step that continues the text in its request to `HEAD + TAIL`, by prefill or by prompt. */
export const continueText = (exchange) => {
  const history = exchange.dialect.getHistory(exchange.call.body);
  const getText = ({ content }) => content[0].text ?? content;
  const partial = history.find(({ role }) => role === "assistant");
  const quoted = /<last_words>(.*)<\/last_words>/s.exec(getText(history.at(-1)))?.[1] ?? "";
  exchange.call.continuation = partial && { text: getText(partial), isPrefill: partial === history.at(-1) };
  const text = quoted + (HEAD + TAIL).slice(partial ? getText(partial).length : 0);
  return replyWithAnswer({ text, serial: 2 })(exchange);
};

/** Lowers `min_delay` with a reload. */
export async function enableHedging(gateway) {
  gateway.editConfig("599s", `${MIN_DELAY_MS}ms`);
  await gateway.sendSignal("SIGHUP", /reloaded/);
}

/**
 * Gives `provider` a latency history for `request`, clears its calls, and enables hedging. Each call runs
 * `step` after `latencyMs`. Returns a silence, in milliseconds, after which a call is certainly overdue.
 */
export async function warmUp(
  { gateway, client, stream },
  provider,
  { latencyMs = 0, step = replyWithAnswer({ outputTokens: 0 }), ...request } = {},
) {
  const batchSize = latencyMs > 0 ? 24 : 3;
  let maxDurationMs = 0;
  provider.setScript(withDelay(latencyMs, step));
  while (provider.calls.length < 21) {
    const startedAt = performance.now();
    await runConcurrently(batchSize, async () => {
      const reply = await postRequest(client, { ...request, extra: { stream, ...request.extra } });
      assert.equal(reply.status, 200, reply.text);
    });
    maxDurationMs = Math.max(maxDurationMs, performance.now() - startedAt);
  }
  clearCalls(provider);
  provider.setScript(replyWithAnswer());
  await enableHedging(gateway);
  return 4 * maxDurationMs + 6 * MIN_DELAY_MS;
}

/** Sends `count` requests that hang at `provider`, and disconnects after `silenceMs`. */
export async function abandonCalls(client, provider, count, silenceMs, request) {
  const controller = new AbortController();
  clearCalls(provider);
  provider.setScript(
    runAfter(
      () => waitForCalls(provider, count),
      withDelay(silenceMs, () => controller.abort()),
    ),
  );
  await runConcurrently(count, () => client.sendFailingRequest({ ...request, signal: controller.signal }));
  await waitForClose(...provider.calls);
}
