// A provider with a small context window that validates histories, and a summarizer whose input can be
// verified.
import assert from "node:assert/strict";
import { createHash } from "node:crypto";

import { strictParsers } from "./dialects/strict.js";
import { replyWithAnswer, replyWithFailure, replyWithRawBody } from "./replies.js";
import { checkToolCallPairs } from "./strict_provider.js";

export const SIGNATURE_MISMATCH_MESSAGE =
  "Invalid `signature` in `thinking` block: it is bound to a different conversation";

const omitCacheControl = (key, value) => (key === "cache_control" ? undefined : value);
const estimateTokens = (text) => Math.ceil(text.length / 4);
const computeDigest = (value) => createHash("sha256").update(JSON.stringify(value)).digest("hex").slice(0, 8);

/** Returns the markers in `text`, such as "shelf-7.", that identify messages. */
export const findMarkers = (text) => String(text).match(/(note|shelf|call|said|done|digest)-\d+\./g) ?? [];

/** Returns a step that sends an error with `message` and `status`. */
export const replyWithError =
  (message, status = 400) =>
  (exchange) => {
    const { body } = exchange.dialect.buildError("invalid_request");
    Object.assign(body.error, { message }, body.error.code && { code: null });
    return replyWithRawBody(JSON.stringify(body), { status })(exchange);
  };

/**
 * Returns a step that sends a context overflow if the body exceeds `window` (4 bytes per token), and
 * otherwise runs `step`.
 */
export const enforceContextWindow =
  (window, step = replyWithAnswer()) =>
  (exchange) => {
    const input = estimateTokens(exchange.call.raw);
    exchange.call.overflowed = input > window;
    return (input > window ? replyWithFailure("context_too_long", { window, input }) : step)(exchange);
  };

/** Returns a step that answers with a unique marker, and stores it in the call's `summary`. */
export function replyWithSummaries() {
  let count = 0;
  return (exchange) => replyWithAnswer({ text: (exchange.call.summary = `digest-${++count}.`) })(exchange);
}

/** Asserts that each message and summary is in the call `last`, or was read by exactly one summary call. */
export function assertReadOnce(history, summarizer, last) {
  const answered = summarizer.calls.filter(({ summary }) => summary);
  const readMarkers = answered.flatMap((call) => findMarkers(call.raw));
  // The latest user text is both summarized and kept.
  const keptMarkers = findMarkers(last.raw).filter(
    (marker) => !marker.startsWith("said") || !readMarkers.includes(marker),
  );
  const expectedMarkers = [
    ...findMarkers(JSON.stringify(history)),
    ...answered.map(({ summary }) => summary),
  ];
  assert.deepEqual([...readMarkers, ...keptMarkers].sort(), expectedMarkers.sort());
}

function checkBreakpoints(text) {
  const hasLongTtl = (text.match(/"cache_control":\{[^}]*\}/g) ?? []).map((marker) =>
    marker.includes('"1h"'),
  );
  assert.ok(hasLongTtl.length <= 4, "A maximum of 4 blocks with cache_control may be provided");
  assert.deepEqual(hasLongTtl, hasLongTtl.toSorted().reverse(), "a 1h breakpoint follows a 5m one");
}

/**
 * Anthropic's signature covers the tools and all earlier non-thinking blocks, and references the previous
 * thinking block.
 */
function computeSignature(history, tools) {
  const previous = history.findLast(({ signature }) => signature)?.signature.slice(0, 8) ?? "";
  return computeDigest([tools, history.filter(({ signature }) => !signature)]) + previous;
}

function checkBinding(history, tools) {
  history.forEach(({ signature }, index) => {
    assert.ok(
      !signature || signature.startsWith(computeSignature(history.slice(0, index), tools)),
      SIGNATURE_MISMATCH_MESSAGE,
    );
  });
}

function parseAndCheckHistory({ dialect, call }) {
  const body = JSON.parse(call.raw, omitCacheControl);
  const history = strictParsers[dialect.name](body, call.headers);
  checkToolCallPairs(history);
  assert.equal(history.find(({ role }) => role !== "system").role, "user", "the user must speak first");
  if (dialect.name === "messages") {
    checkBreakpoints(JSON.stringify([call.body.tools, call.body.system, call.body.messages]));
    checkBinding(history, body.tools);
  }
  return history;
}

/**
 * Returns a step that sends a 400 for an invalid request, or else a signed answer from `createFields()`.
 * It sets the call's `history` or `validationError`.
 */
export const validateAndReply = (createFields) => (exchange) => {
  const { dialect, call } = exchange;
  try {
    call.history = parseAndCheckHistory(exchange);
  } catch (validationError) {
    call.validationError = validationError.message;
    return replyWithError(validationError.message)(exchange);
  }
  const usesReasoning =
    dialect.name === "responses" || ["enabled", "adaptive"].includes(call.body.thinking?.type);
  const signature = usesReasoning ? computeSignature(call.history, call.body.tools) : undefined;
  return replyWithAnswer({
    signature,
    thinking: "Hm.",
    inputTokens: estimateTokens(call.raw),
    ...createFields(),
  })(exchange);
};
