// Fault injectors for a running gateway's embedded store. Each returns a function that repairs the store.
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { readFileSync, rmSync, writeFileSync } from "node:fs";

/** Applies `corruptFile` to the database and its WAL. The repair function restores their contents. */
const createRestorableFault =
  (corruptFile) =>
  ({ storePath: path }) => {
    const saved = [path, `${path}-wal`].map((file) => [file, readFileSync(file)]);
    for (const [file, bytes] of saved) corruptFile(file, bytes.length);
    return () => saved.toReversed().forEach(([file, bytes]) => writeFileSync(file, bytes));
  };

async function holdWriteLock({ storePath }) {
  const shell = spawn("sqlite3", ["-bail", storePath], { stdio: ["pipe", "pipe", "inherit"] });
  await once(shell, "spawn");
  shell.stdin.write(".timeout 5000\nBEGIN IMMEDIATE;\nSELECT 'held';\n");
  await once(shell.stdout, "data");
  [shell, shell.stdin, shell.stdout].forEach((handle) => handle.unref());
  return () => shell.stdin.end();
}

/** A limit on file size fails the gateway's writes as a full disk does, and needs no privilege. */
function failWrites({ subprocess }) {
  const setFileSizeLimit = (size) =>
    execFileSync("prlimit", [`--pid=${subprocess.child.pid}`, `--fsize=${size}:`]);
  setFileSizeLimit(0);
  return () => setFileSizeLimit("unlimited");
}

export const storeFaults = {
  full: failWrites,
  "locked by another process": holdWriteLock,
  "overwritten with garbage": createRestorableFault((file, size) =>
    writeFileSync(file, Buffer.alloc(size, "garbage")),
  ),
  deleted: createRestorableFault((file) => rmSync(file)),
};
