import assert from "node:assert/strict";
import { copyFileSync } from "node:fs";
import { it } from "node:test";

import { createCertificate, startTlsServer } from "./support/certificates.js";
import { assertAnswered, Client } from "./support/client.js";
import { chat } from "./support/dialects/index.js";
import { Gateway } from "./support/gateway.js";
import { replyWithAnswer } from "./support/replies.js";
import { defineSuite, NON_STREAMING } from "./support/suite.js";

const authority = createCertificate("authority");
const caSettings = { ca_file: authority.cert };
const validServer = await startTlsServer("genuine", "IP:127.0.0.1", authority);
const wrongHostServer = await startTlsServer("misnamed", "DNS:elsewhere.invalid", authority);

defineSuite("HTTPS providers", { recovery: { max_attempts: 2 } }, (test) => {
  const trusted = { main: { server: validServer, provider: caSettings } };
  test("a certificate from the CA file is accepted", { models: trusted }, async ({ client, main }) => {
    assertAnswered(await client.sendRequest());
    main.calls[0].socket.destroy();
    assertAnswered(await client.sendRequest({ history: [{ role: "user", text: "clay ".repeat(100_000) }] }));
  });

  const rejectedCases = {
    "for another host": { server: wrongHostServer, provider: caSettings },
    "from an unknown authority": { server: validServer },
  };
  for (const [name, model] of Object.entries(rejectedCases)) {
    test(
      `a certificate ${name} is rejected`,
      { models: { main: model }, modes: NON_STREAMING },
      async (run) => {
        const { status, body } = await run.client.sendFailingRequest();
        assert.equal(status, 502);
        assert.match(body.error.message, /certificate/i);
        assert.equal(run.main.calls.length, 0);
      },
    );
  }
});

it("later connections resume the TLS session, until a reload changes the trusted CAs", async (t) => {
  const roots = createCertificate("roots").cert;
  copyFileSync(authority.cert, roots);
  const main = validServer.createProvider(chat);
  const resumed = [];
  main.setScript((exchange) => {
    resumed.push(exchange.call.socket.isSessionReused());
    return replyWithAnswer({ headers: { connection: "close" } })(exchange);
  });
  const gateway = await Gateway.start({
    providers: { main: { dialect: "chat", base_url: main.baseUrl, ca_file: roots } },
    models: { main: { provider: "main" } },
  });
  t.after(() => gateway.kill());
  const client = new Client({ url: gateway.url, dialect: chat, model: "main" });
  for (let call = 0; call < 3; call++) assertAnswered(await client.sendRequest());
  assert.deepEqual(resumed, [false, true, true]);

  copyFileSync(createCertificate("stranger").cert, roots);
  await gateway.sendSignal("SIGHUP", /reloaded/);
  assert.match((await client.sendFailingRequest()).body.error.message, /certificate/i);
  await gateway.stop();
});
