import assert from "node:assert/strict";
import { once } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";

import { agents } from "./support/agents.js";
import { getRepairs, PROMPT } from "./support/client.js";
import { chat, dialects, messages, responses } from "./support/dialects/index.js";
import { TOOLS } from "./support/histories.js";
import { waitUntil } from "./support/process.js";
import {
  interruptStreamAt,
  neverRespond,
  replyWithAnswer,
  replyWithFailure,
  resetConnection,
  rewriteStream,
  STREAM_TYPE,
  streamInterruptions,
  withDelay,
} from "./support/replies.js";
import { assertValidStream, getBodyText } from "./support/stream_validation.js";
import { StrictProvider } from "./support/strict_provider.js";
import { defineSuite, NON_STREAMING, STREAMING, withFallback } from "./support/suite.js";

const HEAD = 'The kiln is lit at dawn, and by noon its "violet" glaze has begun to run down the sides of ev';
const MIDDLE = "ery bowl.\n\nThe potter seals the door with clay, and waits three days for it to co";
const FULL_TEXT = `${HEAD}${MIDDLE}ol. Then she opens it.`;
const UNRELATED_TEXT = "Certainly! A violet kiln is an oven in which pots are fired.";
const CALL = { name: TOOLS[0].name, input: { shelf: "topmost" } };
const TRUNCATED_CALL = { ...CALL, input: {}, rawArguments: '{"shelf":"unfinis' };
const schema = { type: "object" };
const tools = TOOLS;
const modes = STREAMING;
const streamed = { modes };
const dropConnection = streamInterruptions["a dropped connection"];

/** Parses a continuation request into {receivedText, quoted}. `quoted` is undefined for a prefill. */
function parseContinuation(history) {
  const last = history.at(-1);
  if (last.role === "assistant") return { receivedText: last.text };
  const quoted = /<last_words>(.*)<\/last_words>/s.exec(last.text)?.[1];
  return { receivedText: quoted ? history.at(-2).text : "", quoted };
}

/**
 * Returns step factories for a strict provider that generates `text`, continuing from the partial reply it
 * receives.
 */
function createTextGenerator(provider, text = FULL_TEXT) {
  const strictProvider = (provider.strictProvider ??= new StrictProvider(provider));
  const generateText = ({ upTo = text, repeat = ({ quoted = "" }) => quoted, ...fields } = {}, deliver) =>
    strictProvider.createStep((history) => {
      const continuation = parseContinuation(history);
      const replyText = repeat(continuation) + upTo.slice(continuation.receivedText.length);
      return { [fields.toolCalls ? "preamble" : "text"]: replyText || undefined, ...fields };
    }, deliver);
  const interruptAfter = (upTo, ending = dropConnection, fields) =>
    generateText(
      { upTo, ...fields },
      rewriteStream((_, unclosed) => unclosed, ending),
    );
  return {
    strictProvider,
    generateText,
    interruptAfter,
    getContinuations: () => strictProvider.histories.map(parseContinuation),
  };
}

async function assertDelivered({ client, dialect, stream }, text, request, stop = "complete") {
  const reply = await client.sendRequest(request);
  assert.deepEqual([reply.text, reply.stop], [text, stop]);
  if (stream) {
    assert.equal(reply.receivedText, text);
    assertValidStream(dialect, reply);
  }
  return reply;
}

async function assertStreamFails({ client, dialect }, receivedText, request) {
  const reply = await client.sendFailingRequest(request);
  assert.equal(reply.receivedText, receivedText);
  assert.ok(dialect.isError(reply.body), JSON.stringify(reply.body));
  return reply;
}

const getRowRepairs = (rows) => rows.map(({ repair }) => repair);
const withUsage = (dialect) =>
  dialect === chat ? { extra: { stream_options: { include_usage: true } } } : {};

defineSuite("resuming text", {}, (test) => {
  const endings = {
    ...streamInterruptions,
    "an idle timeout": neverRespond,
    "a reset": withDelay(30, resetConnection),
    "[DONE] with no stop reason": ({ response }) => response.end("data: [DONE]\n\n"),
    "a malformed event": ({ response }) => response.write('data: {"type": <html>\n\n'),
  };
  for (const [name, ending] of Object.entries(endings)) {
    const models = { main: ending === neverRespond ? { idle_timeout: "300ms" } : {} };
    test(`after ${name}`, { modes, models }, async (run) => {
      const { generateText, interruptAfter, getContinuations: continuation } = createTextGenerator(run.main);
      run.main.setScript(interruptAfter(HEAD, ending), generateText());
      await assertDelivered(run, FULL_TEXT);
      const [, { receivedText, quoted }, ...more] = continuation();
      assert.deepEqual([receivedText, HEAD.endsWith(quoted), more], [HEAD, true, []]);
    });
  }

  test("is not needed after a stop reason with no [DONE]", { modes, dialects: [chat] }, async (run) => {
    run.main.setScript(
      createTextGenerator(run.main).generateText(
        {},
        rewriteStream((bodyText) => bodyText.replace("data: [DONE]\n\n", "")),
      ),
    );
    assert.equal((await run.client.sendRequest()).text, FULL_TEXT);
    assert.equal(run.main.calls.length, 1);
  });

  test("after an interruption that lost only the stop reason", streamed, async (run) => {
    const { generateText, interruptAfter } = createTextGenerator(run.main);
    run.main.setScript(interruptAfter(FULL_TEXT), generateText());
    await assertDelivered(run, FULL_TEXT);
  });

  for (const dialect of dialects) {
    for (const prefill of [false, true]) {
      const models = withFallback({ prefill: !prefill }, { dialect, prefill });
      test(
        `twice, on a ${dialect.name} fallback with prefill = ${prefill}`,
        { modes, models },
        async (run) => {
          const backup = createTextGenerator(run.backup);
          run.main.setScript(
            createTextGenerator(run.main).interruptAfter(HEAD),
            replyWithFailure("model_unavailable"),
          );
          run.backup.setScript(backup.interruptAfter(HEAD + MIDDLE), backup.generateText());
          assert.equal((await assertDelivered(run, FULL_TEXT)).model, "main");
          assert.deepEqual(
            backup.getContinuations().map(({ quoted }) => !quoted),
            [prefill, prefill],
          );
        },
      );
    }
  }

  const JAPANESE = "窯は夜明けに火が入り、昼には紫の釉薬が流れ始める。職人は扉を粘土で塞ぎ、";
  /** Each value is [text before the interruption, remaining text]. */
  const texts = {
    "half a word": ["Hel", "lo there."],
    "a trailing space": ["The kiln is ", "lit."],
    "trailing blank lines and indentation": [`${HEAD}ery bowl:\n\n  `, "  first, the rim."],
    "white space alone": ["\n", "Lit."],
    Japanese: [JAPANESE, "三日待つ。"],
    "repetitive text": ["la ".repeat(60) + "la", " la".repeat(70) + " end."],
    "repeated rows": [`Rows:\n${"0,0,0\n".repeat(30)}0,`, `0,0\n${"0,0,0\n".repeat(30)}`],
  };
  const continuationMethods = {
    "a prompt": [false],
    "a prompt answered from the start": [false, ({ receivedText }) => receivedText],
    "a prefill": [true],
    "a prefill that is echoed": [true, ({ receivedText }) => receivedText],
  };
  for (const [method, [prefill, repeat]] of Object.entries(continuationMethods)) {
    for (const [name, [head, rest]] of Object.entries(texts)) {
      test(`${name}, by ${method}`, { modes, models: { main: { prefill } } }, async (run) => {
        const {
          generateText,
          interruptAfter,
          getContinuations: continuation,
        } = createTextGenerator(run.main, head + rest);
        run.main.setScript(interruptAfter(head), generateText({ repeat }));
        await assertDelivered(run, head + rest);
        const [, { receivedText, quoted }] = continuation();
        if (!quoted) assert.doesNotMatch(receivedText, /\s$/);
      });
    }
  }

  test("from a longer tail than was quoted", streamed, async (run) => {
    const { generateText, interruptAfter } = createTextGenerator(run.main);
    run.main.setScript(
      interruptAfter(HEAD),
      generateText({ repeat: ({ receivedText }) => receivedText.slice(9) }),
    );
    await assertDelivered(run, FULL_TEXT);
  });

  test("after an interruption inside a UTF-8 sequence", streamed, async (run) => {
    const text = `${JAPANESE} 三日待つ。`;
    const { generateText } = createTextGenerator(run.main, text);
    const truncateBytes = (bodyText) =>
      Buffer.from(bodyText).subarray(0, Buffer.from(bodyText).indexOf("待") + 1);
    run.main.setScript(generateText({}, rewriteStream(truncateBytes, dropConnection)), generateText());
    await assertDelivered(run, text);
  });

  test("after an interruption inside a surrogate pair", streamed, async (run) => {
    const text = `${HEAD}🔥 and on.`;
    const {
      generateText,
      interruptAfter,
      getContinuations: continuation,
    } = createTextGenerator(run.main, text);
    run.main.setScript(interruptAfter(`${HEAD}\ud83d`), generateText());
    await assertDelivered(run, text);
    assert.ok(continuation()[1].receivedText.isWellFormed());
  });

  test("that the caller had prefilled", { modes, dialects: [chat, messages] }, async (run) => {
    const start = "Here it is:";
    const history = [
      { role: "user", text: PROMPT },
      { role: "assistant", text: start },
    ];
    const { generateText, interruptAfter } = createTextGenerator(run.main, `${start} ${FULL_TEXT}`);
    run.main.setScript(interruptAfter(`${start} ${HEAD}`), generateText({ text: FULL_TEXT }));
    await assertDelivered(run, ` ${FULL_TEXT}`, { history });
  });

  test("applies a small output limit to the complete answer", streamed, async (run) => {
    const { generateText, interruptAfter } = createTextGenerator(run.main);
    run.main.setScript(interruptAfter(HEAD + MIDDLE), generateText());
    await assertDelivered(run, FULL_TEXT, { maxTokens: 200 });
    assert.ok(run.dialect.getMaxTokens(run.main.calls[1].body) < 200);
  });

  const mismatches = {
    "unrelated text": { text: UNRELATED_TEXT },
    "no overlap": { repeat: () => "" },
    "too short an overlap": { repeat: () => "of ev" },
    "a restart that diverges": { text: `${HEAD.slice(0, 30)} the fire is out.` },
  };
  for (const [name, mismatch] of Object.entries(mismatches)) {
    test(`with ${name} is retried once, and then fails`, streamed, async (run) => {
      const { generateText, interruptAfter } = createTextGenerator(run.main);
      run.main.setScript(
        interruptAfter(HEAD),
        generateText(mismatch),
        generateText(),
        interruptAfter(HEAD),
        generateText(mismatch),
      );
      await assertDelivered(run, FULL_TEXT);
      await assertStreamFails(run, HEAD);
      assert.equal(run.main.calls.length, 6);
    });
  }

  test("fails if every attempt is interrupted", streamed, async (run) => {
    run.main.setScript(createTextGenerator(run.main).interruptAfter(HEAD));
    await assertStreamFails(run, HEAD);
    assert.ok(run.main.calls.length <= 8);
  });

  test(
    "reports the first input and the delivered output; the ledger records all usage",
    streamed,
    async (run) => {
      const { generateText, interruptAfter } = createTextGenerator(run.main);
      run.main.setScript(interruptAfter(HEAD), generateText({ inputTokens: 900, outputTokens: 40 }));
      const reply = await assertDelivered(run, FULL_TEXT, withUsage(run.dialect));
      const rows = await run.gateway.waitForAttempts(reply);
      const [broken, resumed] = rows;
      assert.deepEqual(getRowRepairs(rows), ["resume", null]);
      assert.deepEqual([resumed.billed_input, resumed.billed_output], [900, 40]);
      assert.equal(reply.usage.inputTokens, broken.billed_input);
      const { outputTokens } = reply.usage;
      assert.ok(outputTokens > 40 && outputTokens < broken.billed_output + 40, `${outputTokens} tokens`);
    },
  );

  const followUps = {
    previous_response_id: ({ id }, next) => ({ previous_response_id: id, input: [next] }),
    item_reference: ({ output }, next) => ({
      input: [
        { role: "user", content: PROMPT },
        ...output.map(({ id }) => ({ type: "item_reference", id })),
        next,
      ],
    }),
  };
  for (const [name, createFollowUp] of Object.entries(followUps)) {
    test(
      `stores the complete answer for lookup by ${name}`,
      { modes, dialects: [responses] },
      async (run) => {
        const { generateText, interruptAfter, strictProvider } = createTextGenerator(run.main);
        run.main.setScript(interruptAfter(HEAD), generateText(), strictProvider.createStep());
        const { sdkResponse: native } = await assertDelivered(run, FULL_TEXT);
        await run.client.sendRequest({
          extra: createFollowUp(native, { role: "user", content: "And then?" }),
        });
        assert.deepEqual(
          strictProvider.histories.at(-1).flatMap(({ text }) => text ?? []),
          [PROMPT, FULL_TEXT, "And then?"],
        );
      },
    );
  }
});

defineSuite("tool calls and structured output", { server: { keep_alive: "100ms" } }, (test) => {
  const faults = {
    "an interruption": ({ generateText }) =>
      generateText(
        { toolCalls: [CALL, TRUNCATED_CALL] },
        rewriteStream((_, unclosed) => unclosed, dropConnection),
      ),
    "the output limit": ({ generateText }) =>
      generateText({ toolCalls: [CALL, TRUNCATED_CALL], stop: "cut", outputTokens: 2000 }),
    "arguments that do not parse": ({ generateText }) => generateText({ toolCalls: [TRUNCATED_CALL] }),
  };
  for (const [name, fault] of Object.entries(faults)) {
    for (const text of ["", HEAD]) {
      test(
        `a call truncated by ${name} is regenerated, ${text ? "after" : "with no"} text`,
        streamed,
        async (run) => {
          const model = createTextGenerator(run.main, text);
          run.main.setScript(fault(model), model.generateText({ toolCalls: [CALL] }));
          const reply = await assertDelivered(run, text, { tools }, "tool");
          assert.deepEqual(reply.toolCall.input, CALL.input);
          assert.doesNotMatch(getBodyText(reply), /unfinis/);
          const { content, output = content, choices } = reply.sdkResponse;
          assert.equal((choices?.[0].message.tool_calls ?? output.filter((item) => item.name)).length, 1);
          if (name === "the output limit") assert.ok(run.dialect.getMaxTokens(run.main.calls[1].body) > 2000);
        },
      );
    }
  }

  for (const dialect of dialects) {
    test(
      `a call after text is regenerated on a ${dialect.name} fallback`,
      { modes, models: withFallback({}, { dialect }) },
      async (run) => {
        run.main.setScript(
          faults["an interruption"](createTextGenerator(run.main, HEAD)),
          replyWithFailure("model_unavailable"),
        );
        run.backup.setScript(createTextGenerator(run.backup, HEAD).generateText({ toolCalls: [CALL] }));
        assert.deepEqual((await assertDelivered(run, HEAD, { tools }, "tool")).toolCall.input, CALL.input);
      },
    );
  }

  test("a call ended by the output limit is regenerated, even if it parses", async (run) => {
    const { generateText } = createTextGenerator(run.main, HEAD);
    const closed = { ...CALL, input: { shelf: "top" } };
    run.main.setScript(
      generateText({ toolCalls: [closed], stop: "cut", outputTokens: 2000 }),
      generateText({ toolCalls: [CALL] }),
    );
    assert.deepEqual((await assertDelivered(run, HEAD, { tools }, "tool")).toolCall.input, CALL.input);
  });

  test(
    "a call regenerated after text keeps its Gemini signature",
    { modes, dialects: [chat] },
    async (run) => {
      run.main.strictProvider = new StrictProvider(run.main, { signsCalls: true });
      const model = createTextGenerator(run.main, HEAD);
      run.main.setScript(faults["an interruption"](model), model.generateText({ toolCalls: [CALL] }));
      const reply = await assertDelivered(run, HEAD, { tools }, "tool");
      assert.ok(getBodyText(reply).includes(model.strictProvider.signedReplies.at(-1).signature));
    },
  );

  test("a call that never completes is never sent to the client", streamed, async (run) => {
    run.main.setScript(faults["an interruption"](createTextGenerator(run.main, HEAD)));
    assert.doesNotMatch(getBodyText(await assertStreamFails(run, HEAD, { tools })), /topmost|unfinis/);
  });

  test("keep-alives are sent while a call is buffered", streamed, async (run) => {
    run.main.setScript(
      createTextGenerator(run.main, HEAD).generateText({ toolCalls: [CALL], afterOutput: () => sleep(350) }),
    );
    const bodyText = getBodyText(await assertDelivered(run, HEAD, { tools }, "tool"));
    assert.match(
      bodyText.slice(bodyText.indexOf(" ev"), bodyText.indexOf("topmost")),
      /^(:|event: (ping|keepalive))/m,
    );
  });

  test("structured output that does not parse is regenerated", { modes: NON_STREAMING }, async (run) => {
    run.main.setScript(replyWithAnswer({ text: '{"glaze": "vio' }), replyWithAnswer({ text: "{}" }));
    await assertDelivered(run, "{}", { schema });
  });

  test(
    "structured output that was already sent is neither continued nor reported as complete",
    streamed,
    async (run) => {
      const text = '{"glaze": "vio';
      run.main.setScript(createTextGenerator(run.main).interruptAfter(text), replyWithAnswer({ text }));
      await assertStreamFails(run, text, { schema });
      const second = await run.client.sendRequest({ schema }).catch(() => ({ stop: "cut" }));
      assert.deepEqual([second.stop, run.main.calls.length], ["cut", 2]);
    },
  );

  const buffering = {
    "by model": [{ buffered: true }, {}],
    "by header": [{}, { "x-tsugi-buffered": "true" }],
  };
  for (const [name, [main, headers]] of Object.entries(buffering)) {
    test(`buffered ${name}, they are regenerated transparently`, { modes, models: { main } }, async (run) => {
      const { generateText, interruptAfter } = createTextGenerator(run.main, '{"glaze": "violet"}');
      run.main.setScript(
        interruptAfter('{"hue": "bl'),
        generateText({ upTo: '{"hue": "re' }),
        generateText(),
      );
      await assertDelivered(run, '{"glaze": "violet"}', { schema, headers });
    });
  }
});

defineSuite("agents with reasoning", {}, (test) => {
  for (const [name, agent] of Object.entries(agents)) {
    for (const dialect of dialects) {
      const options = { modes, dialects: [agent.dialect], models: { main: { dialect } } };
      test(`${name} continues after resumed turns on ${dialect.name}`, options, async ({ client, main }) => {
        const [headGenerator, fullGenerator] = [createTextGenerator(main, HEAD), createTextGenerator(main)];
        main.setScript(
          headGenerator.generateText({ toolCalls: [CALL] }, interruptStreamAt("topmost", dropConnection)),
          headGenerator.generateText({ toolCalls: [CALL] }),
          fullGenerator.interruptAfter(HEAD),
          fullGenerator.generateText(),
        );
        const results = [];
        const texts = await agent.runConversation(
          client,
          ["Look.", "Again."],
          (input) => `${results.push(input)} bowl`,
        );
        assert.deepEqual([texts, results], [[FULL_TEXT, FULL_TEXT], [CALL.input]]);
      });
    }
  }

  const thinking = { extra: { thinking: { type: "enabled", budget_tokens: 1024 } } };
  test(
    "an interruption in forwarded thinking is an error, unless buffered",
    { modes, dialects: [messages] },
    async (run) => {
      const { generateText } = createTextGenerator(run.main);
      const broken = generateText({}, interruptStreamAt("signature_delta", dropConnection));
      run.main.setScript(broken, broken, generateText());
      await assertStreamFails(run, "", thinking);
      await assertDelivered(run, FULL_TEXT, { ...thinking, headers: { "x-tsugi-buffered": "true" } });
    },
  );
});

defineSuite("the output token limit", {}, (test) => {
  const capped = { models: { main: { max_output: 2000 } } };
  const truncateAt = (upTo, outputTokens = 2000) => ({ upTo, stop: "cut", outputTokens });

  for (const dialect of dialects) {
    test(
      `is exceeded by continuations on ${dialect.name}`,
      { models: { main: { max_output: 2000, dialect } } },
      async (run) => {
        const { generateText } = createTextGenerator(run.main);
        run.main.setScript(
          generateText(truncateAt(HEAD)),
          generateText(truncateAt(HEAD + MIDDLE)),
          generateText({ inputTokens: 900 }),
        );
        const reply = await assertDelivered(run, FULL_TEXT, run.stream ? withUsage(run.dialect) : {});
        assert.equal(reply.usage.inputTokens, 100);
        assert.ok(Math.abs(reply.usage.outputTokens - 4000) <= 20, `${reply.usage.outputTokens} tokens`);
        if (!run.stream) assert.deepEqual(getRepairs(reply), ["continue"]);
      },
    );
  }

  test(
    "is exceeded by an echoed prefill",
    { models: { main: { max_output: 2000, prefill: true } } },
    async (run) => {
      const { generateText } = createTextGenerator(run.main);
      run.main.setScript(
        generateText(truncateAt(`${HEAD}ery `)),
        generateText({ repeat: ({ receivedText }) => receivedText }),
      );
      await assertDelivered(run, FULL_TEXT);
    },
  );

  test(
    "is exceeded after a non-streaming continuation is lost",
    { ...capped, modes: NON_STREAMING },
    async (run) => {
      const { generateText } = createTextGenerator(run.main);
      run.main.setScript(generateText(truncateAt(HEAD)), resetConnection, generateText());
      await assertDelivered(run, FULL_TEXT);
    },
  );

  test(
    "is exceeded only up to 4 times the caller's, and the truncation is then reported",
    capped,
    async (run) => {
      const { generateText } = createTextGenerator(run.main);
      run.main.setScript(
        ...[60, 80, 100, 120, 140].map((size) => generateText(truncateAt(FULL_TEXT.slice(0, size)))),
      );
      await assertDelivered(run, FULL_TEXT.slice(0, 120), {}, "cut");
    },
  );

  test("is enforced if it is small", capped, async (run) => {
    run.main.setScript(createTextGenerator(run.main).generateText(truncateAt(HEAD, 100)));
    await assertDelivered(run, HEAD, { maxTokens: 100 }, "cut");
    assert.equal(run.main.calls.length, 1);
  });

  test("is not exceeded by output that only repeats itself", capped, async (run) => {
    const loop = "and so on, ".repeat(400);
    run.main.setScript(createTextGenerator(run.main).generateText(truncateAt(loop)));
    await assertDelivered(run, loop, {}, "cut");
    assert.equal(run.main.calls.length, 1);
  });

  for (const [name, next] of Object.entries({
    restarts: replyWithAnswer({ text: UNRELATED_TEXT }),
    fails: replyWithFailure("invalid_request"),
  })) {
    test(`is reported if the continuation ${name}`, capped, async (run) => {
      run.main.setScript(createTextGenerator(run.main).generateText(truncateAt(HEAD)), next);
      await assertDelivered(run, HEAD, {}, "cut");
    });
  }
});

defineSuite("the client of a resumed stream", {}, (test) => {
  test("cancels the repair by disconnecting", streamed, async ({ client, gateway, main }) => {
    const abortController = new AbortController();
    main.setScript(createTextGenerator(main).interruptAfter(HEAD), () => abortController.abort());
    await client.sendFailingRequest({ signal: abortController.signal });
    await waitUntil("the call to close", () => main.calls[1].closed);
    const rows = await gateway.waitForMatchingAttempts(({ model_asked }) => model_asked === main.name);
    assert.deepEqual([rows.at(-1).ending, main.calls.length], ["client_left", 2]);
  });

  test("gets the complete answer under its idempotency key after disconnecting", streamed, async (run) => {
    const [abortController, headers] = [new AbortController(), { "idempotency-key": run.main.name }];
    const { generateText, interruptAfter } = createTextGenerator(run.main);
    run.main.setScript(interruptAfter(HEAD, withDelay(100, dropConnection)), generateText());
    await run.client.sendFailingRequest({
      headers,
      signal: abortController.signal,
      onText: () => abortController.abort(),
    });
    await assertDelivered(run, FULL_TEXT, { headers });
    assert.equal(run.main.calls.length, 2);
  });

  test(
    "applies backpressure to the provider by not reading",
    { modes, dialects: [chat] },
    async ({ client, main }) => {
      const maxBytes = 32 << 20;
      let bytesWritten = 0;
      let stalled;
      main.setScript(createTextGenerator(main).interruptAfter(HEAD), async ({ call, response }) => {
        const formatEvents = (text) => chat.buildEvents({ text }, call.body).output;
        const chunk = formatEvents("x".repeat(1 << 16));
        const waitForDrain = () => Promise.race([once(response, "drain"), sleep(700, false)]);
        response.writeHead(200, STREAM_TYPE).write(formatEvents(HEAD));
        while (bytesWritten < maxBytes && (response.write(chunk) || (await waitForDrain())))
          bytesWritten += chunk.length;
        stalled = bytesWritten < maxBytes;
      });
      const unread = await client.post(JSON.stringify(client.buildRequest({ extra: { stream: true } })));
      await waitUntil("the provider to stop", () => stalled !== undefined);
      assert.deepEqual([stalled, main.calls[1].closed], [true, false]);
      await unread.body.cancel();
    },
  );
});
