import assert from "node:assert/strict";
import { describe } from "node:test";

import { KEY_ENVIRONMENT, postRequest, TWO_KEYS } from "./support/billing.js";
import { assertAnswered, getRepairs } from "./support/client.js";
import { chat } from "./support/dialects/index.js";
import { gatewayTest, gatewayTests, runConcurrently } from "./support/environment.js";
import {
  abandonCalls,
  clearCalls,
  continueText,
  createPriorityPool,
  getCallCounts,
  HEAD,
  stallAfterHead,
  TAIL,
  waitForClose,
  warmUp,
  withHedging,
} from "./support/hedging.js";
import { waitUntil } from "./support/process.js";
import {
  ANSWER,
  interruptStream,
  neverRespond,
  replyWithAnswer,
  replyWithFailure,
  streamInterruptions,
  withDelay,
} from "./support/replies.js";
import { assertValidStream } from "./support/stream_validation.js";
import { STREAMING, withFallback } from "./support/suite.js";

const concurrent = { concurrency: 6 };
const defaults = { ...withHedging(), breaker: {}, models: withFallback() };
const NO_REPAIRS = { headers: { "x-tsugi-repairs": "none" } };
const serverError = replyWithFailure("server_error");

async function runSequentially(count, call) {
  for (let index = 0; index < count; ++index) await call(index);
}

/** Asserts that `request` is answered by the fallback with no call to `main`, which still gets probes. */
const waitUntilBypassed = ({ client, main }, request) =>
  waitUntil("a request to bypass main", async () => {
    clearCalls(main);
    assert.equal((await client.sendRequest(request)).model, "backup");
    return main.calls.length === 0;
  });

describe("outlier detection", concurrent, () => {
  gatewayTest("an outage opens the breaker, and a probe closes it", defaults, async (run) => {
    const { client, main } = run;
    main.setScript(serverError);
    await runSequentially(3, () => client.sendRequest());
    assert.equal(main.calls.length, 9, "three failed requests are not significant");
    await waitUntilBypassed(run);
    main.setScript(replyWithAnswer());
    await waitUntil("a probe", async () => (await client.sendRequest()).model === "main");
    await runSequentially(5, async () => assertAnswered(await client.sendRequest()));
  });

  gatewayTest("probes back off", defaults, async (run) => {
    const { client, main } = run;
    main.setScript(serverError);
    await waitUntilBypassed(run);
    await waitUntil("two probes", () => client.sendRequest().then(() => main.calls.length >= 2));
    const intervalMs = main.calls[1].receivedAt - main.calls[0].receivedAt;
    assert.ok(intervalMs > 2500, `the second probe followed after ${intervalMs} ms`);
  });

  gatewayTest(
    "with 30% failures and no fallback, every request is answered",
    { ...defaults, models: { main: {} } },
    async ({ client, main }) => {
      const outcomes = "..x.x....xxx......x...x.xx......xxxx....";
      let callIndex = 0;
      main.setScript((exchange) =>
        (outcomes[callIndex++ % outcomes.length] === "x" ? serverError : replyWithAnswer())(exchange),
      );
      await runSequentially(100, async () => assert.equal((await postRequest(client)).status, 200));
    },
  );

  gatewayTest(
    "with no fallback, calls are throttled, but never to zero",
    { ...defaults, models: { main: {} } },
    async ({ client, main }) => {
      const sendRequests = (count) => runConcurrently(count, () => postRequest(client, NO_REPAIRS));
      main.setScript(serverError);
      await runSequentially(10, () => sendRequests(1));
      clearCalls(main);
      await sendRequests(40);
      assert.ok(main.calls.length < 20, `${main.calls.length} of 40 calls were admitted`);
      clearCalls(main);
      await waitUntil("more calls", () => sendRequests(1).then(() => main.calls.length >= 2));
      main.setScript(replyWithAnswer());
      assert.equal((await client.sendRequest()).text, ANSWER);
    },
  );

  gatewayTest(
    "the throttle admits most calls while most succeed",
    { ...defaults, models: { main: {} } },
    async ({ client, main }) => {
      await runSequentially(40, () => postRequest(client));
      clearCalls(main);
      main.setScript(serverError);
      await runSequentially(12, () => postRequest(client, NO_REPAIRS));
      assert.ok(main.calls.length >= 10, `${main.calls.length} of 12 calls were admitted`);
    },
  );

  for (const stream of [false, true]) {
    gatewayTest(
      `abandoned calls open the breaker (stream = ${stream})`,
      { ...defaults, stream, breaker: { cooldown: "5m" } },
      async (run) => {
        await abandonCalls(run.client, run.main, 8, 800);
        await waitUntil("the ledger", async () => (await run.gateway.readLedger()).length === 8);
        run.main.setScript(replyWithAnswer());
        assert.equal((await run.client.sendRequest()).model, "backup");
      },
    );

    const withoutHedgeBudget = { ...defaults, ...withHedging({ max_ratio: 0 }), stream };
    gatewayTest(
      `overdue calls open the breaker, and move on with no hedge budget (stream = ${stream})`,
      withoutHedgeBudget,
      async (run) => {
        const { client, main } = run;
        await warmUp(run, main);
        main.setScript(neverRespond);
        const replies = await runConcurrently(15, () => client.sendRequest());
        assert.deepEqual(
          replies.map(({ model }) => model),
          Array(15).fill("backup"),
        );
        assert.ok(main.calls.length <= 15, `${main.calls.length} calls`);
        await waitForClose(...main.calls);
        await waitUntilBypassed(run);
      },
    );
  }

  gatewayTest("calls abandoned within the normal latency do not open the breaker", defaults, async (run) => {
    await warmUp(run, run.main, { latencyMs: 4000 });
    await abandonCalls(run.client, run.main, 10, 700);
    run.main.setScript(replyWithAnswer());
    assertAnswered(await run.client.sendRequest());
  });

  gatewayTest(
    "failures_in_a_row and cooldown apply",
    { ...defaults, breaker: { failures_in_a_row: 2, cooldown: "5m" } },
    async ({ client, main }) => {
      main.setScript(serverError);
      await runSequentially(2, () => client.sendFailingRequest(NO_REPAIRS));
      main.setScript(replyWithAnswer());
      assert.deepEqual([(await client.sendRequest()).model, main.calls.length], ["backup", 2]);
    },
  );

  const rateBreaker = { failures_in_a_row: 1000, failure_rate: 0.4, least_calls: 30, cooldown: "5m" };
  gatewayTest(
    "failure_rate and least_calls apply",
    { ...defaults, breaker: rateBreaker },
    async ({ client, main }) => {
      main.setScript((exchange) => (main.calls.length % 2 ? replyWithAnswer() : serverError)(exchange));
      await runSequentially(30, () => postRequest(client, NO_REPAIRS));
      assert.deepEqual([(await client.sendRequest()).model, main.calls.length], ["backup", 30]);
    },
  );
});

describe("failures of one client key", concurrent, () => {
  const env = { ...KEY_ENVIRONMENT, CAT: "fake-cat-key-0123456789" };
  const withKeys = { ...defaults, keys: { ...TWO_KEYS, cat: { key_env: "CAT" } }, env };
  /** Returns request options for the key `name`. The prompt is the name, which the provider can match. */
  const withCaller = (name, headers) => ({
    history: [{ role: "user", text: name }],
    headers: { ...chat.getKeyHeaders(env[name]), ...headers },
  });
  const failForAnn = (step) => (exchange) =>
    (exchange.call.raw.includes('"ANN"') ? step : replyWithAnswer())(exchange);
  const assertBobUnaffected = ({ client }) =>
    runSequentially(5, async () => assertAnswered(await client.sendRequest(withCaller("BOB"))));

  const failures = {
    "500s": serverError,
    "429s": replyWithFailure("rate_limited"),
    "429s with Retry-After": replyWithFailure("rate_limited", { headers: { "retry-after": "60" } }),
    "503s with Retry-After": replyWithFailure("overloaded", { headers: { "retry-after": "60" } }),
  };
  for (const [name, step] of Object.entries(failures)) {
    for (const [target, models] of Object.entries({
      "a model": withFallback(),
      "a pool": withFallback(createPriorityPool()),
    })) {
      gatewayTest(`${name} on ${target} do not affect another key`, { ...withKeys, models }, async (run) => {
        const [primary, secondary] = run.main ? [run.main] : [run.east, run.west];
        [primary, secondary].forEach((provider) => provider?.setScript(failForAnn(step)));
        await runSequentially(3, () => runConcurrently(10, () => postRequest(run.client, withCaller("ANN"))));
        clearCalls(primary);
        await assertBobUnaffected(run);
        assert.equal(primary.calls.length, 5);
      });
    }
  }

  gatewayTest("abandoned calls do not affect another key", withKeys, async (run) => {
    await abandonCalls(run.client, run.main, 12, 800, withCaller("ANN"));
    run.main.setScript(failForAnn(neverRespond));
    await assertBobUnaffected(run);
  });

  gatewayTest(
    "hangs leave another key its hedges",
    { ...withKeys, ...withHedging({ max_ratio: 0.001 }), models: { main: createPriorityPool() } },
    async (run) => {
      const { client, east } = run;
      await warmUp(run, east, withCaller("BOB"));
      east.setScript(neverRespond);
      // Too few calls to open the key's breaker, after which its hedges would be free.
      const controller = new AbortController();
      const pendingReplies = Array.from({ length: 4 }, () =>
        client.sendRequest({ ...withCaller("ANN"), signal: controller.signal }).catch(() => {}),
      );
      await Promise.race(pendingReplies);
      // The hedge budget refills in 30 s, so a call that has to wait for it fails.
      const reply = await client.sendRequest({ ...withCaller("BOB"), signal: AbortSignal.timeout(15_000) });
      assert.deepEqual([reply.text, getRepairs(reply)], [ANSWER, ["hedge"]]);
      controller.abort();
    },
  );

  gatewayTest(
    "slow calls do not move another key's traffic",
    { ...withKeys, models: { main: { deployments: { east: {}, west: {} } } } },
    async ({ client, east }) => {
      const sendInSession = (name, index) =>
        postRequest(client, withCaller(name, { "x-session-id": `s${index}` }));
      const countBobCalls = async () => {
        clearCalls(east);
        await runSequentially(40, (index) => sendInSession("BOB", index));
        return east.calls.length;
      };
      east.setScript(failForAnn(withDelay(3000, replyWithAnswer())));
      const expectedCount = await countBobCalls();
      await runConcurrently(40, (index) => sendInSession("ANN", index));
      assert.equal(await countBobCalls(), expectedCount);
    },
  );

  gatewayTest(
    "two keys confirm an outage for a third",
    { ...withKeys, breaker: { cooldown: "5m" } },
    async ({ client, main }) => {
      main.setScript(serverError);
      await runSequentially(12, (index) => client.sendRequest(withCaller(index % 2 ? "ANN" : "BOB")));
      clearCalls(main);
      assert.deepEqual(
        [(await client.sendRequest(withCaller("CAT"))).model, main.calls.length],
        ["backup", 0],
      );
    },
  );

  gatewayTest(
    "a second key confirms an outage after the first key's breaker opened",
    { ...withKeys, breaker: { cooldown: "5m" } },
    async ({ client, main }) => {
      main.setScript(serverError);
      await runSequentially(16, (index) => client.sendRequest(withCaller(index < 8 ? "ANN" : "BOB")));
      clearCalls(main);
      assert.deepEqual(
        [(await client.sendRequest(withCaller("CAT"))).model, main.calls.length],
        ["backup", 0],
      );
    },
  );

  gatewayTest("two keys confirm a Retry-After for a third", withKeys, async ({ client, main }) => {
    main.setScript(failures["429s with Retry-After"]);
    for (const name of ["ANN", "BOB", "CAT"]) await client.sendRequest(withCaller(name));
    assert.equal(main.calls.length, 2);
  });

  const withSmallBudget = {
    ...withKeys,
    ...withHedging({}, { retry_budget: { floor: 3, ratio: 0, refill: "1h" } }),
    breaker: { failures_in_a_row: 1000, failure_rate: 1, least_calls: 64 },
    models: { ...withFallback(), other: {} },
  };
  for (const [scope, name, model] of [
    ["another key", "BOB", "main"],
    ["another provider", "ANN", "other"],
  ]) {
    gatewayTest(`an exhausted retry budget leaves retries for ${scope}`, withSmallBudget, async (run) => {
      run.main.setScript(serverError);
      await runSequentially(6, () => run.client.sendRequest(withCaller("ANN")));
      assert.equal(run.main.calls.length, 6 + 3);
      run[model].setScript(serverError, replyWithAnswer());
      const reply = await run.client.sendRequest({ ...withCaller(name), model });
      assertAnswered(reply, { attempts: 2, repairs: ["wait"] });
    });
  }
});

describe("stalls and timeouts", concurrent, () => {
  const stallingModels = {
    "the fallback": withFallback({ idle_timeout: "1s" }),
    "another deployment": withFallback(createPriorityPool({ idle_timeout: "1s" })),
  };
  for (const [target, models] of Object.entries(stallingModels)) {
    gatewayTests(
      `after one stall, a stream resumes on ${target}`,
      { ...defaults, models, modes: STREAMING },
      async (run) => {
        const [stalled, other] = run.main ? [run.main, run.backup] : [run.east, run.west];
        stalled.setScript(stallAfterHead());
        other.setScript(continueText);
        const reply = await run.client.sendRequest();
        assert.deepEqual([reply.receivedText, ...getCallCounts(stalled, other)], [HEAD + TAIL, 1, 1]);
        assertValidStream(run.dialect, reply);
      },
    );
  }

  const timeoutCases = [
    ["reply_timeout", "a model", {}],
    ["reply_timeout", "a pool", createPriorityPool()],
    ["first_output_timeout", "a model", {}],
  ];
  for (const [timeoutKey, target, main] of timeoutCases) {
    const options = {
      ...withHedging({}, { deadline: "6s", [timeoutKey]: "6s" }),
      models: withFallback(main),
      stream: timeoutKey !== "reply_timeout",
    };
    gatewayTest(
      `${timeoutKey} equal to deadline leaves time for the fallback of ${target}`,
      options,
      async (run) => {
        [run.main, run.east, run.west].forEach((provider) => provider?.setScript(neverRespond));
        const replies = await runConcurrently(20, () => run.client.sendRequest());
        assert.deepEqual(
          replies.map(({ model }) => model),
          Array(20).fill("backup"),
        );
      },
    );
  }

  const endWithoutStopReason = streamInterruptions["a clean early end"];
  const malformedSteps = {
    "the same text": interruptStream(endWithoutStopReason, HEAD),
    "new text": (exchange) =>
      interruptStream(endWithoutStopReason, ` Part ${exchange.call.raw.length} follows.`)(exchange),
    "no text": interruptStream(endWithoutStopReason),
  };
  for (const [name, step] of Object.entries(malformedSteps)) {
    gatewayTests(
      `a provider that sends ${name} and never a stop reason gets fewer than 8 calls`,
      { ...defaults, models: { main: {} }, modes: STREAMING },
      async ({ client, dialect, main }) => {
        main.setScript(step);
        assert.ok(dialect.isError((await client.sendFailingRequest()).body));
        assert.ok(main.calls.length < 8, `${main.calls.length} calls`);
      },
    );
  }
});
