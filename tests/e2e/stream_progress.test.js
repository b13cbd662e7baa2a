import assert from "node:assert/strict";
import { describe } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { createGzip } from "node:zlib";

import {
  formatChatChunk,
  formatEvent,
  formatMessageEnd,
  KEY_ENVIRONMENT,
  MESSAGE_START,
  postRequest,
  THINKING_START,
  TWO_KEYS,
} from "./support/billing.js";
import { assertAnswered } from "./support/client.js";
import { chat, messages, responses } from "./support/dialects/index.js";
import { gatewayTest, gatewayTests } from "./support/environment.js";
import { waitUntil } from "./support/process.js";
import {
  ANSWER,
  interruptStream,
  PARTIAL,
  replyWithAnswer,
  rewriteStream,
  STREAM_TYPE,
} from "./support/replies.js";
import { STREAMING } from "./support/suite.js";

const PING = formatEvent({ type: "ping" });
const createSettings = (dialect, recovery) => ({
  dialect,
  stream: true,
  models: { main: {} },
  recovery: { first_output_timeout: "1s", idle_timeout: "1s", ...recovery },
});
const NO_REPAIRS = { headers: { "x-tsugi-repairs": "none" } };

/** Writes `text` ten times a second until the connection closes. */
function repeatEvent(response, text) {
  const timer = setInterval(() => response.write(text), 100);
  response.on("close", () => clearInterval(timer));
  return () => clearInterval(timer);
}

describe("stream timeouts", { concurrency: 4 }, () => {
  gatewayTest(
    "pings keep an open thinking block alive",
    createSettings(messages),
    async ({ client, main }) => {
      main.setScript(async ({ response }) => {
        response.writeHead(200, STREAM_TYPE).write(MESSAGE_START + THINKING_START);
        const stopPings = repeatEvent(response, PING);
        await sleep(2500);
        stopPings();
        response.end(
          formatEvent({ type: "content_block_stop", index: 0 }) + formatMessageEnd(1, { output_tokens: 50 }),
        );
      });
      assertAnswered(await client.sendRequest());
    },
  );

  for (const [title, opening] of [
    ["without a thinking block", MESSAGE_START],
    ["for ever", MESSAGE_START + THINKING_START],
  ]) {
    gatewayTest(
      `pings do not keep a stream alive ${title}`,
      createSettings(messages, { first_output_timeout: "300ms", deadline: "1s" }),
      async ({ client, main }) => {
        main.setScript(
          ({ response }) =>
            repeatEvent(response.writeHead(200, STREAM_TYPE), PING) && response.write(opening),
        );
        assert.equal((await client.sendFailingRequest(NO_REPAIRS)).status, 504);
      },
    );
  }

  const emptyDeltas = [
    [chat, formatChatChunk({ content: "" })],
    [chat, formatChatChunk({ tool_calls: [{ index: 0, function: { arguments: "" } }] })],
    [
      messages,
      formatEvent({ type: "content_block_delta", index: 0, delta: { type: "text_delta", text: "" } }),
    ],
    [responses, formatEvent({ type: "response.output_text.delta", output_index: 0, delta: "" })],
    [responses, formatEvent({ type: "response.in_progress", response: {} })],
  ];
  emptyDeltas.forEach(([dialect, event], index) => {
    gatewayTest(
      `empty deltas do not reset idle_timeout (${dialect.name} ${index})`,
      createSettings(dialect),
      async ({ client, main }) => {
        main.setScript(interruptStream(({ response }) => repeatEvent(response, event), PARTIAL));
        const reply = await client.sendFailingRequest(NO_REPAIRS);
        assert.deepEqual([reply.receivedText, /timed out/.test(JSON.stringify(reply.body))], [PARTIAL, true]);
      },
    );
  });
});

describe("stream connections", { concurrency: 3 }, () => {
  gatewayTest(
    "an abandoned upstream stream is closed before the next attempt",
    createSettings(chat),
    async ({ client, main }) => {
      let wasClosed;
      main.setScript(
        interruptStream(({ response }) => repeatEvent(response, ": keep-alive\n\n")),
        async (exchange) => {
          wasClosed = await waitUntil("the first call to close", () => main.calls[0].closed, 500).catch(
            () => false,
          );
          return replyWithAnswer()(exchange);
        },
      );
      await client.sendRequest();
      assert.equal(wasClosed, true);
    },
  );

  gatewayTest(
    "the upstream stream is not read after its client disconnects",
    createSettings(chat),
    async ({ client, main }) => {
      const controller = new AbortController();
      main.setScript(
        interruptStream(
          ({ response }) => repeatEvent(response, formatChatChunk({ content: "more " })),
          PARTIAL,
        ),
      );
      await client.sendFailingRequest({ signal: controller.signal, onText: () => controller.abort() });
      await waitUntil("the call to close", () => main.calls[0].closed, 900);
    },
  );

  gatewayTests(
    "a lone CR ends a line",
    { models: { main: {} }, modes: STREAMING },
    async ({ client, main }) => {
      main.setScript(rewriteStream((text) => text.replaceAll("\n", "\r"))({}));
      assertAnswered(await client.sendRequest());
    },
  );

  gatewayTests("a gzip reply is decoded", { models: { main: {} } }, async ({ client, main }) => {
    main.setScript(({ response, ...exchange }) => {
      const gzip = createGzip();
      gzip.pipe(response);
      const compressed = {
        writeHead: (status, headers) =>
          response.writeHead(status, { ...headers, "content-encoding": "gzip" }) && compressed,
        write: (text, done) => gzip.write(text, () => gzip.flush(done)),
        end: (text) => gzip.end(text),
      };
      return replyWithAnswer()({ ...exchange, response: compressed });
    });
    assertAnswered(await client.sendRequest());
  });

  gatewayTest(
    "Codex gets keep-alives for a stored response, and can refer to it",
    {
      dialect: responses,
      models: { main: {} },
      keys: TWO_KEYS,
      env: KEY_ENVIRONMENT,
      server: { keep_alive: "50ms" },
    },
    async ({ client, main }) => {
      const release = Promise.withResolvers();
      main.setScript((exchange) => release.promise.then(() => replyWithAnswer()(exchange)));
      const headers = { ...responses.getKeyHeaders(KEY_ENVIRONMENT.ANN), originator: "codex_cli_rs" };
      const response = await client.post(
        JSON.stringify(client.buildRequest({ extra: { stream: true, store: true } })),
        { headers },
      );
      let text = "";
      for await (const chunk of response.body.pipeThrough(new TextDecoderStream())) {
        text += chunk;
        if (text.split("event: keepalive").length > 3) release.resolve();
      }
      const id = /"id":"(resp_\w+)"/.exec(text)[1];
      assert.equal((await postRequest(client, { headers, extra: { previous_response_id: id } })).status, 200);
      assert.ok(main.calls[1].raw.includes(ANSWER) && !main.calls[1].body.previous_response_id);
    },
  );
});
