import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { readFileSync, writeFileSync } from "node:fs";
import { describe, it } from "node:test";
import { gunzipSync } from "node:zlib";

import { gatewayTest } from "./support/environment.js";
import { Gateway } from "./support/gateway.js";
import { parseJsonLines } from "./support/process.js";

const runSql = ({ storePath }, sql) =>
  execFileSync("sqlite3", ["-bail", "-cmd", ".timeout 5000", storePath, sql], { encoding: "utf8" }).trim();

describe("ledger schema 4", () => {
  it("only `tsugi serve` migrates a schema 3 file", async (t) => {
    const gateway = new Gateway({
      providers: { local: { dialect: "chat", base_url: "http://127.0.0.1:1/v1" } },
    });
    const fixture = gunzipSync(readFileSync(new URL("fixtures/0.1.0/embedded/tsugi.db.gz", import.meta.url)));
    writeFileSync(gateway.storePath, fixture);
    const rows = await gateway.readLedger();
    assert.deepEqual([...new Set(rows.map((row) => row.deployment))], [null]);
    assert.match(await gateway.runCommand("explain", rows[0].request), /answered/);
    assert.match(await gateway.runCommand("ledger", "--by", "deployment"), /^deployment +requests/);
    assert.ok(readFileSync(gateway.storePath).equals(fixture));
    await gateway.runCommand("spend");
    assert.equal(runSql(gateway, "PRAGMA user_version"), "3");

    await gateway.launch();
    t.after(() => gateway.kill());
    assert.equal(runSql(gateway, "PRAGMA user_version; PRAGMA integrity_check"), "4\nok");
    assert.deepEqual(await gateway.readLedger(), rows);
  });

  gatewayTest(
    "views show the deployment, and an attempt that hedging cancelled",
    { models: { main: {} }, env: { ADMIN: "fake-admin-key" }, server: { operator_key_env: "ADMIN" } },
    async ({ gateway }) => {
      const [started, serial] = [Date.now() - 1000, (Date.now() - 1000) * 1000];
      runSql(
        gateway,
        `INSERT INTO attempts (serial, node, step, kind, started, model_asked, model_used, deployment, class,
           repair, ending, cost, repair_cost) VALUES
         (${serial}, 1, 1, 'generation', ${started}, 'main', 'main', 'east/m', NULL, 'hedge', NULL, 1000000000, 1),
         (${serial}, 1, 2, 'generation', ${started}, 'main', 'main', 'west/m', 'ok', NULL, 'answered', 2000000000, NULL)`,
      );
      const [{ request }] = await gateway.readLedger();
      for (const args of [
        ["explain", request],
        ["ledger", "--rows"],
      ])
        assert.match(
          await gateway.runCommand(...args),
          /main at east\/m .*cancelled .*hedge.*\n.*main at west\/m /,
        );
      assert.match(
        await gateway.runCommand("ledger", "--csv"),
        /,traceparent,deployment\r\n.*,"east\/m"\r\n/,
      );
      const groups = parseJsonLines(await gateway.runCommand("ledger", "--by", "deployment,class", "--json"));
      assert.deepEqual(
        groups.map((group) => [group.deployment, group.class, group.repair_cost_usd, group.client_left]),
        [
          ["east/m", "cancelled", 1, 0],
          ["west/m", "ok", 0, 0],
        ],
      );
      const headers = { authorization: "Bearer fake-admin-key" };
      const { models } = await (await fetch(`${gateway.url}/ui/api/overview`, { headers })).json();
      assert.deepEqual(
        models.map(({ calls, failures, cost_usd }) => [calls, failures, cost_usd]),
        [[2, 0, 3]],
      );
    },
  );
});
