import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { z } from "zod";

import { strictParsers } from "./dialects/strict.js";
import { replyWithAnswer, replyWithRawBody } from "./replies.js";

/** The placeholder signature that Gemini accepts on a tool call from another model. */
const PLACEHOLDER_SIGNATURE = "skip_thought_signature_validator";
const REASONING_TEXT = "The shelves come first.";

/** Each id is valid in its own dialect. Anthropic rejects the first, and Chat the last. */
const callIdFormatters = {
  chat: (unique) => `functions.read_shelf:${unique}`,
  messages: (unique) => `toolu_${unique}`,
  responses: (unique) => `call_${unique}`.padEnd(60, "x"),
};

/** Asserts that every tool call has a result, and that no user message separates calls from their results. */
export function checkToolCallPairs(history) {
  const pendingCallIds = new Set();
  const seenCallIds = new Set();
  for (const { call, result, role } of history) {
    if (call) {
      assert.ok(!seenCallIds.has(call), `the call id ${call} is used twice`);
      seenCallIds.add(call);
      pendingCallIds.add(call);
    }
    if (result) assert.ok(pendingCallIds.delete(result), `the result ${result} has no call`);
    if (role === "user") assert.equal(pendingCallIds.size, 0, "a call has no result");
  }
  assert.equal(pendingCallIds.size, 0, "a call has no result");
}

/**
 * Adds a real provider's request validation to a scripted one. It signs reasoning, and on Chat tool calls.
 */
export class StrictProvider {
  /** The history of each call that it accepted, as in dialects/strict.js. */
  histories = [];
  /** Each answer that it signed: {signature, toolCalls}. */
  signedReplies = [];
  #stored = new Map();

  /** With `signsCalls` it also rejects an unsigned batch of tool calls, as Gemini does. */
  constructor({ dialect }, { signsCalls = false } = {}) {
    Object.assign(this, { dialect, signsCalls });
  }

  /**
   * Returns a step that sends a 400 for an invalid request, or else an answer from `createFields(history)`.
   */
  createStep(createFields = () => ({}), deliver = replyWithAnswer) {
    return (exchange) => {
      const { body, headers } = exchange.call;
      let history;
      try {
        history = strictParsers[this.dialect.name](body, headers, this.#stored);
        checkToolCallPairs(history);
        this.#checkSignatures(history);
      } catch (validationError) {
        const { status, body: errorBody } = this.dialect.buildError("invalid_request");
        const reason =
          validationError instanceof z.ZodError
            ? JSON.stringify(validationError.issues)
            : validationError.message;
        errorBody.error.message = `The ${this.dialect.name} vendor refuses: ${reason}`;
        return replyWithRawBody(JSON.stringify(errorBody), { status })(exchange);
      }
      this.histories.push(history);
      return deliver(this.#buildReply(body, createFields(history)))(exchange);
    };
  }

  #checkSignatures(history) {
    history.forEach(({ signature, thinking = REASONING_TEXT, call }, index) => {
      const isIssued = this.signedReplies.some((issued) => issued.signature === signature);
      assert.ok(
        !signature || isIssued || (this.signsCalls && signature === PLACEHOLDER_SIGNATURE),
        `invalid signature ${signature}`,
      );
      assert.equal(thinking, REASONING_TEXT, "a thinking block was changed");
      const previousEntry = history[index - 1];
      assert.ok(
        !this.signsCalls || !call || previousEntry.call || previousEntry.signature,
        "a call has no thought_signature",
      );
    });
  }

  #buildReply(body, fields) {
    const serial = randomBytes(6).toString("hex");
    const toolCalls = fields.toolCalls?.map((call, index) => ({
      id: callIdFormatters[this.dialect.name](serial + index),
      ...call,
    }));
    const shouldSign = {
      chat: this.signsCalls && toolCalls,
      messages: ["enabled", "adaptive"].includes(body.thinking?.type),
      responses: true,
    }[this.dialect.name];
    const signature = shouldSign ? randomBytes(25).toString("base64") : undefined;
    const reply = { text: "Done.", ...fields, serial, toolCalls, signature, thinking: REASONING_TEXT };
    if (signature) this.signedReplies.push(reply);
    if (body.store !== false)
      this.dialect.buildReply(reply).output?.forEach((item) => this.#stored.set(item.id, item));
    return reply;
  }
}
