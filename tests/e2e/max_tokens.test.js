import assert from "node:assert/strict";

import { assertAnswered, getRepairs } from "./support/client.js";
import { PARTIAL, replyRequiringTokens, replyWithAnswer, replyWithFailure } from "./support/replies.js";
import { defineSuite, NON_STREAMING, STREAMING } from "./support/suite.js";

const getSentMaxTokens = ({ dialect, calls }) => calls.map(({ body }) => dialect.getMaxTokens(body));

defineSuite("max output tokens", {}, (test) => {
  const lowered = { attempts: 2, repairs: ["lower_budget"] };

  test("max output tokens above the model's limit is lowered to that limit", async ({ client, main }) => {
    main.setScript(
      replyWithFailure("output_budget_too_large", { maxTokens: 20_000, limit: 8192 }),
      replyWithAnswer(),
    );
    assertAnswered(await client.sendRequest({ maxTokens: 20_000 }), lowered);
    assert.deepEqual(getSentMaxTokens(main), [20_000, 8192]);
  });

  test("max output tokens above the remaining context window is lowered, and the messages are unchanged", async ({
    client,
    main,
  }) => {
    main.setScript(
      replyWithFailure("output_budget_too_large", { window: 32_000, input: 22_000, maxTokens: 16_000 }),
      replyWithAnswer(),
    );
    assertAnswered(await client.sendRequest({ maxTokens: 16_000 }), lowered);
    const [, maxTokens] = getSentMaxTokens(main);
    assert.ok(maxTokens > 9000 && maxTokens <= 10_000, `lowered to ${maxTokens}`);
    assert.deepEqual(...main.calls.map(({ body }) => main.dialect.getHistory(body)));
  });

  test("the same lowered limit is not tried twice", async ({ client, main }) => {
    main.setScript(replyWithFailure("output_budget_too_large", { maxTokens: 20_000, limit: 8192 }));
    assert.equal((await client.sendFailingRequest({ maxTokens: 20_000 })).status, 400);
    assert.equal(new Set(getSentMaxTokens(main)).size, main.calls.length);
  });

  test(
    "a truncated answer is regenerated with twice the max output tokens",
    { modes: NON_STREAMING },
    async ({ client, main }) => {
      main.setScript(replyRequiringTokens(6000));
      assertAnswered(await client.sendRequest({ maxTokens: 4096 }), {
        attempts: 2,
        repairs: ["raise_budget"],
      });
      assert.deepEqual(getSentMaxTokens(main), [4096, 8192]);
    },
  );

  test(
    "a stream truncated before any output is regenerated",
    { modes: STREAMING },
    async ({ client, main }) => {
      main.setScript(replyWithAnswer({ text: "", stop: "cut", outputTokens: 2000 }), replyWithAnswer());
      assertAnswered(await client.sendRequest({ maxTokens: 2000 }), {
        attempts: 2,
        repairs: ["raise_budget"],
      });
    },
  );

  const capped = { modes: NON_STREAMING, models: { main: { max_output: 5000 } } };
  test("raised max output tokens stays within the model's limit", capped, async ({ client, main }) => {
    main.setScript(replyRequiringTokens(4500));
    assert.equal((await client.sendRequest({ maxTokens: 4096 })).stop, "complete");
    assert.deepEqual(getSentMaxTokens(main), [4096, 5000]);
  });

  test("an unbounded answer bills at most four times max output tokens, and is reported as truncated", async ({
    client,
    main,
  }) => {
    main.setScript(replyRequiringTokens(Infinity));
    assert.equal((await client.sendRequest({ maxTokens: 2000 })).stop, "cut");
    assert.ok(
      getSentMaxTokens(main).reduce((sum, maxTokens) => sum + maxTokens) <= 8000,
      `${getSentMaxTokens(main)}`,
    );
  });

  test("max output tokens under 1,024 is not raised", async ({ client, main }) => {
    main.setScript(replyRequiringTokens(1500));
    const reply = await client.sendRequest({ maxTokens: 1023 });
    assert.deepEqual([reply.text, reply.stop, getRepairs(reply)], [PARTIAL, "cut", []]);
    assert.deepEqual(getSentMaxTokens(main), [1023]);
  });

  test("output that only repeats itself is not extended", async ({ client, main }) => {
    main.setScript(
      replyWithAnswer({ text: "I will check again. ".repeat(400), stop: "cut", outputTokens: 2000 }),
    );
    assert.equal((await client.sendRequest({ maxTokens: 2000 })).stop, "cut");
    assert.equal(main.calls.length, 1);
  });

  test(
    "the truncated answer is returned if the regeneration fails",
    { modes: NON_STREAMING },
    async ({ client, main }) => {
      main.setScript(replyRequiringTokens(3000), replyWithFailure("invalid_request"));
      const { text, stop } = await client.sendRequest({ maxTokens: 2000 });
      assert.deepEqual([text, stop], [PARTIAL, "cut"]);
    },
  );
});
