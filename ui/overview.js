import { drawCharts, countFailed } from "./charts.js";
import { createBadge, getElement, createElement, createTrack } from "./dom.js";
import { formatCount, formatDollars, formatDuration, formatPercent, formatName } from "./format.js";

/** @import { HealthSnapshot, ModelTotals, Overview } from "./api.js" */

const SPEND_WARNING_RATIO = 0.8;
const EMPTY_MODEL_TOTALS = { calls: 0, failures: 0, stood_in: 0, moved_away: 0, latency_ms: 0, cost_usd: 0 };

/** @type {(title: string, colourClass: string, value: string, ...notes: (string | Node)[]) => HTMLElement} */
const createTile = (title, colourClass, value, ...notes) =>
  createElement(
    "div",
    "card",
    createElement("h2", "", title),
    createElement("div", `figure ${colourClass}`, value),
    ...notes.map((note) => (typeof note === "string" ? createElement("p", "muted", note) : note)),
  );

/** @param {Overview} overview */
function createSpendTile({ spend, today }) {
  if (!spend) return createTile("Spend today", "bad", "Unknown", "The store cannot be read.");
  const { spent_usd: spent, limit_usd: limit, stopped } = spend;
  const usedRatio = limit === null ? 0 : limit > 0 ? spent / limit : 1;
  const colourClass = stopped || usedRatio >= SPEND_WARNING_RATIO ? "bad" : "";
  const repairs = `${formatPercent(today.repair_cost_usd, today.cost_usd)} on repairs`;
  const notes =
    limit === null
      ? ["No limit", repairs]
      : [
          createTrack({ colourClass: colourClass || "good", from: 0, length: usedRatio }),
          `of ${formatDollars(limit)}`,
          repairs,
        ];
  if (today.unpriced_calls > 0) notes.push(`Calls with no price: ${formatCount(today.unpriced_calls)}`);
  if (stopped) notes.push(createBadge("bad", "stopped by the operator"));
  return createTile("Spend today", colourClass, formatDollars(spent), ...notes);
}

/** @param {Overview} overview */
function createTiles(overview) {
  const { total } = overview;
  const { answered = 0, cut_short = 0, blocked = 0, client_left = 0 } = total.endings;
  const requests = answered + cut_short + client_left + countFailed(total);
  /** @type {(title: string, colourClass: string, part: number, ...notes: string[]) => HTMLElement} */
  const createRatioTile = (title, colourClass, part, ...notes) =>
    createTile(
      title,
      part > 0 ? colourClass : "",
      formatCount(part),
      `${formatPercent(part, requests)} of requests`,
      ...notes,
    );
  const tiles = [
    createTile(
      "Requests",
      "",
      formatCount(requests),
      `${formatCount(answered)} answered whole`,
      ...(cut_short > 0 ? [`${formatCount(cut_short)} cut short`] : []),
    ),
    createRatioTile("Rescued", "gold", total.rescued),
    createRatioTile(
      "Lost",
      "bad",
      countFailed(total),
      ...(blocked > 0 ? [`${formatCount(blocked)} blocked by the spend stop`] : []),
    ),
    createRatioTile("On fallbacks", "blue", total.on_fallback),
    createSpendTile(overview),
  ];
  if (overview.has_opening || total.slots_used > 0) {
    tiles.push(
      createTile(
        "Opening slots used",
        "",
        formatCount(total.slots_used),
        `${formatCount(total.forced_ok)} pinned calls succeeded`,
      ),
    );
  }
  return tiles;
}

/**
 * Shows the most severe state among a model's circuit breakers, of which there is one per API key.
 * @param {HealthSnapshot[]} lanes
 */
function createHealthBadge(lanes) {
  /** @type {[string, (snapshot: HealthSnapshot) => string | false | undefined][]} */
  const conditions = [
    ["bad", (snapshot) => snapshot.breaker === "open" && "breaker open"],
    ["bad", (snapshot) => snapshot.refusal && `refused: ${formatName(snapshot.refusal)}`],
    ["gold", (snapshot) => snapshot.breaker === "probing" && "breaker probing"],
  ];
  for (const [colourClass, describe] of conditions) {
    const labels = lanes.map(describe).filter(Boolean);
    if (labels.length > 0)
      return createBadge(
        colourClass,
        `${labels[0]}${lanes.length > 1 ? ` (${labels.length} of ${lanes.length})` : ""}`,
      );
  }
  return createBadge("good", "breaker closed");
}

/** @type {(model: ModelTotals, lanes: HealthSnapshot[]) => HTMLElement} */
function createModelRow(model, lanes) {
  const cells = [
    createElement("strong", "", model.name),
    createHealthBadge(lanes.filter((snapshot) => snapshot.model === model.name)),
    formatCount(model.calls),
    model.calls > 0 ? formatPercent(model.failures, model.calls) : "–",
    model.calls > 0 ? formatDuration(model.latency_ms / model.calls) : "–",
    formatCount(model.moved_away),
    formatCount(model.stood_in),
    model.cost_usd > 0 ? formatDollars(model.cost_usd) : "–",
  ];
  return createElement("tr", "", ...cells.map((cell) => createElement("td", "", cell)));
}

/** @param {Overview} overview */
function createModelRows({ models, lanes }) {
  const byName = new Map(models.map((model) => [model.name, model]));
  for (const { model: name, breaker, refusal } of lanes) {
    if (!byName.has(name) && (breaker !== "closed" || refusal))
      byName.set(name, { name, ...EMPTY_MODEL_TOTALS });
  }
  if (byName.size === 0)
    return [createElement("tr", "", createElement("td", "muted", "No calls in this span."))];
  return [...byName.values()].map((model) => createModelRow(model, lanes));
}

/** @param {Overview} overview */
export function renderOverview(overview) {
  getElement("tiles").replaceChildren(...createTiles(overview));
  getElement("models").replaceChildren(...createModelRows(overview));
  drawCharts(overview);
}
