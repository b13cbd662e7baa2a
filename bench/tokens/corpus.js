// Samples of each kind of text, in two sets with no common file: a training set and a test set.
import { createHash } from "node:crypto";
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { gunzipSync } from "node:zlib";

const samplesPerSet = 24;
const sampleLength = 2000;

/** @type {(directory: string, name: RegExp) => Buffer[]} */
function readMatchingFiles(directory, name) {
  const paths = readdirSync(directory, { recursive: true }).filter((path) => name.test(path));
  return paths.sort().map((path) => readFileSync(join(directory, path)));
}

/** Returns evenly spaced, non-overlapping samples. @type {(text: string) => string[]} */
function extractSamples(text) {
  const characters = Array.from(text);
  const count = Math.min(samplesPerSet, Math.floor(characters.length / sampleLength));
  if (count === 0) throw new Error(`source text is missing or shorter than ${sampleLength} characters`);
  const step = Math.floor(characters.length / count);
  return Array.from({ length: count }, (_, i) =>
    characters.slice(i * step, i * step + sampleLength).join(""),
  );
}

/**
 * Returns a manual's paragraphs, unwrapped, without tables.
 * @type {(directory: string, lineSeparator: string) => string}
 */
function readManualText(directory, lineSeparator) {
  const text = readMatchingFiles(join(directory, "usr/share"), /\.txt\.gz$/).map((file) =>
    gunzipSync(file),
  )[0];
  const paragraphs = String(text).split(/\n\s*\n/);
  const textParagraphs = paragraphs.filter((paragraph) => !/[|│]|---|━/.test(paragraph));
  return textParagraphs.map((paragraph) => paragraph.trim().replace(/\s*\n\s*/g, lineSeparator)).join("\n\n");
}

/** Returns the translations in a gettext catalogue. @type {(file: Buffer) => string} */
function parseTranslations(file) {
  const entries = Array.from({ length: file.readUInt32LE(8) }, (_, i) => {
    const entry = file.readUInt32LE(16) + 8 * i;
    const start = file.readUInt32LE(entry + 4);
    return file.toString("utf8", start, start + file.readUInt32LE(entry));
  });
  return entries.slice(1).join("\n").replaceAll("\0", "\n");
}

/** @type {(makeLine: (random: Buffer) => string) => string[]} */
function generateTexts(makeLine) {
  const random = (seed) => createHash("sha512").update(seed).digest();
  return ["fit", "measure"].map((set) =>
    Array.from({ length: 2000 }, (_, i) => makeLine(random(set + i))).join("\n"),
  );
}

/**
 * @param {string} packagesDirectory Contains one directory per extracted Debian package.
 * @returns {{kind: string, fit: string[], measure: string[]}[]}
 */
export function loadCorpus(packagesDirectory) {
  const readManuals = (names, lineSeparator) =>
    names.map((name) => readManualText(join(packagesDirectory, name), lineSeparator));
  const readCatalogues = (language) =>
    ["libglib2.0-data", "libgtk-3-common"].map((name) =>
      readMatchingFiles(join(packagesDirectory, name, "usr/share/locale", language), /\.mo$/)
        .map(parseTranslations)
        .join("\n"),
    );
  const readSources = (directories, name) =>
    directories.map((directory) => readMatchingFiles(directory, name).join("\n"));
  const readJsonFiles = (indent) =>
    [/^[a-h].*\.json$/, /^[^a-h].*\/package\.json$/].map((name) =>
      readMatchingFiles("node_modules", new RegExp(`(?!.*tsconfig)${name.source}`))
        .map((file) => JSON.stringify(JSON.parse(file), null, indent))
        .join("\n"),
    );
  const python = join(packagesDirectory, "python3-docutils");
  const makeNumbers = (random) =>
    [0, 1, 2, 3, 4, 5].map((i) => random.readUInt32LE(4 * i) >>> (random[40 + i] % 28));
  const padColumn = (number) => String(number).padStart(24);
  const texts = {
    English: readManuals(["debian-reference-en", "debian-faq"], " "),
    "JavaScript, TypeScript": readSources(["node_modules/eslint/lib", "node_modules/ai/src"], /\.[jt]s$/),
    Python: readSources([python, join(packagesDirectory, "python3-click")], /\.py$/),
    "C++": readSources(["/usr/include/gtest", "/usr/include/CLI"], /\.h(pp)?$/),
    "JSON, compact": readJsonFiles(0),
    "JSON, indented": readJsonFiles(2),
    Japanese: readManuals(["debian-reference-ja", "debian-faq-ja"], ""),
    Chinese: readManuals(["debian-reference-zh-cn", "debian-faq-zh-cn"], ""),
    Korean: readCatalogues("ko"),
    German: readManuals(["debian-reference-de", "debian-faq-de"], " "),
    Vietnamese: readCatalogues("vi"),
    Russian: readCatalogues("ru"),
    Greek: readCatalogues("el"),
    Arabic: readCatalogues("ar"),
    Hindi: readCatalogues("hi"),
    Numbers: generateTexts((random) => makeNumbers(random).join(",")),
    "Padded columns": generateTexts((random) => makeNumbers(random).map(padColumn).join("")),
    Base64: generateTexts((random) => random.toString("base64", 0, 57)),
    Hex: generateTexts((random) => random.toString("hex", 0, 32)),
  };
  return Object.entries(texts).map(([kind, [fit, measure]]) => ({
    kind,
    fit: extractSamples(fit),
    measure: extractSamples(measure),
  }));
}
