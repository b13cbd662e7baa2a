import assert from "node:assert/strict";

import { assertAnswered, assertProviderError } from "./support/client.js";
import { chat } from "./support/dialects/index.js";
import { CALLER_KEY, OPERATOR_KEY, operatorKeySettings } from "./support/gateway.js";
import { createConversation, TOOLS } from "./support/histories.js";
import { replyWithAnswer, replyWithFailure } from "./support/replies.js";
import { defineSuite, withFallback } from "./support/suite.js";

const switched = { attempts: 2, repairs: ["switch"] };

defineSuite("failover", {}, (test) => {
  for (const kind of ["overloaded", "server_error", "rate_limited"]) {
    test(`${kind} switches after the third failure`, { models: withFallback() }, async (run) => {
      run.main.setScript(replyWithFailure(kind));
      const reply = await run.client.sendRequest();
      assertAnswered(reply, { attempts: 4, repairs: ["wait", "switch"] });
      assert.equal(reply.model, "backup");
      assert.equal(reply.headers.get("x-tsugi-model"), run.backup.name);
      assert.deepEqual(run.backup.calls[0].body, { ...run.main.calls[0].body, model: "backup" });
    });
  }

  for (const kind of ["quota_exhausted", "model_unavailable"]) {
    test(`${kind} switches immediately`, { models: withFallback() }, async ({ client, main }) => {
      main.setScript(replyWithFailure(kind), replyWithAnswer());
      assertAnswered(await client.sendRequest(), switched);
    });

    test(`${kind} stops where no fallback is listed`, { models: { main: {}, other: {} } }, async (run) => {
      run.main.setScript(replyWithFailure(kind), replyWithAnswer());
      assertProviderError(await run.client.sendFailingRequest(), run.dialect.buildError(kind));
      assert.deepEqual([run.main.calls.length, run.other.calls.length], [1, 0]);
    });
  }

  test(
    "a Retry-After delay of over 10 s switches immediately",
    { models: withFallback() },
    async ({ client, main }) => {
      main.setScript(replyWithFailure("rate_limited", { headers: { "retry-after": "11" } }));
      assertAnswered(await client.sendRequest(), switched);
    },
  );

  test("the first cause is reported if the switch fails too", { models: withFallback() }, async (run) => {
    run.main.setScript(replyWithFailure("quota_exhausted"));
    run.backup.setScript(replyWithFailure("model_unavailable"));
    assertProviderError(await run.client.sendFailingRequest(), run.dialect.buildError("quota_exhausted"));
  });

  const incompatibleCases = {
    window: [{ window: 3000 }, { history: createConversation(20) }],
    tools: [{ tools: false }, { tools: TOOLS }],
    images: [
      { images: false },
      { history: [{ role: "user", text: "What is this?", image: "iVBORw0KGgo=" }] },
    ],
    "structured output": [{ structured_output: false }, { schema: { type: "object" } }],
  };
  for (const [capability, [incompatibleModel, request]] of Object.entries(incompatibleCases)) {
    const models = { ...withFallback({ fallbacks: ["unfit", "backup"] }), unfit: incompatibleModel };
    test(`a fallback without the ${capability} is skipped`, { models }, async (run) => {
      run.main.setScript(replyWithFailure("model_unavailable"));
      run.backup.setScript(replyWithAnswer({ text: "{}" }));
      assert.equal((await run.client.sendRequest(request)).text, "{}");
      assert.deepEqual([run.unfit.calls.length, run.backup.calls.length], [0, 1]);
    });
  }

  test(
    "max output tokens is clamped to the fallback's limit",
    { models: withFallback({}, { max_output: 4096 }) },
    async (run) => {
      run.main.setScript(replyWithFailure("model_unavailable"));
      await run.client.sendRequest({ maxTokens: 8000 });
      assert.equal(run.dialect.getMaxTokens(run.backup.calls[0].body), 4096);
    },
  );

  const renamedFieldOptions = {
    dialects: [chat],
    models: withFallback({}, { budget_field: "max_completion_tokens" }),
  };
  test(
    "max output tokens uses the fallback's field name",
    renamedFieldOptions,
    async ({ client, main, backup }) => {
      main.setScript(replyWithFailure("model_unavailable"));
      await client.sendRequest({ maxTokens: 3000 });
      const { max_tokens, max_completion_tokens } = backup.calls[0].body;
      assert.deepEqual([max_tokens, max_completion_tokens], [undefined, 3000]);
    },
  );
});

function assertSentOnly(key, { calls: [{ headers }] }) {
  assert.equal(headers["x-api-key"] ?? headers.authorization.replace("Bearer ", ""), key);
  assert.ok(!JSON.stringify(headers).includes(key === CALLER_KEY ? OPERATOR_KEY : CALLER_KEY));
}

defineSuite("keys", {}, (test) => {
  const withOperatorKey = { provider: operatorKeySettings };
  const accountHeaders = { "openai-organization": "org-private", "anthropic-organization-id": "org-private" };

  test("the caller's key is sent only to the requested provider", { models: withFallback() }, async (run) => {
    run.main.setScript(replyWithFailure("quota_exhausted"));
    assertAnswered(await run.client.sendRequest(), switched);
    assertSentOnly(CALLER_KEY, run.main);
    assertSentOnly(OPERATOR_KEY, run.backup);
  });

  test(
    "an invalid operator key causes a switch",
    { models: withFallback(withOperatorKey) },
    async ({ client, main }) => {
      main.setScript(replyWithFailure("auth"), replyWithAnswer());
      assertAnswered(await client.sendRequest(), switched);
    },
  );

  test(
    "the operator's auth error is hidden",
    { models: { main: withOperatorKey } },
    async ({ client, dialect, main }) => {
      main.setScript(replyWithFailure("auth", { headers: accountHeaders }));
      const { status, body, headers } = await client.sendFailingRequest();
      assert.ok(status >= 500, `status ${status} would blame the caller`);
      assert.ok(dialect.isError(body));
      assert.doesNotMatch(JSON.stringify([body, ...headers]), /\*hint|org-private/);
      assert.equal(main.calls.length, 1);
    },
  );

  test(
    "the operator's account headers are hidden",
    { models: { main: withOperatorKey } },
    async ({ client, main }) => {
      main.setScript(replyWithAnswer({ headers: accountHeaders }));
      assert.doesNotMatch(JSON.stringify([...(await client.sendRequest()).headers]), /org-private/);
    },
  );

  test("a caller sees its own account's headers", async ({ client, main }) => {
    main.setScript(replyWithAnswer({ headers: accountHeaders }));
    assert.equal((await client.sendRequest()).headers.get("openai-organization"), "org-private");
  });
});
