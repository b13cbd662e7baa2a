import assert from "node:assert/strict";

import { assertAnswered, assertProviderError } from "./support/client.js";
import {
  neverRespond,
  replyWithAnswer,
  replyWithFailure,
  replyWithRawBody,
  resetConnection,
} from "./support/replies.js";
import { defineSuite, NON_STREAMING, withFallback } from "./support/suite.js";

const shortTimeouts = { reply_timeout: "500ms", first_output_timeout: "500ms" };

defineSuite("retries", { recovery: { max_backoff: "40ms" } }, (test) => {
  const transientFailures = {
    "an overload": replyWithFailure("overloaded"),
    "a server error": replyWithFailure("server_error"),
    "a rate limit": replyWithFailure("rate_limited"),
    "an empty 200": replyWithRawBody(""),
    "a malformed 200": replyWithRawBody("<html>It works</html>"),
  };
  for (const [name, fault] of Object.entries(transientFailures)) {
    test(`${name} is retried unchanged`, { models: withFallback() }, async ({ client, main, backup }) => {
      main.setScript(fault, replyWithAnswer());
      assertAnswered(await client.sendRequest(), { attempts: 2, repairs: ["wait"] });
      assert.deepEqual(main.calls[1].raw, main.calls[0].raw);
      assert.equal(backup.calls.length, 0);
    });
  }

  test("a reset is retried", async ({ client, main }) => {
    main.setScript(resetConnection, replyWithAnswer());
    assert.equal((await client.sendRequest()).stop, "complete");
    assert.equal(main.calls.length, 2);
  });

  for (const [header, value, minDelayMs] of [
    ["retry-after-ms", "300", 300],
    ["retry-after", "1", 1000],
  ]) {
    test(
      `no retry is sent before the ${header} delay`,
      { modes: NON_STREAMING },
      async ({ client, main }) => {
        main.setScript(replyWithFailure("rate_limited", { headers: { [header]: value } }), replyWithAnswer());
        assertAnswered(await client.sendRequest(), { attempts: 2, repairs: ["wait"] });
        assert.ok(main.calls[1].receivedAt - main.calls[0].receivedAt >= minDelayMs);
      },
    );
  }

  test("with no fallback, retries stop at the attempt limit", async ({ client, dialect, main }) => {
    main.setScript(replyWithFailure("overloaded"));
    // The SDK's own retries must not multiply the gateway's.
    assertProviderError(await client.sendFailingRequest({ maxRetries: 2 }), dialect.buildError("overloaded"));
    assert.equal(main.calls.length, 8);
  });

  test(
    "waits double, with jitter, and none follows the last attempt",
    { modes: NON_STREAMING },
    async (run) => {
      run.main.setScript(replyWithFailure("server_error"));
      const rows = await run.gateway.waitForAttempts(await run.client.sendFailingRequest());
      const maxWaitsMs = [10, 20, 40, 40, 40, 40, 40, 0];
      assert.equal(rows.length, maxWaitsMs.length);
      rows.forEach(({ wait_ms }, index) => {
        assert.ok(
          wait_ms >= maxWaitsMs[index] / 2 && wait_ms <= maxWaitsMs[index],
          `wait ${index + 1}: ${wait_ms} ms`,
        );
      });
    },
  );

  test("no wait starts that would end past the deadline", async ({ client, dialect, main }) => {
    main.setScript(replyWithFailure("rate_limited", { headers: { "retry-after": "8" } }), replyWithAnswer());
    const error = await client.sendFailingRequest({ headers: { "x-tsugi-deadline": "5s" } });
    assertProviderError(error, dialect.buildError("rate_limited"));
    assert.ok(Number(error.headers.get("retry-after")) > 0);
    assert.equal(main.calls.length, 1);
  });

  test(
    "a timeout is retried once if there is no fallback",
    { models: { main: shortTimeouts } },
    async (run) => {
      run.main.setScript(neverRespond);
      const error = await run.client.sendFailingRequest();
      assert.equal(error.status, 504);
      assert.ok(run.dialect.isError(error.body));
      assert.equal(run.main.calls.length, 2);
    },
  );

  test(
    "a timeout switches immediately",
    { models: withFallback(shortTimeouts) },
    async ({ client, main }) => {
      main.setScript(neverRespond);
      assertAnswered(await client.sendRequest(), { attempts: 2, repairs: ["switch"] });
    },
  );

  for (const kind of ["invalid_request", "content_blocked", "auth"]) {
    test(`${kind} is returned to the caller immediately`, { models: withFallback() }, async (run) => {
      run.main.setScript(replyWithFailure(kind), replyWithAnswer());
      assertProviderError(await run.client.sendFailingRequest(), run.dialect.buildError(kind));
      assert.deepEqual([run.main.calls.length, run.backup.calls.length], [1, 0]);
    });
  }

  test("a refusal in a 200 is delivered, with no fallback", { models: withFallback() }, async (run) => {
    run.main.setScript(replyWithAnswer({ stop: "blocked" }));
    assert.equal((await run.client.sendRequest()).stop, "blocked");
    assert.deepEqual([run.main.calls.length, run.backup.calls.length], [1, 0]);
  });

  test("x-tsugi-repairs: none turns repairs off", { models: withFallback() }, async (run) => {
    run.main.setScript(replyWithFailure("overloaded"), replyWithAnswer());
    const error = await run.client.sendFailingRequest({ headers: { "x-tsugi-repairs": "none" } });
    assert.equal(error.status, run.dialect.buildError("overloaded").status);
    assert.deepEqual([run.main.calls.length, run.backup.calls.length], [1, 0]);
  });

  test("x-tsugi-repairs allows only what it lists", { models: withFallback() }, async ({ client, main }) => {
    main.setScript(replyWithFailure("overloaded"));
    const reply = await client.sendRequest({ headers: { "x-tsugi-repairs": "switch, compact" } });
    assertAnswered(reply, { attempts: 2, repairs: ["switch"] });
  });

  test(
    "a header cannot widen a model's repairs",
    { models: withFallback({ repairs: ["wait"] }) },
    async (run) => {
      run.main.setScript(replyWithFailure("overloaded"));
      await run.client.sendFailingRequest({ headers: { "x-tsugi-repairs": "wait, switch" } });
      assert.deepEqual([run.main.calls.length, run.backup.calls.length], [8, 0]);
    },
  );
});

const recovery = {
  max_attempts: 4,
  deadline: "5s",
  budgets: { overloaded: 0, server_error: 1 },
  rules: [{ pattern: "gremlins", class: "overloaded" }],
};

defineSuite("the operator's own policy", { recovery }, (test) => {
  test("each class has its own retry limit", { models: withFallback() }, async ({ client, main }) => {
    main.setScript(replyWithFailure("overloaded"));
    assertAnswered(await client.sendRequest(), { attempts: 2, repairs: ["switch"] });
    main.setScript(replyWithFailure("server_error"));
    assertAnswered(await client.sendRequest(), { attempts: 3, repairs: ["wait", "switch"] });
  });

  test("max_attempts covers all models", { models: withFallback() }, async ({ client, main, backup }) => {
    main.setScript(replyWithFailure("rate_limited"));
    backup.setScript(replyWithFailure("rate_limited"));
    await client.sendFailingRequest();
    assert.deepEqual([main.calls.length, backup.calls.length], [3, 1]);
  });

  test("the deadline needs no header", async ({ client, main }) => {
    main.setScript(replyWithFailure("rate_limited", { headers: { "retry-after": "8" } }), replyWithAnswer());
    assert.equal((await client.sendFailingRequest()).status, 429);
  });

  test("a rule changes an error's class", { models: withFallback() }, async ({ client, main }) => {
    main.setScript(
      replyWithRawBody('{"error":{"message":"There are gremlins in the rack."}}', { status: 400 }),
    );
    assertAnswered(await client.sendRequest(), { attempts: 2, repairs: ["switch"] });
  });
});
