import { readFileSync, writeFileSync } from "node:fs";
import { join, resolve } from "node:path";
import { stringify } from "smol-toml";

import { createTempDirectory, getTsugiOutput, parseJsonLines, startTsugi, waitUntil } from "./process.js";

export const CALLER_KEY = "fake-caller-key-4f1c";
export const OPERATOR_KEY = "fake-operator-key-9b7e";
/** Provider settings under which the gateway uses OPERATOR_KEY. */
export const operatorKeySettings = { api_key_env: "FAKE_OPERATOR_KEY" };

// Tests share gateways and inject failures, so the breaker and the retry budget never trigger unless
// configured.
const permissiveBreaker = { failures_in_a_row: 1000, failure_rate: 1, least_calls: 64, cooldown: "1ms" };
const largeRetryBudget = { floor: 100_000 };

/** A `tsugi serve` process with a dedicated store. */
export class Gateway {
  /** `settings` mirrors the TOML file. `env` contains additional fake environment variables. */
  constructor(settings, { env } = {}) {
    this.env = { FAKE_OPERATOR_KEY: OPERATOR_KEY, ...env };
    this.directory = createTempDirectory();
    this.config = join(this.directory, "tsugi.toml");
    this.storePath = resolve(this.directory, settings.store?.path ?? "tsugi.db");
    writeFileSync(
      this.config,
      stringify({
        breaker: permissiveBreaker,
        ...settings,
        server: { listen: "127.0.0.1:0", threads: 2, ...settings.server },
        store: { path: "tsugi.db", ...settings.store },
        recovery: { backoff: "10ms", retry_budget: largeRetryBudget, ...settings.recovery },
      }),
    );
  }

  static start(settings, options) {
    return new Gateway(settings, options).launch();
  }

  /** Starts the process. After a stop or kill it reuses the store, and `url` changes. */
  async launch() {
    this.subprocess = startTsugi(["serve", "--config", this.config], { env: this.env });
    this.url = await this.subprocess.waitUntilListening();
    return this;
  }

  /** Sends SIGKILL, and resolves when the process has exited. */
  kill() {
    this.subprocess.child.kill("SIGKILL");
    return this.subprocess.closed;
  }

  /** Sends the signal `name`, and waits for new log output that matches `pattern`. */
  sendSignal(name, pattern) {
    const logOffset = this.log.length;
    this.subprocess.child.kill(name);
    return waitUntil(`${pattern} in the log`, () => pattern.test(this.log.slice(logOffset)));
  }

  /** Replaces `from` with `to` in the settings file. */
  editConfig(from, to) {
    writeFileSync(this.config, readFileSync(this.config, "utf8").replace(from, to));
  }

  get log() {
    return this.subprocess.stderr + this.subprocess.stdout;
  }

  stop() {
    return this.subprocess.stop();
  }

  /** Runs another tsugi command on the same settings. */
  runCommand(...args) {
    return getTsugiOutput([...args, "--config", this.config], { env: this.env });
  }

  async readLedger() {
    return parseJsonLines(await this.runCommand("ledger", "--json"));
  }

  /** Waits for the last ledger row of a reply's request. Returns all its rows, including summary calls. */
  waitForAttempts({ headers }) {
    const id = headers.get("x-tsugi-request-id");
    return this.waitForMatchingAttempts((row) => row.request === id || row.parent === id);
  }

  waitForMatchingAttempts(predicate) {
    return waitUntil("the ledger", async () => {
      const rows = (await this.readLedger()).filter(predicate);
      return rows.some((row) => row.ending && !row.parent) && rows;
    });
  }
}
