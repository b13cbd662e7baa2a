import { once } from "node:events";
import http from "node:http";
import https from "node:https";
import { buffer } from "node:stream/consumers";

import { replyWithAnswer } from "./replies.js";

/** A mock provider that runs one script step per call, and records each call. */
class Provider {
  calls = [];
  #steps = [replyWithAnswer()];

  constructor(dialect, root) {
    this.dialect = dialect;
    this.root = root;
    this.baseUrl = root + dialect.basePath;
  }

  /** The steps come from replies.js. The last one repeats. */
  setScript(...steps) {
    this.#steps = steps;
  }

  async serve(request, response, path) {
    const raw = await buffer(request);
    const call = {
      path,
      raw,
      body: JSON.parse(raw),
      headers: request.headers,
      socket: request.socket,
      receivedAt: performance.now(),
      closed: false,
    };
    response.on("close", () => (call.closed = true));
    this.calls.push(call);
    const step = this.#steps.length > 1 ? this.#steps.shift() : this.#steps[0];
    await step({ dialect: this.dialect, call, response });
  }
}

/** A loopback server for any number of providers, each under a path prefix. It shares no code with tsugi. */
export class Upstream {
  #providers = [];

  /** With `tls` ({key, cert}) it serves HTTPS. */
  static async start(tls) {
    const upstream = new Upstream();
    const route = (request, response) => {
      const [, index, path] = /^\/(\d+)(.*)/.exec(request.url);
      return upstream.#providers[index].serve(request, response, path);
    };
    upstream.server = tls ? https.createServer(tls, route) : http.createServer(route);
    upstream.server.keepAliveTimeout = 0;
    await once(upstream.server.listen(0, "127.0.0.1").unref(), "listening");
    upstream.url = `${tls ? "https" : "http"}://127.0.0.1:${upstream.server.address().port}`;
    return upstream;
  }

  createProvider(dialect) {
    const provider = new Provider(dialect, `${this.url}/${this.#providers.length}`);
    this.#providers.push(provider);
    return provider;
  }

  async stop() {
    this.server.close();
    this.server.closeAllConnections();
    await once(this.server, "close");
  }
}
