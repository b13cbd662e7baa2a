import assert from "node:assert/strict";
import { once } from "node:events";
import http from "node:http";
import net from "node:net";
import { it } from "node:test";

import { createCertificate, startTlsServer } from "./support/certificates.js";
import { assertAnswered, Client } from "./support/client.js";
import { chat } from "./support/dialects/index.js";
import { Gateway } from "./support/gateway.js";
import { runTsugi } from "./support/process.js";
import { Upstream } from "./support/upstream.js";

const PASSWORD = "fake p@ss:7c1d";
const LOGIN = `potter:${encodeURIComponent(PASSWORD)}@`;
const BASIC = Buffer.from(`potter:${PASSWORD}`).toString("base64");

const authority = createCertificate("authority");
const validServer = await startTlsServer("genuine", "IP:127.0.0.1,DNS:localhost", authority);
const wrongHostServer = await startTlsServer("misnamed", "DNS:elsewhere.invalid", authority);

/** Opens a tunnel to the requested port, always on loopback. */
function openTunnel(socket, request) {
  const upstreamSocket = net.connect(Number(request.url.split(":").at(-1)), "127.0.0.1", () => {
    socket.write("HTTP/1.1 200 Connection established\r\nContent-Length: 5\r\n\r\n");
    socket.pipe(upstreamSocket).pipe(socket);
  });
  upstreamSocket.on("error", () => socket.destroy());
}

/** Creates a gateway whose only provider is `server`, and a proxy that handles CONNECT with `onConnect`. */
async function startEnv(t, { server = validServer, host = "127.0.0.1", onConnect = openTunnel, env } = {}) {
  const connects = [];
  const proxy = http.createServer().on("connect", (request, socket) => {
    connects.push(request);
    socket.on("error", () => socket.destroy());
    onConnect(socket, request);
  });
  await once(proxy.listen(0, "127.0.0.1"), "listening");
  t.after(() => proxy.close());
  const address = `127.0.0.1:${proxy.address().port}`;
  const provider = server.createProvider(chat);
  const base_url = provider.baseUrl.replace("127.0.0.1", host);
  const caSettings = base_url.startsWith("https") ? { ca_file: authority.cert } : {};
  const gateway = new Gateway(
    {
      recovery: { max_attempts: 1, connect_timeout: "2s" },
      providers: { main: { dialect: "chat", base_url, ...caSettings } },
      models: { main: { provider: "main" } },
    },
    { env: { HTTPS_PROXY: `http://${LOGIN}${address}`, ...env?.(address) } },
  );
  const startGateway = async () => {
    await gateway.launch();
    t.after(() => gateway.kill());
    return new Client({ url: gateway.url, dialect: chat, model: "main" });
  };
  return { gateway, startGateway, provider, connects };
}

function assertNoPassword(text) {
  for (const secret of ["7c1d", BASIC]) assert.ok(!text.includes(secret), text);
}

it("calls share tunnels, and only the proxy gets its password", async (t) => {
  const { gateway, startGateway, provider, connects } = await startEnv(t, { host: "localhost" });
  const client = await startGateway();
  for (let call = 0; call < 6; call++) assertAnswered(await client.sendRequest());
  assert.ok([1, 2].includes(connects.length), "one tunnel for each of the gateway's threads");
  assert.equal(connects[0].url, `localhost:${new URL(validServer.url).port}`);
  assert.deepEqual(
    { ...connects[0].headers },
    { host: connects[0].url, "proxy-authorization": `Basic ${BASIC}` },
  );
  assertNoPassword(JSON.stringify([provider.calls[0].headers, await gateway.runCommand("check")]));
  await gateway.stop();
});

const withProxyResponse = (text) => ({ onConnect: (socket) => socket.end(text) });
const failures = {
  "a certificate for another host": [{ server: wrongHostServer }, 502, /certificate/],
  "a rejected password": [
    withProxyResponse(`HTTP/1.1 407 ${BASIC}\r\n\r\n`),
    502,
    /proxy .*rejected the user name and password/,
  ],
  "a rejected tunnel": [
    withProxyResponse("HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 403 No\r\n\r\nno"),
    502,
    /proxy .*status 403/,
  ],
  "a proxy that is not HTTP": [withProxyResponse("SSH-2.0-other\r\n\r\n"), 502, /proxy .*not valid HTTP/],
  "a proxy that closes the connection": [withProxyResponse(""), 502, /proxy 127\.0\.0\.1:\d+: /],
  "an unresponsive proxy": [
    { onConnect: (socket) => socket.resume().on("end", () => socket.end()) },
    504,
    /proxy .*timed out/,
  ],
};
for (const [name, [options, status, message]] of Object.entries(failures)) {
  it(`${name} is named in the error`, async (t) => {
    const { gateway, startGateway, provider, connects } = await startEnv(t, options);
    const reply = await (await startGateway()).sendFailingRequest();
    assert.deepEqual([reply.status, connects.length, provider.calls.length], [status, 1, 0]);
    assert.match(reply.body.error.message, message);
    assertNoPassword(JSON.stringify([reply.body, await gateway.waitForAttempts(reply), gateway.log]));
    await gateway.stop();
  });
}

const port = new URL(validServer.url).port;
const routes = [
  ["127.0.0.1", "*", "direct"],
  ["127.0.0.1", "a.invalid, 127.0.0.1", "direct"],
  ["127.0.0.1", "::1 127.0.0.0/9", "direct"],
  ["127.0.0.1", `127.0.0.1:${port}`, "direct"],
  ["127.0.0.1", "127.128.0.0/9,0.0.1,127.0.0.1/33,127.0.0.1:1,::/0,localhost", "proxied"],
  ["localhost", ".LocalHost.", "direct"],
  ["localhost", "host,localhost:1,a.localhost,127.0.0.1,.", "proxied"],
];
for (const [host, list, route] of routes) {
  it(`with NO_PROXY=${list.replace(port, "PORT")}, ${host} is ${route}`, async (t) => {
    const { startGateway, connects } = await startEnv(t, { host, env: () => ({ NO_PROXY: list }) });
    assertAnswered(await (await startGateway()).sendRequest());
    assert.equal(connects.length, route === "direct" ? 0 : 1);
  });
}

it("the lower-case variable takes precedence, and needs no scheme", async (t) => {
  const { startGateway, connects } = await startEnv(t, { env: (address) => ({ https_proxy: address }) });
  assertAnswered(await (await startGateway()).sendRequest());
  assert.equal(connects[0].headers["proxy-authorization"], undefined);
});

it("an http:// provider is called directly", async (t) => {
  const { startGateway, connects } = await startEnv(t, { server: await Upstream.start() });
  assertAnswered(await (await startGateway()).sendRequest());
  assert.equal(connects.length, 0);
});

for (const url of [
  `socks5://${LOGIN}127.0.0.1:1`,
  `http://potter:${PASSWORD}@127.0.0.1:1`,
  "127.0.0.1:99999",
]) {
  it(`HTTPS_PROXY=${url} is rejected and not quoted`, async (t) => {
    const { gateway } = await startEnv(t, { env: () => ({ HTTPS_PROXY: url }) });
    const { code, stderr } = await runTsugi(["check", "--config", gateway.config], { env: gateway.env });
    assert.equal(code, 2);
    assert.match(stderr, /HTTPS_PROXY: must be/);
    assertNoPassword(stderr);
  });
}
