import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";

const binary = resolve(
  process.env.TSUGI_BIN ?? fileURLToPath(new URL("../../../build/sanitize/tsugi", import.meta.url)),
);
const tempRoot = mkdtempSync(join(tmpdir(), "tsugi-e2e-"));
const running = new Set();

process.on("exit", () => {
  running.forEach((child) => child.kill("SIGKILL"));
  rmSync(tempRoot, { recursive: true, force: true });
});

/** Creates a directory that is removed when the test process exits. */
export const createTempDirectory = () => mkdtempSync(join(tempRoot, "test-"));

/** Polls `predicate` and returns its first truthy result. Throws after `timeoutMs`. */
export async function waitUntil(description, predicate, timeoutMs = 20_000) {
  for (const deadline = Date.now() + timeoutMs; Date.now() < deadline; await sleep(25)) {
    const result = await predicate();
    if (result) return result;
  }
  throw new Error(`timed out after ${timeoutMs} ms waiting for ${description}`);
}

/** A child process that inherits no environment variables, with captured stdout and stderr. */
export class ManagedProcess {
  stdout = "";
  stderr = "";

  constructor(path, args, { env = {}, input = "" } = {}) {
    this.child = spawn(path, args, { env, cwd: tempRoot });
    this.child.stdout.setEncoding("utf8").on("data", (text) => (this.stdout += text));
    this.child.stderr.setEncoding("utf8").on("data", (text) => (this.stderr += text));
    this.child.stdin.on("error", () => {}).end(input);
    running.add(this.child);
    this.closed = once(this.child, "close").finally(() => running.delete(this.child));
  }

  /**
   * Waits for output that matches `pattern`. Returns its first capture group, by default the server's URL.
   */
  async waitUntilListening(pattern = /listening on (http:\/\/[\d.]+:\d+)/) {
    return waitUntil("the server to listen", () => {
      assert.ok(running.has(this.child), `the process exited before listening:\n${this.stderr}`);
      return pattern.exec(this.stderr + this.stdout)?.[1];
    });
  }

  /** Waits for the process to exit. A crash, a hang or a sanitizer report fails the test. */
  async waitForExit() {
    const watchdog = setTimeout(() => this.child.kill("SIGKILL"), 60_000);
    const [code, signal] = await this.closed.finally(() => clearTimeout(watchdog));
    assert.doesNotMatch(this.stderr, /Sanitizer|runtime error:/, this.stderr);
    assert.equal(signal, null, `ended by ${signal}:\n${this.stderr}`);
    return { code, stdout: this.stdout, stderr: this.stderr };
  }

  async stop() {
    this.child.kill("SIGTERM");
    const { code, stderr } = await this.waitForExit();
    assert.equal(code, 0, stderr);
  }
}

export const startTsugi = (args, options) => new ManagedProcess(binary, args, options);

export const runTsugi = (args, options) => startTsugi(args, options).waitForExit();

/** Runs a tsugi command, asserts exit code 0, and returns its stdout. */
export async function getTsugiOutput(args, options) {
  const { code, stdout, stderr } = await runTsugi(args, options);
  assert.equal(code, 0, `tsugi ${args.join(" ")}:\n${stderr}`);
  return stdout;
}

export const parseJsonLines = (text) =>
  text
    .split("\n")
    .filter(Boolean)
    .map((line) => JSON.parse(line));
