import assert from "node:assert/strict";
import { describe } from "node:test";

import { KEY_ENVIRONMENT, postRequest, TWO_KEYS, withClientKey } from "./support/billing.js";
import { assertAnswered, getRepairs } from "./support/client.js";
import { enforceContextWindow, replyWithSummaries } from "./support/context_window.js";
import { chat, dialects, messages, responses } from "./support/dialects/index.js";
import { gatewayTest, gatewayTests, runConcurrently, withSession } from "./support/environment.js";
import { CALLER_KEY, OPERATOR_KEY } from "./support/gateway.js";
import { clearCalls, createPriorityPool, getCallCounts, withHedging } from "./support/hedging.js";
import { createConversation, SYSTEM, TOOLS } from "./support/histories.js";
import { waitUntil } from "./support/process.js";
import {
  ANSWER,
  replyWithAnswer,
  replyWithFailure,
  replyWithRawBody,
  resetConnection,
  withDelay,
} from "./support/replies.js";
import { assertValidStream } from "./support/stream_validation.js";
import { NON_STREAMING, withFallback } from "./support/suite.js";

const concurrent = { concurrency: 4 };
const evenPool = { deployments: { east: {}, west: {} } };
const withModels = (models, options) => ({ ...withHedging(), models, ...options });
const withPool = (pool, options) => withModels({ main: pool }, options);

/** Sends one request, which must make one call. Returns the name of the deployment that received it. */
async function getDeployment({ client, east, west }, request) {
  clearCalls(east, west);
  await client.sendRequest(request);
  assert.equal(east.calls.length + west.calls.length, 1);
  return east.calls.length > 0 ? "east" : "west";
}

/** Sends one request in each of `count` sessions. Returns the share that `east` received. */
async function measureEastShare({ client, east, west }, count = 60) {
  clearCalls(east, west);
  for (let offset = 0; offset < count; offset += 10) {
    await runConcurrently(10, async (index) => {
      const reply = await postRequest(client, withSession(`session-${offset + index}`));
      assert.equal(reply.status, 200, reply.text);
    });
  }
  return east.calls.length / count;
}

/** Returns the options of a request that the pool routes to `deployment`. */
async function findSession(run, deployment, options = {}) {
  for (let index = 0; ; ++index) {
    const request = withSession(`session-${index}`, options.headers);
    if ((await getDeployment(run, request)) === deployment) return request;
  }
}

describe("pool routing", concurrent, () => {
  gatewayTest(
    "follows the weights, and sends each deployment its own id",
    withPool({ deployments: { east: { weight: 3, id: "kiln-e" }, west: {} } }),
    async (run) => {
      const share = await measureEastShare(run, 200);
      assert.ok(share > 0.65 && share < 0.85, `east has a share of ${share}`);
      assert.deepEqual([run.east.calls[0].body.model, run.west.calls[0].body.model], ["kiln-e", "main"]);
    },
  );

  gatewayTest(
    "uses priority 2 only after every deployment of priority 1",
    withPool({ deployments: { spare: { priority: 2, weight: 1000 }, east: {}, west: {} } }),
    async (run) => {
      const { client, east, west, spare } = run;
      await measureEastShare(run, 30);
      east.setScript(replyWithFailure("overloaded"));
      await measureEastShare(run, 10);
      assert.equal(spare.calls.length, 0);
      west.setScript(replyWithFailure("overloaded"));
      assertAnswered(await client.sendRequest(), { attempts: 3, repairs: ["switch"] });
      assert.equal(spare.calls.length, 1);
    },
  );

  /** Asserts that requests from `buildTurn(conversation, turn)` stay together, on either deployment. */
  async function assertAffinity(run, buildTurn) {
    const used = new Set();
    for (let conversation = 0; conversation < 6 || used.size < 2; ++conversation) {
      assert.ok(conversation < 30, `only ${[...used]} is used`);
      const turns = [];
      for (let turn = 0; turn < 3; ++turn)
        turns.push(await getDeployment(run, buildTurn(conversation, turn)));
      assert.deepEqual(turns, Array(3).fill(turns[0]), `conversation ${conversation}`);
      used.add(turns[0]);
    }
  }
  const buildHistory = (conversation, turn) =>
    createConversation(turn, 8).with(0, { role: "user", text: `Task ${conversation}.` });
  const nonStreaming = withPool(evenPool, { modes: NON_STREAMING });

  gatewayTests("keeps a session on one deployment", nonStreaming, (run) =>
    assertAffinity(run, (session, turn) => ({
      ...withSession(`s${session}`),
      history: buildHistory(turn, 0),
    })),
  );

  for (const system of [undefined, SYSTEM]) {
    gatewayTests(
      `keeps a conversation ${system ? "with" : "without"} a system prompt on one deployment`,
      nonStreaming,
      (run) =>
        assertAffinity(run, (conversation, turn) => ({ system, history: buildHistory(conversation, turn) })),
    );
  }

  const markerForms = {
    "between blocks": (text) => [{ type: "text", text }],
    "and earlier messages become strings": (text) => text,
  };
  for (const [name, encodeUnmarked] of Object.entries(markerForms)) {
    for (const dialect of [messages, chat]) {
      gatewayTest(
        `keeps a conversation when cache_control moves ${name} (${dialect.name})`,
        withPool(evenPool, { dialect }),
        (run) =>
          assertAffinity(run, (conversation, turn) => ({
            extra: {
              messages: buildHistory(conversation, turn).map(({ role, text }, index) => ({
                role,
                content:
                  index === 2 * turn
                    ? [{ type: "text", text, cache_control: { type: "ephemeral" } }]
                    : encodeUnmarked(text),
              })),
            },
          })),
      );
    }
  }

  gatewayTest("keeps a session after a restart, and after one failure", withPool(evenPool), async (run) => {
    const session = await findSession(run, "west");
    await run.gateway.stop();
    await run.gateway.launch();
    assert.equal(await getDeployment(run, session), "west");
    run.west.setScript(replyWithFailure("server_error"), replyWithAnswer());
    assertAnswered(await run.client.sendRequest(session), { attempts: 2, repairs: ["switch"] });
    assert.equal(await getDeployment(run, session), "west");
  });

  gatewayTest(
    "sends the caller's key only to the first provider",
    withPool(createPriorityPool({ east: { provider: { api_key_env: undefined } } })),
    async ({ client, east, west }) => {
      east.setScript(replyWithFailure("overloaded"));
      await client.sendRequest();
      assert.deepEqual(
        [east, west].map(({ calls }) => calls[0].headers.authorization),
        [`Bearer ${CALLER_KEY}`, `Bearer ${OPERATOR_KEY}`],
      );
    },
  );
});

describe("failover in a pool", concurrent, () => {
  // A request that waited for a backoff would time out.
  const withLongBackoff = {
    ...withHedging({}, { backoff: "2m" }),
    models: withFallback(createPriorityPool()),
  };

  gatewayTests(
    "tries the next deployment before any backoff or fallback",
    withLongBackoff,
    async ({ gateway, client, east, west, backup }) => {
      // The reset is first, because on a reused connection it is retried as a stale connection.
      const failures = [
        resetConnection,
        ...["overloaded", "server_error", "rate_limited", "model_unavailable"].map((kind) =>
          replyWithFailure(kind),
        ),
        replyWithFailure("rate_limited", { headers: { "retry-after": "5" } }),
      ];
      let reply;
      for (const failure of failures) {
        east.setScript(failure);
        reply = await client.sendRequest();
        assert.deepEqual([reply.text, getRepairs(reply)], [ANSWER, ["switch"]]);
      }
      assert.deepEqual(getCallCounts(west, backup), [failures.length, 0]);
      assert.deepEqual(
        (await gateway.waitForAttempts(reply)).map((row) => [
          row.model_used,
          row.deployment,
          row.class,
          row.wait_ms,
        ]),
        [
          ["main", "east/main", "rate_limited", 0],
          ["main", "west/main", "ok", 0],
        ],
      );
    },
  );

  for (const kind of ["auth", "quota_exhausted"]) {
    gatewayTest(`skips a deployment after ${kind}`, { ...withLongBackoff, breaker: {} }, async (run) => {
      run.east.setScript(replyWithFailure(kind));
      assertAnswered(await run.client.sendRequest(), { attempts: 2, repairs: ["switch"] });
      assert.equal(await getDeployment(run, {}), "west");
    });
  }

  gatewayTests(
    "uses the fallback after every deployment",
    withModels(withFallback(createPriorityPool())),
    async ({ client, east, west, backup }) => {
      [east, west].forEach((provider) => provider.setScript(replyWithFailure("overloaded")));
      assert.equal((await client.sendRequest()).model, "backup");
      assert.ok(west.calls[0].receivedAt < (east.calls[1] ?? backup.calls[0]).receivedAt);
    },
  );

  const largePool = {
    deployments: Object.fromEntries(Array.from({ length: 10 }, (_, index) => [`zone${index}`, {}])),
  };
  gatewayTest(
    "leaves an attempt for the fallback of a large pool",
    withModels(withFallback(largePool)),
    async (run) => {
      const providers = Object.keys(largePool.deployments).map((name) => run[name]);
      providers.forEach((provider) => provider.setScript(replyWithFailure("server_error")));
      assert.equal((await run.client.sendRequest()).model, "backup");
      assert.equal(Math.max(...getCallCounts(...providers)), 1);
    },
  );

  gatewayTests("stops at an invalid request", withLongBackoff, async ({ client, east, west, backup }) => {
    east.setScript(replyWithFailure("invalid_request"));
    assert.equal((await client.sendFailingRequest()).status, 400);
    assert.deepEqual(getCallCounts(east, west, backup), [1, 0, 0]);
  });

  gatewayTest(
    "does not repeat a request with side effects",
    { ...withLongBackoff, dialect: messages },
    async ({ client, east, west, backup }) => {
      east.setScript(replyWithFailure("server_error"));
      const extra = { mcp_servers: [{ type: "url", name: "kiln", url: "https://kiln.invalid/mcp" }] };
      assert.equal((await client.sendFailingRequest({ extra })).status, 500);
      assert.deepEqual(getCallCounts(east, west, backup), [1, 0, 0]);
    },
  );

  const mixedPool = {
    max_output: 4000,
    deployments: Object.fromEntries(
      dialects.map((dialect, index) => [`in_${dialect.name}`, { dialect, priority: index + 1 }]),
    ),
  };
  gatewayTests("translates for each deployment's dialect", withPool(mixedPool), async (run) => {
    const toolCall = { id: "call_1", name: TOOLS[0].name, input: { shelf: 3 } };
    for (const dialect of dialects) {
      const provider = run[`in_${dialect.name}`];
      provider.setScript(replyWithAnswer({ toolCall }), replyWithFailure("overloaded"));
      const reply = await run.client.sendRequest({ tools: TOOLS });
      assert.deepEqual([reply.toolCall, provider.calls[0].path], [toolCall, dialect.path]);
      if (run.stream) assertValidStream(run.dialect, reply);
    }
  });

  const withMessagesFirst = withPool(createPriorityPool({ max_output: 4000, east: { dialect: messages } }));
  gatewayTest(
    "skips a deployment whose dialect cannot express the request",
    withMessagesFirst,
    async (run) => {
      assert.equal(await getDeployment(run, {}), "east");
      assert.equal(await getDeployment(run, { extra: { n: 2 } }), "west");
      run.west.setScript(replyWithFailure("model_unavailable"));
      assert.equal((await run.client.sendFailingRequest({ extra: { n: 2 } })).status, 404);
      assert.equal(run.east.calls.length, 0);
    },
  );

  gatewayTest(
    "moves an overflow to a deployment with a larger window, uncompacted",
    withPool(createPriorityPool({ east: { window: 6000 }, west: { window: 100_000 } })),
    async ({ client, dialect, east, west }) => {
      const history = createConversation(20);
      east.setScript(enforceContextWindow(6000));
      await client.sendRequest({ history, maxTokens: 100 });
      assert.deepEqual(
        west.calls.map(({ body }) => dialect.getHistory(body).length),
        [history.length],
      );
    },
  );

  const otherCalls = {
    embeddings: {
      dialect: chat,
      body: { object: "list", data: [{ index: 0, embedding: [0.5, -1] }], usage: { prompt_tokens: 1 } },
      send: (sdk) => sdk.embeddings.create({ model: "main", input: "clay", encoding_format: "float" }),
    },
    "Messages token counts": {
      dialect: messages,
      body: { input_tokens: 14 },
      send: (sdk) =>
        sdk.messages.countTokens({ model: "main", messages: [{ role: "user", content: "clay" }] }),
    },
    "Responses token counts": {
      dialect: responses,
      body: { object: "response.input_tokens", input_tokens: 14 },
      send: (sdk) => sdk.responses.inputTokens.count({ model: "main", input: "clay" }),
    },
  };
  for (const [name, { dialect, body, send }] of Object.entries(otherCalls)) {
    gatewayTest(
      `${name} fail over within the pool only`,
      { ...withLongBackoff, dialect },
      async ({ client, east, west, backup }) => {
        east.setScript(replyWithFailure("overloaded"), replyWithFailure("model_unavailable"));
        west.setScript(replyWithRawBody(JSON.stringify(body)), replyWithFailure("model_unavailable"));
        assert.deepEqual(await send(client.createSdk()), body);
        await assert.rejects(send(client.createSdk()), { status: 404 });
        assert.deepEqual(getCallCounts(east, west, backup), [2, 2, 0]);
      },
    );
  }

  gatewayTest("embeddings skip a Messages deployment", withMessagesFirst, async ({ client, east, west }) => {
    const { body, send } = otherCalls.embeddings;
    west.setScript(replyWithRawBody(JSON.stringify(body)));
    assert.deepEqual(await send(client.createSdk()), body);
    assert.equal(east.calls.length, 0);
  });
});

describe("provider-held state in a pool", concurrent, () => {
  const toolCall = { id: "call_1", name: TOOLS[0].name, input: { shelf: 3 } };
  /** Each returns the messages that follow a reply with a tool call. */
  const toolTurnBuilders = {
    chat: ({ choices }) => [choices[0].message, { role: "tool", tool_call_id: toolCall.id, content: "Ash." }],
    messages: ({ content }) => [
      { role: "assistant", content },
      { role: "user", content: [{ type: "tool_result", tool_use_id: toolCall.id, content: "Ash." }] },
    ],
    responses: ({ output }) => [
      ...output,
      { type: "function_call_output", call_id: toolCall.id, output: "Ash." },
    ],
  };

  /** Gets a signed tool call in `session`. Returns the request fields of the next turn. */
  async function createSignedTurn({ client, dialect }, provider, signature, session) {
    provider.setScript(replyWithAnswer({ toolCall, signature }), replyWithAnswer());
    const { sdkResponse } = await client.sendRequest({ ...session, tools: TOOLS });
    const history = [
      ...client.buildRequest()[dialect.historyKey],
      ...toolTurnBuilders[dialect.name](sdkResponse),
    ];
    return { tools: TOOLS, extra: { [dialect.historyKey]: history } };
  }

  for (const hasKeys of [false, true]) {
    const options = withPool(evenPool, hasKeys && { keys: TWO_KEYS, env: KEY_ENVIRONMENT });
    const suffix = hasKeys ? ", with client keys" : "";
    const findSessions = async (run) => {
      const key = hasKeys ? withClientKey(run.dialect, "ANN") : {};
      return { east: await findSession(run, "east", key), west: await findSession(run, "west", key) };
    };
    const ownersAndOthers = [
      ["east", "west"],
      ["west", "east"],
    ];

    gatewayTests(`a signature goes back to its owner${suffix}`, options, async (run) => {
      const sessions = await findSessions(run);
      for (const [owner, other] of ownersAndOthers) {
        const signature = `signatureOf${owner}0`;
        const turn = await createSignedTurn(run, run[owner], signature, sessions[owner]);
        assert.equal(await getDeployment(run, { ...turn, ...sessions[other] }), owner);
        assert.ok(run[owner].calls[0].raw.includes(`"${signature}"`), `${run[owner].calls[0].raw}`);
      }
    });

    for (const stream of [false, true]) {
      gatewayTest(
        `previous_response_id goes back to its owner${suffix} (stream = ${stream})`,
        { ...options, dialect: responses, stream },
        async (run) => {
          const sessions = await findSessions(run);
          for (const [owner, other] of ownersAndOthers) {
            run[owner].setScript(
              replyWithAnswer({ serial: `${owner}1` }),
              replyWithAnswer({ serial: `${owner}2` }),
              replyWithAnswer(),
            );
            const { sdkResponse } = await run.client.sendRequest(sessions[owner]);
            const request = { ...sessions[other], extra: { previous_response_id: sdkResponse.id } };
            assert.equal(await getDeployment(run, request), owner);
            assert.equal(run[owner].calls[0].body.previous_response_id, `resp_${owner}1`);
          }
        },
      );
    }
  }

  gatewayTests(
    "a signature is not sent to another deployment when its owner fails",
    withPool(evenPool),
    async (run) => {
      for (const [owner, other] of [
        ["east", "west"],
        ["west", "east"],
      ]) {
        run[owner].setScript(replyWithAnswer());
        run[other].setScript(replyWithAnswer());
        const turn = await createSignedTurn(
          run,
          run[owner],
          "signatureOfOwner",
          await findSession(run, owner),
        );
        run[owner].setScript(replyWithFailure("overloaded"));
        assertAnswered(await run.client.sendRequest(turn), { attempts: 2, repairs: ["switch"] });
        assert.doesNotMatch(`${run[other].calls.at(-1).raw}`, /signatureOfOwner/, `the owner is ${owner}`);
      }
    },
  );

  gatewayTest(
    "previous_response_id is not sent to another deployment when its owner fails",
    withPool(createPriorityPool(), { dialect: responses }),
    async ({ client, east, west }) => {
      east.setScript(replyWithAnswer({ serial: "east1" }), replyWithFailure("overloaded"));
      const { sdkResponse } = await client.sendRequest(withSession("s"));
      const reply = await client.sendFailingRequest({
        ...withSession("s"),
        extra: { previous_response_id: sdkResponse.id },
      });
      assert.deepEqual([reply.status, west.calls.length], [503, 0]);
    },
  );
});

describe("traffic shifting in a pool", { concurrency: true }, () => {
  const withHeaders = (headers) => replyWithAnswer({ headers });
  const conditions = {
    failing: { step: replyWithFailure("server_error") },
    slow: { step: withDelay(2500, replyWithAnswer()) },
    "near its request limit": {
      step: withHeaders({ "x-ratelimit-limit-requests": "1000", "x-ratelimit-remaining-requests": "5" }),
    },
    "near its token limit": {
      dialect: messages,
      step: withHeaders({
        "anthropic-ratelimit-tokens-limit": "1000000",
        "anthropic-ratelimit-tokens-remaining": "9000",
      }),
    },
  };
  for (const [name, { step, dialect }] of Object.entries(conditions)) {
    gatewayTest(
      `traffic leaves a deployment that is ${name}, and returns`,
      withPool(evenPool, { dialect, breaker: {} }),
      async (run) => {
        let serial = 0;
        /** Sends concurrent requests in new sessions. Returns the share that `east` received. */
        const sampleShare = async (count) => {
          clearCalls(run.east);
          await runConcurrently(count, () => run.client.sendRequest(withSession(`session-${serial++}`)));
          return run.east.calls.length / count;
        };
        const waitForShare = (description, predicate) =>
          waitUntil(description, async () => predicate(await sampleShare(30)), 25_000);
        assert.ok((await sampleShare(30)) > 0.25);
        run.east.setScript(step);
        await waitForShare("traffic to leave", (share) => share < 0.1);
        run.east.setScript(withHeaders({}));
        await waitForShare("traffic to return", (share) => share > 0.4);
      },
    );
  }

  gatewayTest(
    "traffic returns gradually after a recovery",
    withPool(createPriorityPool(), { breaker: {} }),
    async (run) => {
      const { client, east } = run;
      east.setScript(replyWithFailure("server_error"));
      await measureEastShare(run, 20);
      clearCalls(east);
      east.setScript(replyWithAnswer());
      await waitUntil("a probe", () => client.sendRequest().then(() => east.calls.length > 0));
      const share = await measureEastShare(run, 10);
      assert.ok(share < 1, `east has a share of ${share}`);
      await waitUntil("all traffic to return", async () => (await measureEastShare(run, 10)) === 1);
    },
  );
});

describe("pools in other roles", concurrent, () => {
  const withPatternKey = { keys: { ann: { key_env: "ANN", models: ["claude-*"] } }, env: KEY_ENVIRONMENT };
  gatewayTests(
    "a wildcard name",
    withModels({ "claude-*": createPriorityPool(), main: {} }, withPatternKey),
    async ({ gateway, client, dialect, east, west }) => {
      east.setScript(replyWithFailure("overloaded"));
      const reply = await client.sendRequest(withClientKey(dialect, "ANN", { model: "claude-kiln" }));
      assert.deepEqual(
        [...east.calls, ...west.calls].map(({ body }) => body.model),
        ["claude-kiln", "claude-kiln"],
      );
      assert.deepEqual(
        (await gateway.waitForAttempts(reply)).map((row) => row.deployment),
        ["east/claude-kiln", "west/claude-kiln"],
      );
      assert.equal((await client.sendFailingRequest(withClientKey(dialect, "ANN"))).status, 403);
    },
  );

  gatewayTests(
    "a fallback",
    withModels(withFallback({}, createPriorityPool())),
    async ({ client, main, east, west }) => {
      main.setScript(replyWithFailure("model_unavailable"));
      east.setScript(replyWithFailure("overloaded"));
      assertAnswered(await client.sendRequest(), { attempts: 3, repairs: ["switch"] });
      assert.deepEqual(getCallCounts(main, east, west), [1, 1, 1]);
    },
  );

  gatewayTests(
    "a summarizer",
    withModels({ main: { summarizer: "small" }, small: createPriorityPool() }, { modes: NON_STREAMING }),
    async ({ client, main, east, west }) => {
      main.setScript(enforceContextWindow(6000));
      east.setScript(replyWithFailure("overloaded"));
      west.setScript(replyWithSummaries());
      assert.equal(
        (await client.sendRequest({ history: createConversation(20), maxTokens: 100 })).text,
        ANSWER,
      );
      assert.ok(east.calls.length > 0);
      assert.ok(main.calls.at(-1).raw.includes(west.calls.at(-1).summary));
    },
  );

  const withOpening = withModels(
    { main: {}, terra: createPriorityPool() },
    { session_opening: { model: "terra", disclose: false } },
  );
  gatewayTests(
    "an opening model, whose pinned call gets one attempt",
    withOpening,
    async ({ client, main, east, west }) => {
      east.setScript(replyWithAnswer(), replyWithFailure("overloaded"));
      const reply = await client.sendRequest(withSession("s"));
      assert.deepEqual([reply.model, ...getCallCounts(east, west, main)], ["main", 1, 0, 0]);
      assert.doesNotMatch(JSON.stringify([...reply.headers]), /terra|east/);
      await postRequest(client, withSession("s"));
      assert.deepEqual(getCallCounts(east, west), [2, 0]);
    },
  );
});
