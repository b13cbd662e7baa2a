import assert from "node:assert/strict";
import { once } from "node:events";
import http from "node:http";
import { json } from "node:stream/consumers";

import { assertAnswered } from "./support/client.js";
import { chat, responses } from "./support/dialects/index.js";
import { CALLER_KEY } from "./support/gateway.js";
import { replyWithAnswer, replyWithFailure } from "./support/replies.js";
import { defineSuite, NON_STREAMING } from "./support/suite.js";

const BODY_LIMIT = 64 * 1024 * 1024;
const modes = NON_STREAMING;
const chatOnly = { modes, dialects: [chat] };

/** Starts a POST whose body the test writes. */
const startPost = ({ url, dialect }, headers, agent = false) =>
  http.request(url + dialect.path, {
    method: "POST",
    headers: { "content-type": "application/json", ...dialect.getKeyHeaders(CALLER_KEY), ...headers },
    agent,
  });

async function readResponse(request) {
  const [response] = await once(request, "response");
  return { status: response.statusCode, body: await json(response) };
}

// With one thread there is one pool, so a second call must find the first one's connection.
defineSuite("HTTP", { server: { threads: 1 } }, (test) => {
  test("/health answers, and an unknown path is 404", chatOnly, async ({ gateway }) => {
    assert.equal((await fetch(`${gateway.url}/health`)).status, 200);
    const response = await fetch(`${gateway.url}/v1/nothing`);
    assert.equal(response.status, 404);
    assert.ok(chat.isError(await response.json()));
  });

  test("a malformed body gets 400 and is not forwarded", { modes }, async ({ client, dialect, main }) => {
    const model = `"model":"${main.name}"`;
    const key = `"${dialect.historyKey}"`;
    const history = `${key}:[{"role":"user","content":"Hi"}]`;
    // On Responses the input may be a string, or absent.
    const nonArrayBodies = dialect === responses ? [] : [`{${model}}`, `{${model},${key}:"Hi"}`];
    for (const body of [
      "",
      "not JSON",
      "[]",
      `{${history}}`,
      `{"model":7,${history}}`,
      ...nonArrayBodies,
      `{${model},${key}:7}`,
      `{${model},${key}:["Hi"]}`,
      `{${model},${history}`,
      `{${model},${history}} {}`,
      `{${model},"mod\\u0065l":"other",${history}}`,
    ]) {
      const response = await client.post(body);
      assert.equal(response.status, 400, body);
      assert.ok(dialect.isError(await response.json()), body);
    }
    assert.equal(main.calls.length, 0);
  });

  test("a malformed tsugi header gets 400 that names it", async ({ client, main }) => {
    for (const name of ["x-tsugi-repairs", "x-tsugi-deadline"]) {
      const { status, body } = await client.sendFailingRequest({ headers: { [name]: "soonish" } });
      assert.equal(status, 400);
      assert.ok(body.error.message.includes(name), body.error.message);
    }
    assert.equal(main.calls.length, 0);
  });

  test("an unknown model gets 404 that names it", async ({ client, dialect }) => {
    const { status, body } = await client.sendFailingRequest({ model: "no-such-model" });
    assert.equal(status, 404);
    assert.ok(dialect.isError(body));
    assert.match(body.error.message, /no-such-model/);
  });

  test("a body of 64 MiB is still retried", chatOnly, async ({ client, main }) => {
    main.setScript(replyWithFailure("overloaded"), replyWithAnswer());
    const withUserText = (text) => ({ history: [{ role: "user", text }] });
    const textLength = BODY_LIMIT - JSON.stringify(client.buildRequest(withUserText(""))).length;
    assertAnswered(await client.sendRequest(withUserText("a".repeat(textLength))), {
      attempts: 2,
      repairs: ["wait"],
    });
    assert.equal(main.calls[1].body.messages[0].content.length, textLength);
  });

  test(
    "a larger body gets 413 immediately, with a message that makes clients compact",
    { modes },
    async ({ client, dialect }) => {
      const request = startPost(client, { "content-length": BODY_LIMIT + 1, expect: "100-continue" });
      const { status, body } = await readResponse(request);
      request.destroy();
      assert.equal(status, 413);
      assert.match(body.error.message, /^prompt is too long.*exceeds the context window/);
      assert.ok(dialect.isError(body));
    },
  );

  test("Expect: 100-continue is answered, and not forwarded", { modes }, async ({ client, main }) => {
    const request = startPost(client, { expect: "100-continue" });
    await once(request, "continue");
    assert.equal((await readResponse(request.end(JSON.stringify(client.buildRequest())))).status, 200);
    assert.equal(main.calls[0].headers.expect, undefined);
  });

  test("a chunked body is read", chatOnly, async ({ client, main }) => {
    const request = startPost(client, { "transfer-encoding": "chunked" });
    for (const chunk of JSON.stringify(client.buildRequest()).match(/.{1,7}/g)) request.write(chunk);
    assert.equal((await readResponse(request.end())).status, 200);
    assert.deepEqual(main.calls[0].body.messages, client.buildRequest().messages);
  });

  test("a client's connection serves many calls", chatOnly, async ({ client }) => {
    const agent = new http.Agent({ keepAlive: true, maxSockets: 1 });
    const sockets = new Set();
    for (const body of [client.buildRequest(), {}, client.buildRequest()]) {
      const request = startPost(client, {}, agent).on("socket", (socket) => sockets.add(socket));
      await readResponse(request.end(JSON.stringify(body)));
    }
    agent.destroy();
    assert.equal(sockets.size, 1);
  });

  test("provider connections are pooled", async ({ client, main }) => {
    for (let call = 0; call < 10; call++) await client.sendRequest();
    assert.ok(new Set(main.calls.map(({ socket }) => socket)).size < 5);
  });

  test("a pooled connection that the provider closed causes no failure", async ({ client, main }) => {
    await client.sendRequest();
    await once(main.calls[0].socket.destroy(), "close");
    assertAnswered(await client.sendRequest());
  });
});
