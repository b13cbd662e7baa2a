import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { join } from "node:path";
import { describe } from "node:test";

import { enforceContextWindow } from "./support/context_window.js";
import { chat, responses } from "./support/dialects/index.js";
import { gatewayTest } from "./support/environment.js";
import { createConversation } from "./support/histories.js";
import { replyWithAnswer } from "./support/replies.js";

/** Replaces `from` with `to` in every stored record, while the gateway is stopped. */
async function editRecords(gateway, from, to) {
  await gateway.stop();
  const sql = `UPDATE records SET value = CAST(replace(CAST(value AS TEXT), '${from}', '${to}') AS BLOB)`;
  execFileSync("sqlite3", ["-bail", join(gateway.directory, "tsugi.content.db"), sql]);
  await gateway.launch();
}

describe("corrupt records", { concurrency: 3 }, () => {
  gatewayTest(
    "a stored reply is not replayed",
    { models: { main: {} } },
    async ({ client, gateway, main }) => {
      const options = { headers: { "idempotency-key": "job" } };
      await client.sendRequest(options);
      await editRecords(gateway, "whole", "wrong");
      const reply = await client.sendFailingRequest(options);
      assert.deepEqual(
        [reply.status, reply.body.error.code, main.calls.length],
        [503, "idempotency_unreadable", 1],
      );
    },
  );

  gatewayTest(
    "a stored response is not served",
    { dialect: responses, models: { main: { dialect: chat } } },
    async ({ client, gateway }) => {
      const { id } = (await client.sendRequest({ extra: { store: true } })).sdkResponse;
      await editRecords(gateway, "whole", "wrong");
      await assert.rejects(client.createSdk().responses.retrieve(id), { status: 503 });
      assert.equal((await client.sendFailingRequest({ extra: { previous_response_id: id } })).status, 503);
    },
  );

  gatewayTest(
    "a stored summary is written again",
    { models: { main: { window: 4000, summarizer: "writer" }, writer: {} } },
    async (run) => {
      run.main.setScript(enforceContextWindow(4000));
      run.writer.setScript(replyWithAnswer({ text: "True summary." }));
      await run.client.sendRequest({ history: createConversation(12) });
      await editRecords(run.gateway, "True", "Fake");
      await run.client.sendRequest({ history: createConversation(12) });
      await run.client.sendRequest({ history: createConversation(12) });
      assert.ok(run.main.calls.every((call) => !call.raw.includes("Fake")));
      assert.equal(run.writer.calls.length, 2);
    },
  );
});
