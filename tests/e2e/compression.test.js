import assert from "node:assert/strict";
import { once } from "node:events";
import http from "node:http";
import { gzipSync } from "node:zlib";

import { chat } from "./support/dialects/index.js";
import { defineSuite, NON_STREAMING } from "./support/suite.js";

const BODY_LIMIT = 64 << 20;
const BLOCK_SIZE = 128 << 10;

/** A zstd frame (RFC 8878), since Node 20 has no encoder. A block of one repeated byte is stored as a run. */
function encodeZstd(bytes, windowBits = 17) {
  const parts = [Buffer.from([0x28, 0xb5, 0x2f, 0xfd, 0, (windowBits - 10) << 3])];
  for (let start = 0; start < bytes.length; start += BLOCK_SIZE) {
    const block = bytes.subarray(start, start + BLOCK_SIZE);
    const isRun = block.subarray(1).equals(block.subarray(0, -1));
    const head = Buffer.alloc(3);
    head.writeUIntLE(
      (block.length << 3) | (isRun ? 2 : 0) | (start + BLOCK_SIZE >= bytes.length ? 1 : 0),
      0,
      3,
    );
    parts.push(head, isRun ? block.subarray(0, 1) : block);
  }
  return Buffer.concat(parts);
}

const createBody = (client) =>
  Buffer.from(
    JSON.stringify(client.buildRequest({ history: [{ role: "user", text: "clay ".repeat(80_000) }] })),
  );
const postEncoded = (client, coding, bytes) =>
  client.post(bytes, { headers: { "content-encoding": coding } });

async function assertRejected(response, status, message) {
  assert.equal(response.status, status);
  assert.match((await response.json()).error.message, message);
}

defineSuite("compressed requests", {}, (test) => {
  const oneDialect = { modes: NON_STREAMING, dialects: [chat] };

  for (const [coding, compress] of Object.entries({ gzip: gzipSync, zstd: encodeZstd })) {
    test(
      `${coding} reaches the provider as the plain body does`,
      { modes: NON_STREAMING },
      async ({ client, main }) => {
        const body = createBody(client);
        const twoFrames = Buffer.concat([
          compress(body.subarray(0, 65_536)),
          compress(body.subarray(65_536)),
        ]);
        for (const [name, bytes] of [
          [coding, compress(body)],
          [coding.toUpperCase(), twoFrames],
          ["identity", body],
        ]) {
          const response = await postEncoded(client, name, bytes);
          assert.equal(response.status, 200, await response.text());
        }
        for (const call of main.calls) {
          assert.ok(call.raw.equals(main.calls[2].raw));
          assert.equal(call.headers["content-encoding"], undefined);
        }
      },
    );

    test(`corrupt ${coding} gets 400`, oneDialect, async ({ client, main }) => {
      const compressed = compress(createBody(client));
      for (const bytes of [
        compressed.subarray(0, -1),
        createBody(client),
        Buffer.concat([compressed, Buffer.from("trailing")]),
      ]) {
        await assertRejected(
          await postEncoded(client, coding, bytes),
          400,
          new RegExp(`cannot be read as ${coding}`),
        );
      }
      assert.equal(main.calls.length, 0);
    });

    test(
      `${coding} may reach the size limit, and gets 413 as soon as it exceeds it`,
      oneDialect,
      async (run) => {
        const full = compress(Buffer.alloc(BODY_LIMIT, "x"));
        await assertRejected(await postEncoded(run.client, coding, full), 400, /JSON/);
        const headers = { "content-encoding": coding };
        const unfinished = http.request(run.gateway.url + chat.path, { method: "POST", headers });
        unfinished.write(Buffer.concat([full, compress(Buffer.from("x"))]));
        const [response] = await once(unfinished, "response");
        unfinished.destroy();
        assert.equal(response.statusCode, 413);
      },
    );
  }

  test("a zstd window may be 8 MiB and no more", oneDialect, async ({ client }) => {
    assert.equal((await postEncoded(client, "zstd", encodeZstd(createBody(client), 23))).status, 200);
    await assertRejected(
      await postEncoded(client, "zstd", encodeZstd(createBody(client), 24)),
      400,
      /window is over 8 MiB/,
    );
  });

  test("other encodings get 415", oneDialect, async ({ client }) => {
    for (const coding of ["br", "deflate", "gzip, gzip"]) {
      const response = await postEncoded(client, coding, gzipSync(createBody(client)));
      assert.equal(response.headers.get("accept-encoding"), "gzip, zstd");
      await assertRejected(response, 415, /content-encoding/);
    }
  });
});
