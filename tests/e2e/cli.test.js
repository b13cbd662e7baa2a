import assert from "node:assert/strict";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, it } from "node:test";
import { fileURLToPath } from "node:url";

import { Client } from "./support/client.js";
import { dialects } from "./support/dialects/index.js";
import {
  createTempDirectory,
  getTsugiOutput,
  parseJsonLines,
  runTsugi,
  startTsugi,
} from "./support/process.js";

describe("tsugi --help", () => {
  it("has an example and the exit codes for every command", async () => {
    const commandList = (await getTsugiOutput(["--help"])).split(/subcommands:/i)[1].split("Examples:")[0];
    const commands = [...commandList.matchAll(/^ {2}([a-z]+) /gm)].map(([, command]) => command);
    assert.ok(commands.includes("init") && commands.includes("purge"), commandList);
    for (const command of commands)
      assert.match(
        await getTsugiOutput([command, "--help"]),
        RegExp(`Examples:\\s+tsugi ${command} .*Exit codes`, "s"),
      );
  });
});

describe("tsugi init", () => {
  it("writes the example, which is valid with no key set", async () => {
    const path = join(createTempDirectory(), "my settings.toml");
    assert.ok((await getTsugiOutput(["init", path])).includes(`tsugi serve --config '${path}'`));
    assert.deepEqual(readFileSync(path), readFileSync(new URL("../../examples/tsugi.toml", import.meta.url)));
    assert.match(await getTsugiOutput(["check", "--config", path]), /is valid/);
  });

  it("never overwrites", async () => {
    const path = join(createTempDirectory(), "tsugi.toml");
    writeFileSync(path, "mine");
    const { code, stderr } = await runTsugi(["init", path]);
    assert.deepEqual([code, readFileSync(path, "utf8")], [2, "mine"]);
    assert.match(stderr, /exists/);
  });
});

describe("tsugi check", () => {
  const createSettings = (modelKey) => `[providers.local]
dialect = "chat"
base_url = "http://127.0.0.1:9/v1"

[models.main]
provider = "local"
${modelKey}
`;

  function runCheck(text, env) {
    const path = join(createTempDirectory(), "tsugi.toml");
    writeFileSync(path, text);
    return runTsugi(["check", "--config", path], { env });
  }

  it("accepts valid settings, also with a byte-order mark and CRLF", async () => {
    const validSettings = createSettings("window = 8000");
    for (const text of [validSettings, "\ufeff" + validSettings.replaceAll("\n", "\r\n")]) {
      assert.equal((await runCheck(text)).code, 0);
    }
  });

  it("names the line of an unknown key, and the nearest key", async () => {
    const { code, stderr } = await runCheck(createSettings("windw = 8000"));
    assert.equal(code, 2);
    assert.match(stderr, /\b7\b.*windw.*window/s);
  });

  it("shows the store, limits, opening and keys, and no secret", async () => {
    const text = `store.url = "rediss://me:secret-1@127.0.0.1:9/2"
server.operator_key_env = "ADMIN"
spend = { daily_limit_usd = 12.5, timezone = "Asia/Tokyo" }
session_opening = { model = "main", disclose = false }
keys.app = { key_env = "APP", models = ["main"], daily_limit_usd = 3 }
${createSettings("price = { input = 1, output = 2 }")}`;
    const { stdout, stderr } = await runCheck(text, { APP: "secret-2", ADMIN: "secret-3" });
    assert.match(
      stdout,
      /rediss:\/\/127.0.0.1:9\/2.*\$12\.50.*Tokyo.*not disclosed.*app +\$3\.00 +none +main/s,
      stderr,
    );
    assert.doesNotMatch(stdout + stderr, /secret/);
  });

  it("rejects a fallback that would have no key", async () => {
    const other = createSettings("").replaceAll("local", "remote").replace("main", "backup");
    const { code, stderr } = await runCheck(createSettings('fallbacks = ["backup"]') + other);
    assert.equal(code, 2);
    assert.match(stderr, /backup.*key/s);
  });
});

describe("tsugi spend", () => {
  it("does not stop a default store that does not exist", async () => {
    const { code, stderr } = await runTsugi(["spend", "stop"], {
      env: { XDG_STATE_HOME: createTempDirectory() },
    });
    assert.equal(code, 2);
    assert.match(stderr, /--config/);
  });
});

describe("tsugi classify", () => {
  const runClassify = async (lines) =>
    parseJsonLines(
      await getTsugiOutput(["classify"], { input: lines.map((line) => JSON.stringify(line)).join("\n") }),
    );

  for (const dialect of dialects) {
    const createInputLine = (kind, tokenCounts, headers = {}) => {
      const { status, body } = dialect.buildError(kind, tokenCounts);
      return { dialect: dialect.name, status, headers, body: JSON.stringify(body), note: "ignored" };
    };

    it(`prints one class per line (${dialect.name})`, async () => {
      const kinds = ["overloaded", "server_error", "rate_limited", "quota_exhausted", "auth"];
      kinds.push("model_unavailable", "invalid_request", "content_blocked");
      const results = await runClassify(kinds.map((kind) => createInputLine(kind)));
      assert.deepEqual(
        results.map((result) => result.class),
        kinds,
      );
    });

    it(`extracts the Retry-After delay and the token limits (${dialect.name})`, async () => {
      const results = await runClassify([
        createInputLine("rate_limited", {}, { "retry-after": "3" }),
        createInputLine("context_too_long", { window: 200_000, input: 203_800 }),
        createInputLine("output_budget_too_large", { maxTokens: 9000, limit: 8192 }),
      ]);
      assert.deepEqual(results, [
        { class: "rate_limited", retry_after_ms: 3000 },
        { class: "context_too_long", window: 200_000, input_tokens: 203_800 },
        { class: "output_budget_too_large", output_limit: 8192 },
      ]);
    });
  }
});

describe("tsugi simulate", () => {
  const createResult = (answered, attempts, waited_s, more) => ({ answered, attempts, waited_s, ...more });
  const overload = createResult(true, 2, 1, { submitted_tokens: 49_200 });
  const expectedResults = {
    overflow: {
      classify: createResult(true, 2, 0, { submitted_tokens: 236_750, repair_tokens: 172_300 }),
      blind: createResult(false, 5, 31, { submitted_tokens: 1_019_000, repair_tokens: 0 }),
    },
    "transient-overload": { classify: overload, blind: overload },
    "persistent-overload": { classify: createResult(true, 4, 3), blind: createResult(false, 5, 31) },
    "invalid-request": { classify: createResult(false, 1, 0), blind: createResult(false, 5, 31) },
    truncation: { classify: createResult(true, 2, 0), blind: createResult(false, 1, 0) },
  };
  const runSimulate = async (scenario, policy) =>
    JSON.parse(await getTsugiOutput(["simulate", scenario, "--policy", policy, "--json"]));

  for (const [scenario, policies] of Object.entries(expectedResults)) {
    for (const [policy, expected] of Object.entries(policies)) {
      it(`${scenario} under ${policy}`, async () => {
        const actual = await runSimulate(scenario, policy);
        assert.deepEqual(actual, { ...actual, ...expected });
      });
    }
  }

  it("accepts a scenario file in place of a built-in name", async () => {
    const path = fileURLToPath(new URL("../../scenarios/overflow.toml", import.meta.url));
    assert.deepEqual(await runSimulate(path, "classify"), await runSimulate("overflow", "classify"));
  });

  it("simulates a thundering herd with and without each mitigation", async () => {
    const { clients, runs } = JSON.parse(await getTsugiOutput(["simulate", "herd", "--json"]));
    const {
      none,
      jitter,
      "jitter+budget": jitterAndBudget,
    } = Object.fromEntries(runs.map((run) => [run.defences, run]));
    assert.ok(jitter.peak_calls_a_second < none.peak_calls_a_second);
    assert.ok(jitterAndBudget.calls_in_outage < jitter.calls_in_outage / 2);
    assert.equal(jitterAndBudget.answered, clients);
    assert.match(await getTsugiOutput(["simulate", "herd"]), /outage +x+\n +none +[▁-█]+/);
  });

  it("prints both ratios for the overflow, with their caveat", async () => {
    const text = await getTsugiOutput(["simulate", "overflow"]);
    for (const part of [/32,950/, /4\.3x/, /2\.5x/, /neither a price nor a speed/]) assert.match(text, part);
  });
});

describe("tsugi mock", () => {
  it("delays each reply by --latency, and counts calls by model", async () => {
    const mock = startTsugi(["mock", "--listen", "127.0.0.1:0", "--latency", "100ms,120ms"]);
    try {
      const url = await mock.waitUntilListening();
      for (const model of ["east", "west", "east"]) {
        const start = performance.now();
        await new Client({ url, dialect: dialects[0], model, stream: true }).sendRequest();
        assert.ok(performance.now() - start >= 100);
      }
      const stats = await (await fetch(`${url}/mock/stats`)).json();
      assert.deepEqual(stats.calls_by_model, { east: 2, west: 1 });
    } finally {
      await mock.stop();
    }
  });

  for (const dialect of dialects) {
    it(`returns its scripted faults to the official SDK, and then answers (${dialect.name})`, async () => {
      const mock = startTsugi(["mock", "--listen", "127.0.0.1:0", "--fault", "rate_limited"]);
      try {
        const url = await mock.waitUntilListening();
        const createClient = (stream) => new Client({ url, dialect, model: "any", stream });
        assert.equal((await createClient(false).sendFailingRequest()).status, 429);
        const [nonStreaming, streamed] = [
          await createClient(false).sendRequest(),
          await createClient(true).sendRequest(),
        ];
        assert.ok(nonStreaming.text && streamed.text);
        assert.deepEqual([nonStreaming.stop, streamed.stop], ["complete", "complete"]);
      } finally {
        await mock.stop();
      }
    });
  }
});

describe("tsugi demo", () => {
  it("shows each repair, with no key and no home directory", async () => {
    const text = await getTsugiOutput(["demo"]);
    for (const repair of [/wait/, /switch/, /compact/, /lower.budget/, /raise.budget/, /repairs: hedge/])
      assert.match(text, repair);
  });
});
