import assert from "node:assert/strict";

import { waitUntil } from "./process.js";
import { replyWithAnswer } from "./replies.js";

/** Model settings that charge only for output: $0.01 per 100 tokens. */
export const pricedModel = { price: { input: 0, output: 100 } };

const dollarsToTokens = (dollars) => Math.round(dollars * 10_000);

/** Returns request options whose maximum cost on `pricedModel` is `dollars`. */
export const withMaxCost = (dollars, options) => ({ maxTokens: dollarsToTokens(dollars), ...options });

/** Returns `options` with a header that prevents the spend limit from lowering max output tokens. */
export const withFixedMaxTokens = (options) => ({
  ...options,
  headers: { "x-tsugi-repairs": "wait,switch", ...options.headers },
});

/** Returns a step whose answer costs `dollars` on `pricedModel`. */
export const replyWithCost = (dollars, fields) =>
  replyWithAnswer({ outputTokens: dollarsToTokens(dollars), ...fields });

export const getSpend = async (gateway, ...args) =>
  JSON.parse(await gateway.runCommand("spend", ...args, "--json"));

/** Waits until `tsugi spend` reports `dollars` as today's total. */
export async function assertSpent(gateway, dollars) {
  let spent;
  const matchesExpected = async () =>
    Math.abs((spent = (await getSpend(gateway)).spent_usd) - dollars) < 1e-6;
  await waitUntil("the total", matchesExpected, 3000).catch(() => assert.equal(spent, dollars));
}

const causes = { 402: /limit|stopped/i, 503: /read/i };

/**
 * Asserts that the request is rejected with `status`, and an error in the client's dialect that names the
 * cause.
 */
export async function assertBlocked(client, status, options) {
  const reply = await client.sendFailingRequest(options);
  assert.equal(reply.status, status, JSON.stringify(reply.body));
  assert.ok(client.dialect.isError(reply.body));
  assert.match(reply.body.error.message, causes[status]);
  return reply;
}
