import { execFile } from "node:child_process";
import { once } from "node:events";
import { createServer } from "node:net";
import { promisify } from "node:util";

import { createTempDirectory, ManagedProcess } from "./process.js";

const execFileAsync = promisify(execFile);
const env = { PATH: process.env.PATH };

async function findFreePort() {
  const probe = createServer().listen(0, "127.0.0.1");
  await once(probe, "listening");
  const { port } = probe.address();
  await once(probe.close(), "close");
  return port;
}

/** A `redis-server` on loopback, with an append-only file of its own. */
export class Redis {
  /** With `tls` ({key, cert}, as paths) it serves only TLS. */
  static async start({ password, tls } = {}) {
    const redis = new Redis();
    redis.port = await findFreePort();
    redis.settings = {
      bind: "127.0.0.1",
      port: tls ? 0 : redis.port,
      dir: createTempDirectory(),
      appendonly: "yes",
      ...(password && { requirepass: password }),
      ...(tls && {
        "tls-port": redis.port,
        "tls-key-file": tls.key,
        "tls-cert-file": tls.cert,
        "tls-auth-clients": "no",
      }),
    };
    return redis.launch();
  }

  get url() {
    return `redis://127.0.0.1:${this.port}`;
  }

  /** Starts the server. After a kill it reuses the port and the data. */
  async launch() {
    const args = Object.entries(this.settings).flatMap(([name, value]) => [`--${name}`, String(value)]);
    this.subprocess = new ManagedProcess("redis-server", args, { env });
    await this.subprocess.waitUntilListening(/(Ready to accept connections)/);
    return this;
  }

  sendSignal(name) {
    this.subprocess.child.kill(name);
  }

  kill() {
    this.sendSignal("SIGKILL");
    return this.subprocess.closed;
  }

  flushAll() {
    return execFileAsync("redis-cli", ["-e", "-u", this.url, "FLUSHALL"], { env });
  }
}
