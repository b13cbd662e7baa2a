import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { before, describe, it } from "node:test";

import { Client, PROMPT } from "./support/client.js";
import { chat, responses } from "./support/dialects/index.js";
import { CALLER_KEY, Gateway, OPERATOR_KEY, operatorKeySettings } from "./support/gateway.js";
import { createTempDirectory, getTsugiOutput, parseJsonLines, runTsugi } from "./support/process.js";
import { ANSWER, replyWithAnswer, replyWithFailure, replyWithRawBody } from "./support/replies.js";
import { defineSuite, NON_STREAMING, withFallback } from "./support/suite.js";
import { Upstream } from "./support/upstream.js";

const pricedModel = { price: { input: 2, output: 12 } };

defineSuite("the ledger", {}, (test) => {
  test(
    "each attempt has a row, and only answers are billed",
    { models: withFallback(pricedModel, pricedModel) },
    async (run) => {
      const { client, gateway, main, backup } = run;
      main.setScript(replyWithFailure("overloaded"), replyWithFailure("model_unavailable"));
      backup.setScript(replyWithAnswer({ inputTokens: 1000, outputTokens: 500 }));
      const rows = await gateway.waitForAttempts(
        await client.sendRequest({ headers: { "x-session-id": "session-1" } }),
      );

      const getColumn = (name) => rows.map((row) => row[name]);
      assert.deepEqual(getColumn("step"), [1, 2, 3]);
      assert.deepEqual(getColumn("model_asked"), [main.name, main.name, main.name]);
      assert.deepEqual(getColumn("model_used"), [main.name, main.name, backup.name]);
      assert.deepEqual(getColumn("class"), ["overloaded", "model_unavailable", "ok"]);
      assert.deepEqual(getColumn("repair"), ["wait", "switch", null]);
      assert.deepEqual(getColumn("submitted_estimated"), [true, true, false]);
      assert.deepEqual(getColumn("billed_input"), [0, 0, 1000]);
      assert.deepEqual(getColumn("billed_output"), [0, 0, 500]);
      assert.deepEqual(getColumn("cost_usd"), [0, 0, 0.008]);
      assert.ok(rows.every((row) => row.submitted_tokens > 0 && row.latency_ms >= 0 && row.session));
      assert.ok(rows[0].reason && rows[1].reason);
    },
  );

  test(
    "explain prints each step's reason while the server runs",
    { models: withFallback(), modes: NON_STREAMING },
    async (run) => {
      run.main.setScript(replyWithFailure("overloaded"));
      const rows = await run.gateway.waitForAttempts(await run.client.sendRequest());
      const text = await run.gateway.runCommand("explain", rows[0].request);
      for (const row of rows) {
        for (const part of [row.model_used, row.class, row.reason ?? ""])
          assert.ok(text.includes(part), part);
      }
    },
  );
});

defineSuite("secrets", {}, (test) => {
  const withOperatorKey = withFallback({ provider: operatorKeySettings });
  test("no key, prompt or answer reaches the log or the store", { models: withOperatorKey }, async (run) => {
    const { client, gateway, main } = run;
    // A Responses request defaults to `store: true`, and the gateway stores a fallback's answer itself.
    const request = { extra: run.dialect === responses && { store: false } };
    const echo = JSON.stringify({ error: { message: `Could not serve "${PROMPT}" for ${OPERATOR_KEY}` } });
    main.setScript(replyWithRawBody(echo, { status: 500 }), replyWithRawBody(echo, { status: 401 }));
    await gateway.waitForAttempts(await client.sendRequest(request));
    main.setScript(replyWithRawBody(echo, { status: 400 }));
    await gateway.waitForAttempts(await client.sendFailingRequest(request));

    const files = readdirSync(gateway.directory).map((name) =>
      readFileSync(join(gateway.directory, name), "latin1"),
    );
    const persistedText = gateway.log + files.join();
    for (const secret of [CALLER_KEY, OPERATOR_KEY, PROMPT, ANSWER])
      assert.ok(!persistedText.includes(secret), secret);
    assert.ok(gateway.log.includes(run.backup.name), "the switch was not logged");
  });
});

it("stopping the gateway writes the last rows", async () => {
  const upstream = await Upstream.start();
  const gateway = await Gateway.start({
    providers: { local: { dialect: "chat", base_url: upstream.createProvider(chat).baseUrl } },
    models: { main: { provider: "local", ...pricedModel } },
  });
  const client = new Client({ url: gateway.url, dialect: chat, model: "main" });
  await Promise.all(Array.from({ length: 25 }, () => client.sendRequest())).finally(() => gateway.stop());
  await upstream.stop();

  assert.equal((await gateway.readLedger()).length, 25);
  // 25 calls of 100 tokens in and 20 out.
  assert.match(await gateway.runCommand("ledger"), /\$0\.011/);
});

describe("tsugi ledger on several files", () => {
  const FORMULA = '=SUM(1,2)";@A1\n';
  const toSerial = (time) => Date.parse(time) * 1000;
  const runSql = (path, ...commands) => execFileSync("sqlite3", ["-bail", path, ...commands]);
  const buildInsert = (time, row) => {
    const columns = {
      serial: toSerial(time),
      node: 1,
      step: 1,
      started: Date.parse(time),
      model_asked: "a",
      ...row,
    };
    const values = Object.values(columns).map((value) => `'${value}'`);
    return `INSERT INTO attempts (${Object.keys(columns)}) VALUES (${values})`;
  };
  const answered = { model_used: "a", class: "ok", ending: "answered", billed_input: 10, cost: 1e9 };
  const [other, copy] = ["other.db", "copy.db"].map((name) => join(createTempDirectory(), name));
  let gateway, stores;

  before(async () => {
    gateway = await Gateway.start({
      spend: { timezone: "Asia/Tokyo" },
      providers: { local: { dialect: "chat", base_url: "http://127.0.0.1:9/v1" } },
      models: { a: { provider: "local" } },
    });
    await gateway.stop();
    const { storePath } = gateway;
    runSql(storePath, `.backup '${other}'`);
    runSql(
      storePath,
      buildInsert("2026-03-01T14:59:59.999Z", { ...answered, key: "web", session: FORMULA }),
      buildInsert("2026-03-02T01:00Z", {
        key: "web",
        model_used: "a",
        class: "overloaded",
        repair: "switch",
      }),
      buildInsert("2026-03-02T01:00Z", { ...answered, key: "web", step: 2, model_used: "b", cost: 2e9 }),
      buildInsert("2026-03-03T01:00Z", { ending: "blocked" }),
      `.backup '${copy}'`,
    );
    runSql(other, buildInsert("2026-03-01T15:00Z", { ...answered, node: 2, key: "batch", session: "s" }));
    stores = [storePath, other, storePath, copy].flatMap((path) => ["--store", path]);
  });

  const runLedger = (options) =>
    gateway.runCommand("ledger", ...stores, ...options.split(" ").filter(Boolean));
  const readFields = async (options, ...names) =>
    parseJsonLines(await runLedger(`--json ${options}`)).map((row) =>
      names.map((name) => String(row[name])).join(" "),
    );

  const filters = {
    "": ["web 1", "batch 1", "web 1", "web 2", "null 1"],
    "--since 2026-03-02 --until 2026-03-02": ["batch 1", "web 1", "web 2"],
    "--until 2026-03-02T00:00": ["web 1"],
    "--since 2026-03-02T01:00:01Z --until 7d": ["null 1"],
    "--since today": [],
    "--model b": ["web 2"],
    "--key batch --key web --class ok": ["web 1", "batch 1", "web 2"],
    "--session s": ["batch 1"],
  };
  for (const [options, expected] of Object.entries(filters))
    it(`prints each row once, in order: ${options}`, async () =>
      assert.deepEqual(await readFields(options, "key", "step"), expected));

  it("groups by day in the configured time zone, and in UTC without settings", async () => {
    assert.deepEqual(
      await readFields("--by day,model", "day", "model", "requests", "calls", "rescued", "cost_usd"),
      ["2026-03-01 a 1 1 0 1", "2026-03-02 a 2 2 0 1", "2026-03-02 b 0 1 1 2", "2026-03-03 a 1 0 0 0"],
    );
    assert.match(await getTsugiOutput(["ledger", ...stores, "--by", "day"]), /UTC.*\n2026-03-01 +2 /);
    assert.deepEqual(await readFields("--by class,key --until 2026-03-02", "class", "key", "calls"), [
      "ok batch 1",
      "ok web 2",
      "overloaded web 1",
    ]);
  });

  it("shows tables", async () => {
    assert.match(await runLedger(""), /total +4 +4 +3 +1 +0 +0 +1 +0\n.*total +4 .*\$4\.00/s);
    assert.match(await runLedger("--by session"), /\ntotal +4 +1 +0 +4 .*\$4\.00/);
    assert.match(
      await runLedger("--rows --class overloaded"),
      /^started.*\n.* web +a +overloaded .* switch\n$/,
    );
    assert.match(await runLedger("--since today"), /no attempts/);
  });

  it("escapes formulas and line breaks in CSV", async () => {
    for (const options of ["--csv --until 2026-03-01", "--csv --until 2026-03-01 --by session"]) {
      const [header, row, ...rest] = (await runLedger(options)).split(/\r?\n/);
      assert.ok(row.includes(`"'=SUM(1,2)"";'@A1\\u000a"`), row);
      assert.equal(row.replace(/"[^"]*"/g, "").split(",").length, header.split(",").length);
      assert.deepEqual(rest, [""]);
    }
    assert.deepEqual(await readFields("--until 2026-03-01", "session"), [FORMULA]);
  });

  it("explains a request from any of the files, and exits with 3 for an unknown request", async () => {
    const [id] = await readFields("--key batch", "request");
    assert.match(await gateway.runCommand("explain", id, ...stores), /Client key: batch/);
    assert.equal((await runTsugi(["explain", id, "--store", copy])).code, 3);
  });

  it("rejects invalid options, and names them", async () => {
    for (const options of [
      ["--since", "2026-02-30"],
      ["--since", "today", "--until", "yesterday"],
      ["--by", "week"],
      ["--by", "day,day"],
      ["--class", "slow"],
      ["--json", "--csv"],
      ["--store", "missing.db"],
    ]) {
      const { code, stdout, stderr } = await runTsugi(["ledger", ...stores, ...options]);
      assert.deepEqual([code, stdout, stderr.includes(options[0])], [2, "", true], stderr);
    }
  });
});
