// Prints the cost tables of src/recovery/token_estimate.cpp. The character classes must match that file.
import { getEncoding } from "js-tiktoken";
import { loadCorpus } from "./corpus.js";

const asciiKinds = [/[aeiouy]/, /[a-z]/, /[A-Z]/, /\d/, /[ \t]/, /[\r\n]/, /[^]/];
const scriptLeadBytes = [0xc0, 0xce, 0xd0, 0xd5, 0xe0, 0xe1, 0xe2, 0xe3, 0xe4, 0xea, 0xee, 0xf0];
const width = asciiKinds.length;
const pairCount = (width + 1) * width;
/** The cost of a class with few samples, such as emoji, stays near its prior. */
const priors = [...Array(pairCount).fill(0.3), ...Array(scriptLeadBytes.length - 1).fill(1), 2];
const priorWeight = 0.03;
/** Lower bound per character, so that the estimate always grows with the length. */
const minCost = 0.02;

/** @type {(text: string) => number[]} */
function extractFeatures(text) {
  const counts = priors.map(() => 0);
  let previous = asciiKinds.findIndex((kind) => kind.test(" "));
  for (const character of text) {
    const [lead] = Buffer.from(character);
    const kind = lead < 0x80 ? asciiKinds.findIndex((pattern) => pattern.test(character)) : width;
    counts[
      kind < width ? previous * width + kind : pairCount + scriptLeadBytes.findLastIndex((l) => l <= lead)
    ] += 1;
    previous = kind;
  }
  return counts;
}

/** Least squares on the relative error, by coordinate descent. @type {(rows: number[][]) => number[]} */
function fitCosts(rows) {
  const costs = [...priors];
  const errors = rows.map((row) => row.reduce((sum, x, j) => sum + x * costs[j], -1));
  for (let round = 0; round < 5000; round += 1) {
    costs.forEach((cost, j) => {
      const gradient = rows.reduce(
        (sum, row, i) => sum + row[j] * errors[i],
        priorWeight * (cost - priors[j]),
      );
      const curvature = rows.reduce((sum, row) => sum + row[j] ** 2, priorWeight);
      costs[j] = Math.max(minCost, cost - gradient / curvature);
      rows.forEach((row, i) => (errors[i] += row[j] * (costs[j] - cost)));
    });
  }
  return costs;
}

const tokenizer = getEncoding("o200k_base");
const rows = loadCorpus(process.argv[2])
  .flatMap(({ fit }) => fit)
  .map((text) => {
    const tokens = tokenizer.encode(text, [], []).length;
    return extractFeatures(text).map((count) => count / tokens);
  });
const costs = fitCosts(rows).map((cost) => Math.round(cost * 100));
for (let row = 0; row < pairCount; row += width)
  console.log(`{${costs.slice(row, row + width).join(", ")}},`);
console.log(costs.slice(pairCount).join(", "));
