import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import { describe, it } from "node:test";
import { fileURLToPath } from "node:url";

import { gatewayTest, withSession } from "./support/environment.js";
import { CALLER_KEY } from "./support/gateway.js";
import { createConversation } from "./support/histories.js";
import { parseJsonLines, waitUntil } from "./support/process.js";
import { replyWithAnswer, replyWithFailure } from "./support/replies.js";
import { pricedModel, replyWithCost, withMaxCost } from "./support/spending.js";
import { storeFaults } from "./support/store_faults.js";

const ADMIN = "fake-admin-key-5d2a-0123456789";
const TRACE = "00-0123456789abcdef0123456789abcdef-0123456789abcdef-01";
const promtool = process.env.TSUGI_PROMTOOL ?? "promtool";
const skip = spawnSync(promtool, ["--version"]).error && "promtool is absent; TSUGI_PROMTOOL may name it";

function assertPromtoolAccepts(args, input) {
  const cwd = fileURLToPath(new URL(".", import.meta.url));
  const { status, stdout, stderr } = spawnSync(promtool, args, { cwd, input, encoding: "utf8" });
  assert.equal(status, 0, stdout + stderr);
}

const scrapeMetrics = (gateway, options) => fetch(`${gateway.url}/metrics`, options);

/** `expected` maps a series, without `tsugi_` and quotes, to its value, or to undefined if it is absent. */
async function assertSeries(gateway, expected) {
  const text = await (await scrapeMetrics(gateway)).text();
  const samples = [...text.replaceAll('"', "").matchAll(/^tsugi_(.+) (\S+)$/gm)];
  const valuesBySeries = new Map(
    samples.map(([, series, value]) => [series, Number(Number(value).toFixed(9))]),
  );
  assert.deepEqual(
    Object.fromEntries(Object.keys(expected).map((key) => [key, valuesBySeries.get(key)])),
    expected,
  );
  return text;
}

describe("metrics", { concurrency: 2 }, () => {
  const outage = {
    breaker: { failures_in_a_row: 1, cooldown: "5m" },
    spend: { daily_limit_usd: 5 },
    models: { main: { ...pricedModel, fallbacks: ["backup"] }, backup: pricedModel },
  };
  gatewayTest(
    "an outage masked by a fallback is reported",
    outage,
    async ({ client, gateway, main, backup }) => {
      main.setScript(replyWithFailure("overloaded"));
      backup.setScript(replyWithCost(0.25));
      await client.sendRequest(withMaxCost(0.25));
      await client.sendRequest(withMaxCost(0.25, withSession("s")));
      await assertSeries(gateway, {
        "requests_total{model=main,ending=answered}": 2,
        "requests_total{model=backup,ending=answered}": 0,
        "rescued_requests_total{model=main}": 2,
        "fallback_answers_total{model=main}": 2,
        "requests_without_session_total{model=main}": 1,
        "request_duration_seconds_count{model=main}": 2,
        "attempts_total{model=main,class=overloaded}": main.calls.length,
        "attempts_total{model=backup,class=ok}": 2,
        "attempt_duration_seconds_bucket{model=backup,le=+Inf}": 2,
        "repairs_total{model=main,repair=switch}": 2,
        "switch_results_total{model=backup,class=ok}": 2,
        "holds_total{model=main,cause=breaker_open}": 2,
        "breakers{model=main,state=open}": 1,
        "breakers{model=backup,state=open}": 0,
        "tokens_total{model=backup,kind=output}": 5000,
        "cost_usd_total{model=backup}": 0.5,
        "repair_cost_usd_total{model=backup}": 0,
        spend_today_usd: 0.5,
        spend_limit_usd: 5,
        spend_unreadable: 0,
        ledger_dropped_rows_total: 0,
      });

      await gateway.runCommand("spend", "stop");
      await assertSeries(gateway, { spend_stopped: 1 });
      storeFaults["overwritten with garbage"](gateway);
      await waitUntil("the spend to be unreadable", async () =>
        /^tsugi_spend_unreadable 1/m.test(await (await scrapeMetrics(gateway)).text()),
      );
      await assertSeries(gateway, { spend_today_usd: undefined, spend_limit_usd: 5 });
    },
  );

  const opening = { session_opening: { model: "terra" }, models: { main: {}, terra: {} } };
  gatewayTest(
    "slots are counted, and counts outlive a reload",
    opening,
    async ({ client, gateway, terra }) => {
      terra.setScript(replyWithFailure("overloaded"), replyWithAnswer());
      for (let call = 0; call < 3; call++) await client.sendRequest(withSession("s"));
      gateway.subprocess.child.kill("SIGHUP");
      await waitUntil("the reload", () => gateway.log.includes("reloaded"));
      await client.sendRequest(withSession("s"));
      await assertSeries(gateway, {
        "opening_slots_total{model=terra}": 2,
        "opening_successes_total{model=terra}": 1,
        "switches_total{model=main,class=overloaded}": 1,
        "fallback_answers_total{model=main}": 0,
        "requests_total{model=main,ending=answered}": 4,
      });
    },
  );

  gatewayTest("callers cannot add labels", { models: { main: {} } }, async ({ client, gateway }) => {
    for (const model of ["main/made-up-1", "main/made-up-2"]) await client.sendRequest({ model });
    const text = await assertSeries(gateway, {
      "requests_total{model=_other,ending=answered}": 2,
      "breakers{model=_other,state=closed}": 2,
    });
    assert.doesNotMatch(text, /made-up/);
    assert.equal((await scrapeMetrics(gateway, { headers: { origin: "https://example.com" } })).status, 403);
    assert.equal((await scrapeMetrics(gateway, { method: "POST" })).status, 405);
  });

  const withOperatorKey = { server: { operator_key_env: "ADMIN" }, env: { ADMIN }, models: { main: {} } };
  gatewayTest("an operator key, once set, is required", withOperatorKey, async ({ gateway }) => {
    const getStatusWithKey = async (key) =>
      (await scrapeMetrics(gateway, { headers: key && { authorization: `Bearer ${key}` } })).status;
    assert.deepEqual(
      await Promise.all([undefined, CALLER_KEY, ADMIN].map(getStatusWithKey)),
      [401, 401, 200],
    );
  });

  describe("promtool", { skip }, () => {
    it("accepts the alert rules, which fire when they should", () => {
      assertPromtoolAccepts(["check", "rules", "../../examples/alerts.yml"]);
      assertPromtoolAccepts(["test", "rules", "alerts.test.yml"]);
    });
    gatewayTest("accepts the live metrics", outage, async ({ client, gateway }) => {
      await client.sendRequest();
      assertPromtoolAccepts(["check", "metrics"], await (await scrapeMetrics(gateway)).text());
    });
  });
});

describe("logs and traces", { concurrency: 2 }, () => {
  const json = { server: { log_format: "json" }, store: { path: 'a"b.db' }, models: { main: {} } };
  gatewayTest("a JSON log has one object per line", json, async ({ gateway }) => {
    await waitUntil("the log", () => gateway.log.includes("the ledger is"));
    const lines = parseJsonLines(gateway.log);
    assert.ok(lines.every(({ time, level }) => Date.parse(time) > 0 && level === "info"));
    assert.ok(lines.some(({ message }) => message.endsWith('a"b.db')));
  });

  const models = { main: { summarizer: "summarizer" }, summarizer: {} };
  gatewayTest("a trace reaches the provider and every row, summary calls too", { models }, async (run) => {
    run.main.setScript(
      replyWithFailure("context_too_long", { window: 12_000, input: 13_000 }),
      replyWithAnswer(),
    );
    const reply = await run.client.sendRequest({
      history: createConversation(20),
      headers: { traceparent: TRACE },
    });
    const rows = await run.gateway.waitForAttempts(reply);
    assert.ok(rows.some(({ kind }) => kind === "summary"));
    const sent = [...run.main.calls, ...run.summarizer.calls].map(({ headers }) => headers);
    for (const { traceparent } of [...rows, ...sent]) assert.equal(traceparent, TRACE);
    await assertSeries(run.gateway, {
      "requests_total{model=summarizer,ending=answered}": 0,
      "attempts_total{model=summarizer,class=ok}": run.summarizer.calls.length,
    });
  });

  gatewayTest("only a valid trace is recorded", { models }, async ({ client, gateway }) => {
    const futureVersionTrace = `01${TRACE.slice(2)}`;
    const invalid = [
      "nonsense",
      TRACE.toUpperCase(),
      `${TRACE}-more`,
      `${futureVersionTrace}more`,
      `ff${TRACE.slice(2)}`,
      TRACE.replace(/\w{32}/, "0".repeat(32)),
      TRACE.replace(/-\w{16}-/, `-${"0".repeat(16)}-`),
    ];
    for (const traceparent of invalid) await client.sendRequest({ headers: { traceparent } });
    await gateway.waitForAttempts(
      await client.sendRequest({ headers: { traceparent: `${futureVersionTrace}-more` } }),
    );
    const recorded = (await gateway.readLedger()).map(({ traceparent }) => traceparent ?? null);
    assert.deepEqual(recorded, [...invalid.map(() => null), futureVersionTrace]);
  });
});
