// Prints the estimator's error against real tokenizers, as the table in docs/tokens.md.
import { execFileSync } from "node:child_process";
import { getEncoding } from "js-tiktoken";
import { loadCorpus } from "./corpus.js";

/** @typedef {{estimate: number, count: number}} Sample */

const [packagesDirectory, estimator] = process.argv.slice(2);
const tokenizers = ["o200k_base", "cl100k_base"].map((name) => getEncoding(name));

/** Estimates `texts` as escaped by Python's json module. @type {(texts: string[]) => number[]} */
function estimateTokens(texts) {
  const escape = (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`;
  const lines = texts.map((text) =>
    JSON.stringify(text)
      .slice(1, -1)
      .replace(/[^ -~]/g, escape),
  );
  return String(execFileSync(estimator, { input: lines.join("\n") }))
    .trim()
    .split("\n")
    .map(Number);
}

/**
 * Scales each estimate using only earlier counts, as ModelObservationCache does.
 * @type {(samples: Sample[]) => Sample[]}
 */
function applyCorrection([first, ...rest]) {
  let scale = first.count / first.estimate;
  return rest.map(({ estimate, count }) => {
    const sample = { estimate: estimate * scale, count };
    scale += 0.25 * (count / estimate - scale);
    return sample;
  });
}

/** @type {(samples: Sample[]) => string[]} */
function formatErrorCells(samples) {
  const computeErrors = (subset) => subset.map(({ estimate, count }) => Math.abs(estimate / count - 1));
  const mean = (values) => values.reduce((sum, value) => sum + value) / values.length;
  const correctedErrors = computeErrors(applyCorrection(samples));
  return [mean(computeErrors(samples)), mean(correctedErrors), Math.max(...correctedErrors)].map(
    (x) => `${(100 * x).toFixed(1)}%`,
  );
}

const kinds = loadCorpus(packagesDirectory).map(({ kind, measure }) => {
  const estimated = estimateTokens(measure);
  const countTokens = (tokenizer) =>
    measure.map((text, i) => ({ estimate: estimated[i], count: tokenizer.encode(text, [], []).length }));
  return { kind, series: tokenizers.map(countTokens) };
});
const interleaveSamples = (t) =>
  kinds[0].series[t].flatMap((_, i) => kinds.flatMap(({ series }) => series[t][i] ?? []));
const mixed = { kind: "Another kind each call", series: tokenizers.map((_, t) => interleaveSamples(t)) };

console.log("| Text | Samples | o200k raw | corrected | worst | cl100k raw | corrected | worst |");
console.log(`|---|${"--:|".repeat(7)}`);
for (const { kind, series } of [...kinds, mixed]) {
  console.log(`| ${[kind, series[0].length, ...series.flatMap(formatErrorCells)].join(" | ")} |`);
}
