import assert from "node:assert/strict";
import { copyFileSync, existsSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { dirname, join, resolve } from "node:path";
import { describe, it } from "node:test";
import { fileURLToPath } from "node:url";
import { parse, stringify } from "smol-toml";

import { createCertificate } from "./support/certificates.js";
import { createTempDirectory, getTsugiOutput, startTsugi } from "./support/process.js";

const root = fileURLToPath(new URL("../..", import.meta.url));
const readText = (path) => readFileSync(resolve(root, path), "utf8").replaceAll("\r\n", "\n");
const listFiles = (directory, pattern) =>
  readdirSync(join(root, directory))
    .filter((name) => pattern.test(name))
    .map((name) => join(directory, name));
const pages = [...listFiles(".", /^README.*\.md$/), ...listFiles("docs", /\.md$/)];
const FENCE = /^ *```(.*)\n([^]*?)^ *```$/gm;

const terra = { provider: "openai", id: "gpt-5.6-terra" };
const keyPair = createCertificate("docs");

/** Adds a provider and the referenced models to a TOML fragment that has no providers. */
function completeFragment(text) {
  const settings = parse(text);
  if (settings.providers) return text;
  const models = { terra, ...settings.models };
  for (const name of Object.keys(models).filter((name) => !name.includes("/")))
    models[name] = { ...terra, ...models[name] };
  return stringify({ ...settings, providers: { openai: { callers_key: !settings.keys } }, models });
}

/** Maps every upper-case word in `text` that could be an environment variable to a unique value. */
const createFakeVariables = (text) =>
  Object.fromEntries(
    (text.match(/\b[A-Z][A-Z\d_]+\b/g) ?? []).map((name) => [name, `fake-value-of-${name}`]),
  );
const presetKeys = createFakeVariables(
  readText("data/presets.toml")
    .match(/^api_key_env.*/gm)
    .join(),
);

function writeTempConfig(text) {
  const directory = createTempDirectory();
  for (const [, name] of text.matchAll(/"([\w-]+\.pem)"/g))
    copyFileSync(name.includes("key") ? keyPair.key : keyPair.cert, join(directory, name));
  writeFileSync(join(directory, "block.toml"), text);
  return join(directory, "block.toml");
}

const checkConfig = (text) =>
  getTsugiOutput(["check", "--config", writeTempConfig(text)], {
    env: { ...presetKeys, ...createFakeVariables(text) },
  });

/** Validators, keyed by the info string of the code fence. */
const checkers = {
  toml: (text) => checkConfig(completeFragment(text)),
  "toml scenario": (text) => getTsugiOutput(["simulate", writeTempConfig(text)]),
  "toml mock": async (text) => {
    const mock = startTsugi(["mock", "--listen", "127.0.0.1:0", "--script", writeTempConfig(text)]);
    await mock.waitUntilListening();
    await mock.stop();
  },
};

describe("settings in the docs", { concurrency: 2 }, () => {
  for (const page of pages) {
    const text = readText(page);
    for (const { 1: kind, 2: block, index } of text.matchAll(FENCE)) {
      if (!kind.startsWith("toml")) continue;
      it(`${page}:${text.slice(0, index).split("\n").length}`, async () => {
        assert.ok(checkers[kind], `"${kind}" is not one of: ${Object.keys(checkers).join(", ")}`);
        await checkers[kind](block);
      });
    }
  }
  for (const file of listFiles("examples", /\.toml$/)) it(file, () => checkConfig(readText(file)));

  it("completing a fragment does not hide its error", () =>
    assert.rejects(checkers.toml("[models.terra]\nwindw = 8000\n"), /windw/));
});

describe("links in the docs", () => {
  const readWithoutCodeBlocks = (path) => readText(path).replace(FENCE, "");
  /** Returns the heading anchors that GitHub generates for `path`. */
  const getAnchors = (path) =>
    [...readWithoutCodeBlocks(path).matchAll(/^#+ (.*)$/gm)].map(([, title]) =>
      title
        .toLowerCase()
        .replace(/[^\p{L}\p{N}_ -]/gu, "")
        .replaceAll(" ", "-"),
    );

  function isLinkValid(page, link) {
    const [file, anchor] = decodeURI(link).split("#");
    const path = file ? resolve(root, dirname(page), file) : resolve(root, page);
    return existsSync(path) && (!anchor || !path.endsWith(".md") || getAnchors(path).includes(anchor));
  }

  for (const page of pages) {
    it(page, () => {
      const links = readWithoutCodeBlocks(page)
        .replace(/`[^`\n]*`/g, "")
        .matchAll(/(?:\]\(|^\[[^\]]+\]: +|\b(?:src|srcset|href)=")([^\s)"]+)/gm);
      const broken = [...links]
        .map(([, link]) => link)
        .filter((link) => !/^[a-z]+:/.test(link) && !isLinkValid(page, link));
      assert.deepEqual(broken, []);
    });
  }
});
