import assert from "node:assert/strict";

import { CALLER_KEY } from "./gateway.js";
import { ANSWER } from "./replies.js";

// The SDKs would read keys, headers and URLs from these variables.
for (const name of Object.keys(process.env)) {
  if (/^(OPENAI|ANTHROPIC)_/.test(name)) delete process.env[name];
}

export const PROMPT = "Tell me about the violet kiln.";

/** A client that uses a dialect's official SDK, in streaming or non-streaming mode. */
export class Client {
  constructor({ url, dialect, model, stream = false }) {
    Object.assign(this, { url, dialect, model, stream });
  }

  createSdk(options) {
    return this.dialect.createSdk(this.url, {
      apiKey: CALLER_KEY,
      maxRetries: 0,
      timeout: 30_000,
      ...options,
    });
  }

  /**
   * Builds a request body. Fields: model, system, history, tools, schema, maxTokens, and `extra` (merged
   * unchanged).
   */
  buildRequest({ extra, ...fields } = {}) {
    const defaults = { model: this.model, history: [{ role: "user", text: PROMPT }], maxTokens: 2000 };
    return { ...this.dialect.buildRequest({ ...defaults, ...fields }), ...extra };
  }

  /**
   * Sends a request through the SDK. Throws on failure.
   * Returns {text, toolCall, stop, model, usage, sdkResponse, status, headers, chunks}.
   */
  async sendRequest(options) {
    const { error, ...reply } = await this.#call(options);
    if (error) throw error;
    return reply;
  }

  /** Sends a request that must fail. Returns {status, headers, body, receivedText}. */
  async sendFailingRequest(options) {
    const { error, ...reply } = await this.#call(options);
    assert.ok(error, `the call succeeded: ${JSON.stringify(reply)}`);
    return { ...reply, body: this.dialect.getErrorBody(error) };
  }

  /** Sends bytes without the SDK. */
  post(body, { query = "", headers } = {}) {
    return fetch(this.url + this.dialect.path + query, {
      method: "POST",
      headers: { "content-type": "application/json", ...this.dialect.getKeyHeaders(CALLER_KEY), ...headers },
      body,
    });
  }

  async #call({ headers, signal, onText, maxRetries = 0, ...fields } = {}) {
    const recorded = { receivedText: "", chunks: [] };
    const sdk = this.createSdk({
      maxRetries,
      fetch: async (...args) => {
        const response = await fetch(...args);
        Object.assign(recorded, { status: response.status, headers: response.headers });
        const recorder = new TransformStream({
          transform(chunk, controller) {
            recorded.chunks.push(chunk);
            controller.enqueue(chunk);
          },
        });
        return new Response(response.body.pipeThrough(recorder), response);
      },
    });
    const recordText = (text) => {
      recorded.receivedText += text;
      onText?.(text);
    };
    const result = await this.dialect
      .call(sdk, this.buildRequest(fields), { stream: this.stream, onText: recordText, headers, signal })
      .catch((error) => ({ error }));
    return { ...recorded, ...result };
  }
}

export function getRepairs({ headers }) {
  return (headers.get("x-tsugi-repairs") ?? "").split(/, ?/).filter((name) => name && name !== "none");
}

/**
 * Asserts that `reply` is the provider's complete answer, and that its headers list exactly `attempts` and
 * `repairs`.
 */
export function assertAnswered(reply, { attempts = 1, repairs = [] } = {}) {
  assert.deepEqual(
    {
      text: reply.text,
      stop: reply.stop,
      attempts: Number(reply.headers.get("x-tsugi-attempts")),
      repairs: getRepairs(reply).sort(),
    },
    { text: ANSWER, stop: "complete", attempts, repairs: [...repairs].sort() },
  );
}

/** Asserts that the failure is the provider's error `expected`, with `x-should-retry: false`. */
export function assertProviderError({ status, body, headers }, expected) {
  assert.deepEqual({ status, body }, expected);
  assert.equal(headers.get("x-should-retry"), "false");
}
