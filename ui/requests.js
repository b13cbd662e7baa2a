import { createBadge, getElement, createElement, createTrack } from "./dom.js";
import { formatTime, formatDollars, formatDuration, formatName } from "./format.js";

/** @import { Attempt, LoggedRequest } from "./api.js" */

/** @type {Record<string, string | undefined>} */
const ENDING_COLOUR_CLASSES = { answered: "good", cut_short: "blue", failed: "bad", blocked: "bad" };

/** @param {(string | number | false | undefined)[]} parts */
const joinParts = (parts) => parts.filter(Boolean).join(" · ");

/** @param {Attempt} attempt */
function getOutcome(attempt) {
  if (attempt.class) return attempt.class;
  if (!attempt.model_used) return "not sent";
  return attempt.repair === "hedge" ? "cancelled" : "no result";
}

/** @param {Attempt} attempt */
const getEndTime = ({ started, latency_ms = 0, wait_ms = 0 }) => started + latency_ms + wait_ms;

/**
 * Uses the markers of `tsugi ledger`: `~` for an estimate, and `?` for a model with no price.
 * @param {Attempt[]} attempts
 */
function formatCost(attempts) {
  const calls = attempts.filter((attempt) => attempt.model_used);
  const sum = calls.reduce((total, call) => total + (call.cost ?? 0), 0) / 1e9;
  const unpriced = calls.some((call) => call.cost === undefined);
  if (unpriced && sum === 0) return "?";
  return `${calls.some((call) => call.billed_estimated) ? "~" : ""}${formatDollars(sum)}${unpriced ? "+?" : ""}`;
}

/** @type {(attempt: Attempt, start: number, length: number) => HTMLElement} */
function createTimelineStep(attempt, start, length) {
  const { model_used, latency_ms = 0, wait_ms = 0, repair, slot, status } = attempt;
  const colourClass = attempt.class === "ok" ? "good" : attempt.class ? "bad" : "muted";
  const title = attempt.kind === "summary" ? "Summary" : `${attempt.step}.`;
  const details = joinParts([
    attempt.deployment,
    status && `HTTP ${status}`,
    model_used && formatDuration(latency_ms),
    model_used && formatCost([attempt]),
    slot && `opening slot ${slot}`,
  ]);
  const next = joinParts([
    repair && `Repair: ${formatName(repair)}`,
    repair === "hedge" && "ran concurrently with another attempt",
    wait_ms && `waited ${formatDuration(wait_ms)}`,
  ]);
  const from = (attempt.started - start) / length;
  const call = { colourClass, from, length: latency_ms / length };
  const wait = { colourClass: "gold", from: from + call.length, length: wait_ms / length };
  const text = createElement(
    "div",
    "",
    createElement("strong", "", `${title} ${model_used ?? "No call"} `),
    createBadge(colourClass, formatName(getOutcome(attempt))),
    createElement("span", "muted", ` ${details}`),
    createElement("p", "gold", next),
    createElement("p", "muted", attempt.reason ?? ""),
  );
  return createElement("div", "step", text, wait_ms > 0 ? createTrack(wait, call) : createTrack(call));
}

/** @param {Attempt} last */
function createResultBadge({ ending, step }) {
  if (ending === "answered" && step > 1) return createBadge("gold", "rescued");
  return createBadge(ENDING_COLOUR_CLASSES[ending ?? ""] ?? "muted", formatName(ending ?? "under way"));
}

/** @param {LoggedRequest} request */
function createRequestRow({ id, attempts }) {
  const last = attempts.findLast((attempt) => attempt.kind === attempts[0].kind) ?? attempts[0];
  const start = Math.min(...attempts.map((attempt) => attempt.started));
  const length = Math.max(...attempts.map(getEndTime)) - start;
  const failures = new Set(attempts.map(getOutcome).filter((name) => name !== "ok"));
  const summary = createElement(
    "summary",
    "",
    createElement("span", "muted", formatTime(start, { month: "short", day: "numeric", second: "2-digit" })),
    createElement("span", "", createResultBadge(last)),
    createElement("span", "", [...new Set([last.model_asked, last.model_used])].filter(Boolean).join(" → ")),
    createElement("span", "muted", joinParts([last.key, last.session])),
    createElement("span", "", formatName(joinParts([...failures]))),
    createElement("span", "", formatDuration(length)),
    createElement("span", "", formatCost(attempts)),
  );
  const steps = attempts.map((attempt) => createTimelineStep(attempt, start, Math.max(length, 1)));
  const heading = createElement("code", "muted", joinParts([id, last.key, last.session]));
  return createElement("details", "", summary, createElement("div", "timeline", heading, ...steps));
}

/** @param {LoggedRequest[]} requests */
export function renderRequests(requests) {
  getElement("requests").replaceChildren(...requests.map(createRequestRow));
}

/** True while a timeline is open or a row is hovered or focused, which suspends list refreshes. */
export const isListInUse = () => getElement("requests").matches(":hover, :has([open], :focus-visible)");
