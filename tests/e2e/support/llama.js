import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { delimiter, join, resolve } from "node:path";
import { fileURLToPath } from "node:url";

import { createTempDirectory, ManagedProcess } from "./process.js";

export const CONTEXT_WINDOW = 2048;

const prefix = process.env.TSUGI_LLAMA_PREFIX;
const directories = prefix ? [resolve(prefix, "bin")] : process.env.PATH.split(delimiter);
const findExecutable = (name) => directories.map((directory) => join(directory, name)).find(existsSync);

const runPython = (...args) => new ManagedProcess(findExecutable("python3"), args).waitForExit();

/** Returns the reason to skip the tests, or undefined. With TSUGI_LLAMA_PREFIX set they are never skipped. */
export async function findMissingDependency() {
  if (prefix) return undefined;
  if (!findExecutable("llama-server"))
    return "llama-server is not on PATH, and TSUGI_LLAMA_PREFIX is not set";
  if (!findExecutable("python3") || (await runPython("-c", "import gguf")).code !== 0)
    return "python3 has no gguf module";
}

/**
 * Starts llama-server with a tiny random-weight model that generates letters and never emits a stop token.
 */
export async function startLlama(...extraOptions) {
  assert.ok(
    findExecutable("llama-server") && findExecutable("python3"),
    `${directories} must hold llama-server and python3`,
  );
  const model = join(createTempDirectory(), "tiny.gguf");
  const { code, stderr } = await runPython(fileURLToPath(new URL("tiny_model.py", import.meta.url)), model);
  assert.equal(code, 0, stderr);

  const options = `--alias tiny --host 127.0.0.1 --port 0 --ctx-size ${CONTEXT_WINDOW} --parallel 1 --threads 1`;
  const subprocess = new ManagedProcess(findExecutable("llama-server"), [
    "-m",
    model,
    "--no-webui",
    ...options.split(" "),
    ...extraOptions,
  ]);
  return {
    url: await subprocess.waitUntilListening(),
    // It stalls on SIGTERM while a socket is open.
    stop: () => subprocess.child.kill("SIGKILL"),
  };
}
