import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { join } from "node:path";

import { createTempDirectory } from "./process.js";
import { Upstream } from "./upstream.js";

const directory = createTempDirectory();

export function createCertificate(name, ...options) {
  const [key, cert] = [join(directory, `${name}.key`), join(directory, `${name}.pem`)];
  const request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -days 2".split(" ");
  execFileSync("openssl", [...request, "-subj", `/CN=${name}`, "-keyout", key, "-out", cert, ...options], {
    stdio: "pipe",
  });
  return { key, cert };
}

export function startTlsServer(name, address, authority) {
  const signing = ["-CA", authority.cert, "-CAkey", authority.key];
  const { key, cert } = createCertificate(name, "-addext", `subjectAltName=${address}`, ...signing);
  return Upstream.start({ key: readFileSync(key), cert: readFileSync(cert) });
}
