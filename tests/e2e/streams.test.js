import assert from "node:assert/strict";

import { assertAnswered, assertProviderError, getRepairs } from "./support/client.js";
import { chat } from "./support/dialects/index.js";
import { waitUntil } from "./support/process.js";
import {
  ANSWER,
  interruptStream,
  neverRespond,
  PARTIAL,
  replyWithAnswer,
  replyWithFailure,
  streamInterruptions,
  withDelay,
} from "./support/replies.js";
import { defineSuite, STREAMING, withFallback } from "./support/suite.js";

const modes = STREAMING;

defineSuite("streams", {}, (test) => {
  test("output reaches the client before the provider ends", { modes }, async ({ client, main }) => {
    let receivedText = "";
    main.setScript(
      replyWithAnswer({ afterOutput: () => waitUntil("the text", () => receivedText === ANSWER) }),
    );
    assertAnswered(await client.sendRequest({ onText: (text) => (receivedText += text) }));
  });

  for (const [name, ending] of Object.entries(streamInterruptions)) {
    test(`${name} before output is repaired transparently`, { modes }, async ({ client, main }) => {
      main.setScript(interruptStream(ending), replyWithAnswer());
      const reply = await client.sendRequest();
      assertAnswered(reply, { attempts: 2, repairs: ["wait"] });
      assert.equal(reply.receivedText, ANSWER);
    });
  }

  const idle = { main: { idle_timeout: "500ms" } };
  for (const [name, ending] of Object.entries({ ...streamInterruptions, "an idle timeout": neverRespond })) {
    test(
      `${name} after output ends in an error event if repairs are off`,
      { modes, models: idle },
      async (run) => {
        run.main.setScript(interruptStream(ending, PARTIAL), replyWithAnswer());
        const { status, receivedText, body } = await run.client.sendFailingRequest({
          headers: { "x-tsugi-repairs": "none" },
        });
        assert.deepEqual([status, receivedText, run.main.calls.length], [200, PARTIAL, 1]);
        assert.ok(run.dialect.isError(body));
      },
    );
  }

  const shortTimeouts = withFallback({ first_output_timeout: "500ms" });
  test(
    "opening events do not count as output",
    { modes, models: shortTimeouts },
    async ({ client, main }) => {
      main.setScript(interruptStream(neverRespond));
      const reply = await client.sendRequest();
      assertAnswered(reply, { attempts: 2, repairs: ["switch"] });
      assert.equal(reply.model, "backup");
    },
  );

  test("an error event before output gets its class and an HTTP status", { modes }, async (run) => {
    const invalid = run.dialect.buildError("invalid_request");
    run.main.setScript(
      interruptStream(({ response }) => response.end(run.dialect.formatErrorEvent(invalid.body))),
    );
    assertProviderError(await run.client.sendFailingRequest(), invalid);
    assert.equal(run.main.calls.length, 1);
  });

  test("an active stream is not interrupted at the deadline", { modes }, async ({ client, main }) => {
    main.setScript(replyWithAnswer({ afterOutput: withDelay(1200, neverRespond) }));
    assertAnswered(await client.sendRequest({ headers: { "x-tsugi-deadline": "1s" } }));
  });

  test("a usage chunk is sent only if requested", { modes, dialects: [chat] }, async ({ client }) => {
    for (const include_usage of [false, true]) {
      const extra = { stream: true, stream_options: { include_usage } };
      const response = await client.post(JSON.stringify(client.buildRequest({ extra })));
      assert.equal((await response.text()).includes("prompt_tokens"), include_usage);
    }
  });

  test("a client disconnect cancels the provider call", async ({ client, gateway, main, stream }) => {
    const abortController = new AbortController();
    main.setScript(stream ? interruptStream(neverRespond, PARTIAL) : () => abortController.abort());
    await client.sendFailingRequest({
      signal: abortController.signal,
      onText: () => abortController.abort(),
    });
    await waitUntil("the call to close", () => main.calls[0].closed);
    const rows = await gateway.waitForMatchingAttempts(({ model_asked }) => model_asked === main.name);
    assert.deepEqual(
      rows.map(({ ending }) => ending),
      ["client_left"],
    );
  });

  test("a client disconnect during a wait cancels the retry", async ({ client, gateway, main }) => {
    const abortController = new AbortController();
    main.setScript((exchange) => {
      replyWithFailure("rate_limited", { headers: { "retry-after": "60" } })(exchange);
      setTimeout(() => abortController.abort(), 100);
    });
    await client.sendFailingRequest({ signal: abortController.signal });
    const rows = await gateway.waitForMatchingAttempts(({ model_asked }) => model_asked === main.name);
    assert.deepEqual([rows.at(-1).ending, main.calls.length], ["client_left", 1]);
  });
});

defineSuite("keep-alives", { server: { keep_alive: "100ms" } }, (test) => {
  const rateLimitStep = replyWithFailure("rate_limited", { headers: { "retry-after-ms": "600" } });

  test("a waiting stream gets its headers, then keep-alives", { modes }, async ({ client, main }) => {
    main.setScript(neverRespond);
    const response = await client.post(JSON.stringify(client.buildRequest({ extra: { stream: true } })));
    assert.match(response.headers.get("content-type"), /^text\/event-stream/);
    let text = "";
    for await (const chunk of response.body) {
      text += Buffer.from(chunk);
      if (text.split("\n\n").length > 2) break;
    }
    assert.match(text, /^((:.*|event: ping\ndata: .*)\n\n){2,}$/);
  });

  test("they name the repair in progress, and are not output", { modes }, async ({ client, main }) => {
    main.setScript(rateLimitStep, interruptStream(streamInterruptions["an error event"]), replyWithAnswer());
    const reply = await client.sendRequest();
    assert.deepEqual([reply.receivedText, reply.stop, getRepairs(reply)], [ANSWER, "complete", ["wait"]]);
  });

  test("a final error after them is an error event", { modes }, async ({ client, dialect, main }) => {
    main.setScript(withDelay(600, replyWithFailure("invalid_request")));
    const { status, body } = await client.sendFailingRequest();
    assert.deepEqual([status, body], [200, dialect.buildError("invalid_request").body]);
  });
});
