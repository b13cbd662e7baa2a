/* global Chart */
import { getElement } from "./dom.js";
import { formatTime, formatName } from "./format.js";

/** @import { Overview, ActivityTotals } from "./api.js" */
/** @typedef {{label: string, colour: string, value: (bar: ActivityTotals) => number}} Series */

const CLASS_COLOURS = {
  overloaded: "#e08a3c",
  server_error: "#cf5550",
  rate_limited: "#5b8fd0",
  timeout: "#8a6fc4",
  quota_exhausted: "#a0673f",
  auth: "#d06aa5",
  model_unavailable: "#8f3f5c",
  context_too_long: "#3fa69a",
  output_budget_too_large: "#6cc0dc",
  output_truncated: "#93b34f",
  stream_broken: "#b394dd",
  invalid_request: "#8c959e",
  content_blocked: "#5d6b8a",
};

/** @param {string} name */
const getThemeColour = (name) => getComputedStyle(document.body).getPropertyValue(`--${name}`).trim();

/** @param {ActivityTotals} totals */
export const countFailed = ({ endings }) => (endings.failed ?? 0) + (endings.blocked ?? 0);

/** @param {HTMLElement} canvas */
function createChart(canvas) {
  return new Chart(canvas, {
    type: "bar",
    data: { labels: [], datasets: [] },
    options: {
      animation: false,
      maintainAspectRatio: false,
      interaction: { mode: "index", intersect: false },
      datasets: { bar: { categoryPercentage: 0.9, barPercentage: 0.9 } },
      plugins: { legend: { position: "bottom", labels: { boxWidth: 9, boxHeight: 9 } } },
      scales: {
        x: {
          stacked: true,
          grid: { display: false },
          ticks: { maxRotation: 0, autoSkipPadding: 32 },
        },
        y: { stacked: true, beginAtZero: true, ticks: { precision: 0, maxTicksLimit: 5 } },
      },
    },
  });
}

/**
 * @param {string} id
 * @param {Overview} overview
 * @param {Series[]} series
 */
function drawChart(id, { bars, total, start, bar_ms }, series) {
  const canvas = getElement(id);
  const chart = Chart.getChart(canvas) ?? createChart(canvas);
  const visibleSeries = series.filter(({ value }) => value(total) > 0);
  /** @type {{label: string}[]} */
  const previousDatasets = chart.data.datasets;
  chart.data.labels = bars.map((_, index) =>
    formatTime(start + index * bar_ms, bar_ms < 60_000 ? { second: "2-digit" } : {}),
  );
  // Chart.js tracks hidden series by object identity, so dataset objects are reused.
  chart.data.datasets = visibleSeries.map(({ label, colour, value }) =>
    Object.assign(previousDatasets.find((old) => old.label === label) ?? { label }, {
      backgroundColor: colour,
      data: bars.map(value),
    }),
  );
  const { scales, plugins } = chart.options;
  scales.x.ticks.color = scales.y.ticks.color = plugins.legend.labels.color = getThemeColour("muted");
  scales.y.grid.color = getThemeColour("line");
  scales.y.display = visibleSeries.length > 0;
  chart.update();
  /** @type {HTMLElement} */ (canvas.nextElementSibling).hidden = visibleSeries.length > 0;
}

/** @param {Overview} overview */
export function drawCharts(overview) {
  Chart.defaults.font.family = getComputedStyle(document.body).fontFamily;
  drawChart("outcomes", overview, [
    {
      label: "first try",
      colour: getThemeColour("quiet-fill"),
      value: (bar) => (bar.endings.answered ?? 0) - bar.rescued,
    },
    { label: "rescued", colour: getThemeColour("gold-fill"), value: (bar) => bar.rescued },
    { label: "cut short", colour: getThemeColour("blue"), value: (bar) => bar.endings.cut_short ?? 0 },
    { label: "lost", colour: getThemeColour("bad"), value: countFailed },
    { label: "client left", colour: getThemeColour("muted"), value: (bar) => bar.endings.client_left ?? 0 },
  ]);
  drawChart(
    "failures",
    overview,
    Object.entries(CLASS_COLOURS).map(([name, colour]) => ({
      label: formatName(name),
      colour,
      value: (bar) => bar.classes[name] ?? 0,
    })),
  );
}
