import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { existsSync } from "node:fs";
import { delimiter, join } from "node:path";
import { after, before, describe, it } from "node:test";
import { chromium } from "playwright-core";

import { gatewayTest, withSession } from "./support/environment.js";
import { CALLER_KEY } from "./support/gateway.js";
import { startTsugi, waitUntil } from "./support/process.js";
import { replyWithAnswer, replyWithFailure } from "./support/replies.js";

const KEY = "fake-admin-key-31d0";
const MARKUP = "<img src=x onerror=alert(1)>";
// The scripted answer then costs $0.12.
const price = { input: 1000, output: 1000 };
const env = {
  env: { ADMIN: KEY },
  server: { operator_key_env: "ADMIN" },
  breaker: { cooldown: "1m" },
  spend: { daily_limit_usd: 100 },
  models: { main: { price, fallbacks: ["backup"] }, backup: { price } },
};

const fetchPath = ({ url }, path, key = KEY) =>
  fetch(url + path, { headers: { authorization: `Bearer ${key}` } });
const fetchApi = async (gateway, path) => (await fetchPath(gateway, `/ui/api/${path}`)).json();

/** Sends four requests: answered immediately, recovered by a retry, failed, and recovered by the fallback. */
async function sendFourRequests({ client, gateway, main }) {
  main.setScript(
    replyWithAnswer(),
    replyWithFailure("overloaded"),
    replyWithAnswer(),
    replyWithFailure("invalid_request"),
    replyWithFailure("quota_exhausted"),
  );
  const replies = [
    await client.sendRequest(),
    await client.sendRequest(withSession(MARKUP)),
    await client.sendFailingRequest(),
    await client.sendRequest(),
  ];
  await gateway.waitForAttempts(replies.at(-1));
  return replies.map(({ headers }) => headers.get("x-tsugi-request-id"));
}

/** Inserts `count` successful requests into the ledger, 1 ms apart, ending two hours ago. */
function addOldRequests({ storePath }, count) {
  const end = Date.now() - 2 * 3_600_000;
  execFileSync("sqlite3", [
    "-cmd",
    ".timeout 5000",
    storePath,
    `WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < ${count})
     INSERT INTO attempts (serial, node, step, kind, started, session, model_asked, model_used, class, ending)
     SELECT (${end} - i) * 1000, 1, 1, 'generation', ${end} - i, 'old-' || i, 'main', 'main', 'ok', 'answered' FROM n`,
  ]);
}

describe("the dashboard's API", { concurrency: 2 }, () => {
  gatewayTest("requires the operator key, and rejects invalid queries", env, async ({ gateway }) => {
    for (const [path, key, status] of [
      ["/ui", "", 200],
      ["/ui/chart.min.js", "", 200],
      ["/ui/tsconfig.json", KEY, 404],
      ["/ui/api/overview", "", 401],
      ["/ui/api/requests", CALLER_KEY, 401],
      ["/ui/api/overview?span=2y", KEY, 400],
      ["/ui/api/requests?show=some", KEY, 400],
      ["/ui/api/requests?before=1", KEY, 400],
      ["/ui/api/requests?q=%zz", KEY, 400],
    ]) {
      const response = await fetchPath(gateway, path, key);
      await response.text();
      assert.equal(response.status, status, path);
      if (response.ok) assert.match(response.headers.get("content-security-policy"), /^default-src 'none'/);
    }
  });

  gatewayTest("aggregates and searches the ledger", env, async (run) => {
    const [firstTryId, retriedId, failedId, fallbackId] = await sendFourRequests(run);
    const { total, models, spend, lanes } = await fetchApi(run.gateway, "overview?span=5m");
    assert.deepEqual(total.endings, { answered: 3, failed: 1 });
    assert.deepEqual(total.classes, { ok: 3, overloaded: 1, quota_exhausted: 1, invalid_request: 1 });
    assert.deepEqual([total.rescued, total.on_fallback, total.cost_usd, spend.limit_usd], [2, 1, 0.36, 100]);
    assert.deepEqual(
      models.map((model) => [model.name, model.calls, model.failures, model.stood_in, model.moved_away]),
      [
        ["backup", 1, 0, 1, 0],
        ["main", 5, 3, 0, 1],
      ],
    );
    assert.equal(lanes.find((lane) => lane.model === "main").refusal, "quota_exhausted");

    for (const [query, expected] of [
      [{}, [fallbackId, failedId, retriedId, firstTryId]],
      [{ show: "rescued" }, [fallbackId, retriedId]],
      [{ show: "lost" }, [failedId]],
      [{ show: "fallback" }, [fallbackId]],
      [{ q: "OVERLOADED" }, [retriedId]],
      [{ q: MARKUP }, [retriedId]],
      [{ q: failedId }, [failedId]],
      [{ q: "%' OR 1 --" }, []],
      [{ before: retriedId }, [firstTryId]],
    ]) {
      const { requests } = await fetchApi(run.gateway, `requests?${new URLSearchParams(query)}`);
      assert.deepEqual(
        requests.map(({ id }) => id),
        expected,
        JSON.stringify(query),
      );
    }
  });

  gatewayTest("reads a long ledger in bounded steps", env, async ({ gateway }) => {
    addOldRequests(gateway, 60_000);
    const { total } = await waitUntil("the complete ledger", async () => {
      const overview = await fetchApi(gateway, "overview?span=6h");
      return overview.complete && overview;
    });
    assert.deepEqual(total.endings, { answered: 60_000 });

    const getSessions = ({ requests }) => requests.map(({ attempts }) => attempts[0].session);
    const first = await fetchApi(gateway, "requests?q=old-59999");
    const second = await fetchApi(gateway, `requests?q=old-59999&before=${first.next}`);
    assert.deepEqual([getSessions(first), getSessions(second), second.next], [[], ["old-59999"], undefined]);
    const { next } = await fetchApi(gateway, "requests");
    assert.equal(getSessions(await fetchApi(gateway, `requests?before=${next}`))[0], "old-26");
  });
});

const executablePath = process.env.PATH.split(delimiter)
  .map((directory) => join(directory, "chromium"))
  .find(existsSync);

describe("the dashboard in a browser", { skip: !executablePath && "chromium is not on PATH" }, () => {
  let browser;
  before(async () => {
    // Playwright's own flags turn off Chromium's background networking.
    browser = await chromium.launch({ executablePath, args: ["--disable-gpu", "--disable-quic"] });
  });
  after(() => browser.close());

  async function openPage(url, options) {
    const page = await browser.newPage(options);
    const pageErrors = [];
    page.on("pageerror", (error) => pageErrors.push(error.message));
    page.on("console", (line) => /Content Security Policy/.test(line.text()) && pageErrors.push(line.text()));
    page.on(
      "request",
      (sent) => new URL(sent.url()).origin !== new URL(url).origin && pageErrors.push(sent.url()),
    );
    await page.goto(url);
    return { page, pageErrors };
  }

  const locateTileValue = (page, title) =>
    page.locator("#tiles .card", { has: page.getByRole("heading", { name: title }) }).locator(".figure");

  gatewayTest("prompts for the key, updates with traffic, and escapes callers' text", env, async (run) => {
    const { page, pageErrors } = await openPage(`${run.gateway.url}/ui`);
    const submitKey = async (key) => {
      await page.getByLabel("Operator key").fill(key);
      await page.keyboard.press("Enter");
    };
    await submitKey("wrong");
    await page.getByText("That is not the operator key.").waitFor();
    await submitKey(KEY);
    await page.getByText("No requests found.").waitFor();

    await sendFourRequests(run);
    await locateTileValue(page, "Requests").getByText("4").waitFor();
    const tileValues = ["Rescued", "Lost", "On fallbacks", "Spend today"].map((title) =>
      locateTileValue(page, title).textContent(),
    );
    assert.deepEqual(await Promise.all(tileValues), ["2", "1", "1", "$0.36"]);

    await page.getByLabel("Search requests").fill("onerror");
    await waitUntil("one match", async () => (await page.locator("details").count()) === 1);
    await page.locator("summary").getByText(MARKUP).click();
    const steps = await page.locator(".step").allInnerTexts();
    assert.match(steps.join("|"), /^1\. main overloaded.*Repair: wait · waited.*\|2\. main ok/s);
    assert.equal(await page.locator("main img").count(), 0);

    await page.getByRole("button", { name: "Lock" }).click();
    await page.reload();
    await page.getByLabel("Operator key").waitFor();
    assert.deepEqual(pageErrors, []);
    await page.close();
  });

  it("is filled by `tsugi demo --ui`, and fits a narrow screen", async () => {
    const demo = startTsugi(["demo", "--ui"]);
    const url = await demo.waitUntilListening(/(http:\S+#key=\w{32})\n/);
    const { page, pageErrors } = await openPage(url, {
      colorScheme: "dark",
      viewport: { width: 375, height: 700 },
    });
    await locateTileValue(page, "Rescued")
      .getByText(/^[1-9]/)
      .waitFor();
    assert.ok(Number(await locateTileValue(page, "Opening slots used").textContent()) > 0);
    assert.doesNotMatch(page.url(), /key=/);
    assert.ok(await page.evaluate("Chart.getChart('failures').data.datasets.length > 0"));
    assert.equal(await page.evaluate("document.documentElement.scrollWidth"), 375);
    assert.deepEqual(pageErrors, []);
    await page.close();
    await demo.stop();
  });
});
