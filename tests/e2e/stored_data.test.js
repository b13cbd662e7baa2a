import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, it } from "node:test";
import { fileURLToPath } from "node:url";
import { gunzipSync } from "node:zlib";

import { Redis } from "./support/redis.js";
import { getSpend } from "./support/spending.js";
import {
  createStoredDataEnvironment,
  STORED_REPLY,
  STORED_RESPONSE,
  STORED_SUMMARY,
} from "./support/stored_data.js";
import { Upstream } from "./support/upstream.js";

const DAY_MS = 86_400_000;
const fixtureRoot = fileURLToPath(new URL("fixtures", import.meta.url));
const versions = readdirSync(fixtureRoot).filter((name) => /^\d/.test(name));

/** Unpacks a fixture, and shifts its days and expiry times to today. Returns what its release reported. */
async function restoreFixture(fixtureDirectory, gateway, redis) {
  const expected = JSON.parse(readFileSync(join(fixtureDirectory, "expected.json"), "utf8"));
  const [recordedDay, today] = [Date.parse(expected.spend.day) / DAY_MS, Math.floor(Date.now() / DAY_MS)];
  const unpackFile = (name, directory, sql) => {
    writeFileSync(join(directory, name), gunzipSync(readFileSync(join(fixtureDirectory, `${name}.gz`))));
    if (sql) execFileSync("sqlite3", ["-bail", join(directory, name), sql]);
  };
  const now = Date.now();
  unpackFile(
    "tsugi.db",
    gateway.directory,
    `UPDATE spend SET day = ${today}; UPDATE sessions SET seen = ${now}`,
  );
  if (!redis) {
    unpackFile("tsugi.content.db", gateway.directory, `UPDATE records SET expires = ${now + DAY_MS}`);
    return expected;
  }
  const store = `'127.0.0.1:${redis.port}/0'`;
  unpackFile(
    "tsugi.db.redis",
    gateway.directory,
    `UPDATE totals SET day=${today}, changed=${now}, store=${store}`,
  );
  await redis.kill();
  unpackFile("dump.rdb", redis.settings.dir);
  redis.settings.appendonly = "no";
  await redis.launch();
  for (const prefix of ["tsugi:1:spend:", "tsugi:1:sessions:"]) {
    execFileSync("redis-cli", ["-e", "-u", redis.url, "RENAME", prefix + recordedDay, prefix + today]);
  }
  return expected;
}

function defineFixtureTest(version, backend, title, body) {
  it(`${title} (${version}, ${backend})`, { timeout: 60_000 }, async (t) => {
    const [upstream, redis] = await Promise.all([Upstream.start(), backend === "redis" && Redis.start()]);
    t.after(() => Promise.all([upstream.stop(), redis && redis.kill()]));
    const environment = createStoredDataEnvironment(upstream, redis ? { url: redis.url } : {});
    const expected = await restoreFixture(join(fixtureRoot, version, backend), environment.gateway, redis);
    await body({ ...environment, expected, redis });
    await environment.gateway.stop();
  });
}

const withoutDay = (spend) => ({ ...spend, day: undefined });

describe("stores written by a released version", { concurrency: 3 }, () => {
  for (const version of versions) {
    for (const backend of ["embedded", "redis"]) {
      defineFixtureTest(version, backend, "every row, total and record is read back", async (run) => {
        const { gateway, providers, expected } = run;
        await gateway.launch();
        const ledger = await gateway.readLedger();
        assert.equal(ledger.length, expected.ledger.length);
        expected.ledger.forEach((row, index) =>
          assert.deepEqual({ ...ledger[index], ...row }, ledger[index]),
        );
        assert.deepEqual(withoutDay(await getSpend(gateway)), withoutDay(expected.spend));

        const replay = await run.sendWithIdempotencyKey();
        assert.deepEqual([replay.text, replay.headers.get("x-tsugi-replayed")], [STORED_REPLY, "true"]);
        const sdk = run.getResponsesSdk();
        assert.equal((await sdk.retrieve(expected.responseId)).output_text, STORED_RESPONSE);
        assert.equal(providers.main.calls.length, 0);

        await sdk.create({ model: "main", input: "Next.", previous_response_id: expected.responseId });
        assert.match(String(providers.main.calls[0].raw), /Stored input\..*Stored response\..*Next\./);
        assert.equal((await sdk.delete(expected.responseId)).deleted, true);
        await assert.rejects(sdk.retrieve(expected.responseId), { status: 404 });

        await run.sendWithLongHistory();
        assert.ok(providers.small.calls[0].raw.includes(STORED_SUMMARY));
        await run.sendInSession();
        assert.deepEqual([providers.summarizer.calls.length, providers.opener.calls.length], [0, 0]);
      });
    }

    defineFixtureTest(version, "redis", "the checkpoint file restores a flushed Redis", async (run) => {
      await run.redis.flushAll();
      await run.gateway.launch();
      await run.sendInSession();
      assert.ok((await getSpend(run.gateway)).spent_usd >= run.expected.spend.spent_usd);
    });
  }
});
