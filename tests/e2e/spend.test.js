import assert from "node:assert/strict";
import { describe } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";

import { messages } from "./support/dialects/index.js";
import { gatewayTest, gatewayTests, runConcurrently, withSession } from "./support/environment.js";
import { Gateway } from "./support/gateway.js";
import { createConversation } from "./support/histories.js";
import { runTsugi, waitUntil } from "./support/process.js";
import {
  ANSWER,
  interruptStream,
  neverRespond,
  PARTIAL,
  replyWithAnswer,
  replyWithFailure,
  replyWithRawBody,
  streamInterruptions,
  withDelay,
} from "./support/replies.js";
import {
  assertBlocked,
  assertSpent,
  getSpend,
  pricedModel,
  replyWithCost,
  withFixedMaxTokens,
  withMaxCost,
} from "./support/spending.js";
import { storeFaults } from "./support/store_faults.js";
import { STREAMING } from "./support/suite.js";

/** Returns test options with a daily limit of $1. */
const createEnvOptions = (models = {}, spend = {}) => ({
  spend: { daily_limit_usd: 1, ...spend },
  models: { main: pricedModel, ...models },
});
const withOpening = (terra = pricedModel) => ({
  ...createEnvOptions({ terra }),
  session_opening: { model: "terra", calls: 1 },
});

const getStatus = async (client, options) => {
  const response = await client.post(JSON.stringify(client.buildRequest(options)), options);
  await response.arrayBuffer();
  return response.status;
};

/** Starts a call that stays in flight. Returns a function that completes it and waits for the reply. */
function startPausedCall({ client, main }, options, step) {
  return new Promise((resolve, reject) => {
    main.setScript((exchange) => resolve(() => Promise.all([step(exchange), reply])), step);
    const reply = client.sendRequest(options);
    reply.catch(reject);
  });
}

/** Asserts that `tsugi serve` fails to start. Returns its stderr. */
async function getStartupError({ config, env }) {
  const { code, stderr } = await runTsugi(["serve", "--config", config], { env });
  assert.notEqual(code, 0);
  return stderr;
}

describe("spend stop: the limit", { concurrency: 3 }, () => {
  gatewayTests(
    "calls settle to their usage, and stop at the limit",
    createEnvOptions(),
    async ({ client, gateway, main }) => {
      main.setScript(replyWithCost(0.3));
      for (let call = 0; call < 3; call++) await client.sendRequest(withMaxCost(0.4));
      const reply = await assertBlocked(client, 402, withMaxCost(0.11));
      assert.equal(reply.headers.get("x-should-retry"), "false");
      assert.equal(main.calls.length, 3);
      const [row] = await gateway.waitForAttempts(reply);
      assert.deepEqual([row.ending, row.model_asked, row.model_used || null], ["blocked", "main", null]);

      main.setScript(replyWithCost(0.1));
      await client.sendRequest(withMaxCost(0.1));
      await assertBlocked(client, 402, withMaxCost(0.0001));
      await assertSpent(gateway, 1);
    },
  );

  gatewayTest(
    "of sixteen concurrent calls that cost $0.41, two are sent",
    createEnvOptions(),
    async ({ client, main }) => {
      main.setScript(withDelay(200, replyWithCost(0.41)));
      const statuses = await runConcurrently(16, () =>
        getStatus(client, withFixedMaxTokens(withMaxCost(0.41))),
      );
      assert.deepEqual([main.calls.length, ...statuses.sort()], [2, 200, 200, ...Array(14).fill(402)]);
    },
  );

  gatewayTest(
    "calls blocked only by reservations are queued",
    createEnvOptions(),
    async ({ client, gateway, main }) => {
      let maxOpenCalls = 0;
      main.setScript((exchange) => {
        maxOpenCalls = Math.max(maxOpenCalls, main.calls.filter(({ closed }) => !closed).length);
        return withDelay(100, replyWithCost(0.01))(exchange);
      });
      await runConcurrently(16, () => client.sendRequest(withFixedMaxTokens(withMaxCost(0.41))));
      assert.equal(maxOpenCalls, 2);
      await assertSpent(gateway, 0.16);
    },
  );

  gatewayTest(
    "a waiting call ends at its deadline, or when its client disconnects",
    createEnvOptions(),
    async (run) => {
      const release = await startPausedCall(run, withMaxCost(0.6), replyWithCost(0.01));
      await assertBlocked(
        run.client,
        402,
        withFixedMaxTokens(withMaxCost(0.6, { headers: { "x-tsugi-deadline": "300ms" } })),
      );
      await run.client.sendFailingRequest(
        withFixedMaxTokens(withMaxCost(0.6, { signal: AbortSignal.timeout(200) })),
      );
      await sleep(200);
      await release();
      await run.client.sendRequest(withMaxCost(0.99));
      assert.equal(run.main.calls.length, 2);
    },
  );

  const expensiveModel = { price: { input: 0, output: 1000 } };
  const laterCalls = {
    retry: [{}, replyWithCost(0.7, { text: PARTIAL, stop: "cut" }), withMaxCost(0.7)],
    fallback: [{ fallbacks: ["dear"] }, replyWithFailure("model_unavailable"), withMaxCost(0.2)],
    summary: [
      { summarizer: "dear" },
      replyWithFailure("context_too_long", { window: 12_000, input: 13_000 }),
      withMaxCost(0.2, { history: createConversation(20) }),
    ],
  };
  for (const [kind, [model, step, request]] of Object.entries(laterCalls)) {
    const models = { main: { ...pricedModel, ...model }, dear: { price: { input: 1000, output: 1000 } } };
    gatewayTest(
      `a ${kind} that would exceed the limit is not sent`,
      createEnvOptions(models),
      async (run) => {
        run.main.setScript(step);
        if (kind === "retry") assert.equal((await run.client.sendRequest(request)).stop, "cut");
        else await assertBlocked(run.client, 402, request);
        assert.deepEqual([run.main.calls.length, run.dear.calls.length], [1, 0]);
      },
    );
  }

  gatewayTest(
    "a pinned call is reserved at its own price, and if blocked uses no slot",
    withOpening(expensiveModel),
    async (run) => {
      await assertBlocked(run.client, 402, withMaxCost(0.2, withSession("s")));
      await run.client.sendRequest(withMaxCost(0.05, withSession("s")));
      assert.deepEqual([run.terra.calls.length, run.main.calls.length], [1, 0]);
      await assertSpent(run.gateway, 0.02);
    },
  );

  gatewayTest("a model with no price is rejected at start", createEnvOptions(), async ({ settings }) => {
    const models = { ...settings.models, unpriced: { provider: "main" } };
    assert.match(
      await getStartupError(new Gateway({ ...settings, models })),
      /unpriced.*price|price.*unpriced/,
    );
  });

  const env = { ANN: "fake-ann-key-0123456789", BOB: "fake-bob-key-0123456789" };
  const keys = {
    ann: { key_env: "ANN", daily_limit_usd: 0.3 },
    bob: { key_env: "BOB", session_limit_usd: 0.4 },
  };
  gatewayTest(
    "keys and sessions have limits of their own",
    { ...createEnvOptions({}, { session_limit_usd: 0.2 }), keys, env },
    async (run) => {
      run.main.setScript(replyWithCost(0.15));
      const spendUntilBlocked = async (key, session) => {
        const options = withMaxCost(0.15, withSession(session, run.dialect.getKeyHeaders(key)));
        let answered = 0;
        while (answered < 9 && (await getStatus(run.client, options)) === 200) answered++;
        await assertBlocked(run.client, 402, options);
        return answered;
      };
      const answered = [];
      for (const session of "abc") answered.push(await spendUntilBlocked(env.ANN, session));
      await run.gateway.stop();
      await run.gateway.launch();
      answered.push(await spendUntilBlocked(env.ANN, "d"));
      for (const session of "abc") answered.push(await spendUntilBlocked(env.BOB, session));
      assert.deepEqual(answered, [1, 1, 0, 0, 2, 2, 0]);
    },
  );
});

describe("spend stop: charges", { concurrency: 3 }, () => {
  const tiered = {
    input: 10,
    output: 50,
    cache_read: 1,
    cache_write: 20,
    long_context: { above: 10_000, input: 20, output: 100, cache_read: 2, cache_write: 40 },
  };
  gatewayTest(
    "cache and long-context prices apply",
    { ...createEnvOptions({ main: { price: tiered } }), dialect: messages },
    async (run) => {
      const replyWithCacheUsage = (cache_read_input_tokens) => {
        const usage = {
          input_tokens: 1000,
          cache_creation_input_tokens: 1000,
          cache_read_input_tokens,
          output_tokens: 100,
        };
        return replyWithRawBody(
          JSON.stringify({
            ...messages.buildReply({ model: "main", text: ANSWER, stop: "complete" }),
            usage,
          }),
        );
      };
      run.main.setScript(replyWithCacheUsage(5000), replyWithCacheUsage(50_000));
      await run.client.sendRequest();
      await assertSpent(run.gateway, 0.04);
      await run.client.sendRequest();
      await assertSpent(run.gateway, 0.04 + 0.17);
    },
  );

  const capped = { main: { price: { input: 100, output: 100 }, max_output: 20_000 } };
  gatewayTest(
    "the cost bound covers input, every choice and absent max output tokens",
    createEnvOptions(capped),
    async (run) => {
      await assertBlocked(run.client, 402, { maxTokens: 10, history: createConversation(20) });
      await assertBlocked(run.client, 402, withFixedMaxTokens(withMaxCost(0.4, { extra: { n: 3 } })));
      await assertBlocked(run.client, 402, withFixedMaxTokens({ maxTokens: undefined }));
      await run.client.sendRequest(withMaxCost(0.4));
    },
  );

  const hosted = { extra: { tools: [{ type: "web_search_20250305", name: "web_search" }] } };
  gatewayTest(
    "hosted tools take the extra reserve",
    { ...createEnvOptions({}, { extra_reserve_usd: 0.5 }), dialect: messages },
    async (run) => {
      await assertBlocked(run.client, 402, withFixedMaxTokens(withMaxCost(0.6, hosted)));
      await run.client.sendRequest(withMaxCost(0.4, hosted));
      await run.client.sendRequest(withMaxCost(0.6));
    },
  );

  gatewayTest("a rejected call is charged nothing", createEnvOptions(), async ({ client, gateway, main }) => {
    main.setScript(replyWithFailure("overloaded"), replyWithFailure("rate_limited"), replyWithCost(0.05));
    await client.sendRequest(withMaxCost(0.9));
    await assertSpent(gateway, 0.05);
  });

  gatewayTests(
    "a broken stream, or one whose client disconnected, is charged an estimate",
    { ...createEnvOptions(), modes: STREAMING },
    async (run) => {
      const { client, gateway, main } = run;
      const text = "glaze ".repeat(100);
      main.setScript(
        interruptStream(streamInterruptions["a dropped connection"], text),
        interruptStream(neverRespond, text),
      );
      const abortController = new AbortController();
      const onText = (chunk) => chunk === " " && abortController.abort();
      let total = 0;
      for (const options of [
        { headers: { "x-tsugi-repairs": "none" } },
        { signal: abortController.signal, onText },
      ]) {
        const [row] = await gateway.waitForAttempts(await client.sendFailingRequest(options));
        assert.ok(row.billed_estimated && row.cost_usd >= 0.005 && row.cost_usd <= 0.2, JSON.stringify(row));
        await assertSpent(gateway, (total += row.cost_usd));
      }
    },
  );

  gatewayTest(
    "a client that disconnects before a non-streaming reply is charged an estimate",
    createEnvOptions(capped),
    async (run) => {
      const abortController = new AbortController();
      run.main.setScript(() => abortController.abort());
      await run.client.sendFailingRequest({ signal: abortController.signal });
      const [row] = await run.gateway.waitForMatchingAttempts(() => true);
      assert.ok(row.cost_usd > 0);
      await assertSpent(run.gateway, row.cost_usd);
    },
  );
});

describe("spend stop: the operator", { concurrency: 3 }, () => {
  const unlimited = { ...withOpening(), spend: {} };
  for (const [name, settings] of Object.entries({ "a limit": withOpening(), "no limit": unlimited })) {
    gatewayTest(`spending is stopped and resumed manually, with ${name}`, settings, async (run) => {
      const { client, gateway, main, terra } = run;
      main.setScript(replyWithCost(0.1));
      await client.sendRequest();
      assert.equal((await getSpend(gateway, "stop")).stopped, true);
      await assertBlocked(client, 402);
      await gateway.stop();
      await gateway.launch();
      await assertBlocked(client, 402, withSession("s"));
      await assertSpent(gateway, 0.1);
      assert.equal((await getSpend(gateway, "resume")).stopped, false);
      await client.sendRequest(withSession("s"));
      assert.deepEqual([main.calls.length, terra.calls.length], [1, 1]);
    });
  }

  gatewayTest("a stop blocks the retry of an in-flight call", createEnvOptions(), async (run) => {
    run.main.setScript(async (exchange) => {
      await getSpend(run.gateway, "stop");
      return replyWithFailure("overloaded")(exchange);
    }, replyWithAnswer());
    await assertBlocked(run.client, 402);
    assert.equal(run.main.calls.length, 1);
  });

  // These zones are 25 hours apart, so they never share a date.
  const zones = ["Pacific/Pago_Pago", "Pacific/Kiritimati"];
  gatewayTest(
    "the time zone defaults to UTC, and the spend resets on a new day",
    createEnvOptions({}, { timezone: zones[0] }),
    async (run) => {
      run.main.setScript(replyWithCost(1));
      await run.client.sendRequest(withMaxCost(1));
      await assertBlocked(run.client, 402);
      await run.gateway.stop();

      const createGatewayInZone = (timezone) =>
        new Gateway(
          {
            ...run.settings,
            spend: { daily_limit_usd: 1, timezone },
            store: { path: run.gateway.storePath },
          },
          { env: { TZ: zones[1] } },
        );
      for (const zone of [undefined, ...zones]) {
        const getToday = () => new Date().toLocaleDateString("sv", { timeZone: zone ?? "UTC" });
        const [before, { day }] = [getToday(), await getSpend(createGatewayInZone(zone))];
        assert.ok([before, getToday()].includes(day), `${day} in ${zone}`);
      }
      run.gateway.config = createGatewayInZone(zones[1]).config;
      await run.gateway.launch();
      await run.client.sendRequest(withMaxCost(1));
    },
  );
});

describe("spend stop: the store", { concurrency: 4 }, () => {
  gatewayTest(
    "kill -9 loses neither settled spend nor an in-flight call",
    createEnvOptions({}, { daily_limit_usd: 10 }),
    async (run) => {
      const { client, gateway, main } = run;
      main.setScript(replyWithCost(1), replyWithCost(1), () => gateway.kill(), replyWithAnswer());
      await client.sendRequest(withMaxCost(1));
      await client.sendRequest(withMaxCost(1));
      await client.sendFailingRequest(withMaxCost(3));
      await gateway.kill();
      await gateway.launch();
      const { spent_usd } = await getSpend(gateway);
      assert.ok(spent_usd >= 5 && spent_usd <= 5.5, `$${spent_usd}`);
      await assertBlocked(client, 402, withFixedMaxTokens(withMaxCost(5.01)));
      await client.sendRequest(withMaxCost(4.5));
    },
  );

  gatewayTest(
    "a second gateway cannot spend from the same file",
    createEnvOptions(),
    async ({ client, gateway }) => {
      assert.match(await getStartupError(gateway), /another|in use/i);
      await client.sendRequest();
    },
  );

  for (const [fault, injectFault] of Object.entries(storeFaults)) {
    gatewayTest(`nothing is sent while the store is ${fault}`, withOpening(), async (run) => {
      const { client, gateway, main, terra } = run;
      main.setScript(replyWithCost(0.6));
      await gateway.waitForAttempts(await client.sendRequest(withMaxCost(0.6)));
      await assertSpent(gateway, 0.6);

      const repairStore = await injectFault(gateway);
      // A lease may outlast the store by a second.
      await sleep(1100);
      await runConcurrently(4, (index) =>
        assertBlocked(client, 503, withMaxCost(0.1, index % 2 ? withSession("s") : {})),
      );
      assert.deepEqual([main.calls.length, terra.calls.length], [1, 0]);

      await repairStore();
      await waitUntil(
        "recovery",
        async () => (await getStatus(client, withMaxCost(0.1, withSession("s")))) === 200,
        8000,
      );
      assert.equal(terra.calls.length, 1, "a blocked call used the slot");
      await assertBlocked(client, 402, withFixedMaxTokens(withMaxCost(0.5)));
    });
  }
});
