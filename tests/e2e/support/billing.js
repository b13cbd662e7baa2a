// Steps and helpers for tests that compare the gateway's charges with what a provider bills.
import { ANSWER, replyWithRawBody, STREAM_TYPE } from "./replies.js";

export const KEY_ENVIRONMENT = { ANN: "fake-ann-key-0123456789", BOB: "fake-bob-key-0123456789" };
export const TWO_KEYS = { ann: { key_env: "ANN" }, bob: { key_env: "BOB" } };

/** Returns request options that authenticate with the client key in the variable `name`. */
export const withClientKey = (dialect, name, options = {}) => ({
  ...options,
  headers: { ...dialect.getKeyHeaders(KEY_ENVIRONMENT[name]), ...options.headers },
});

/** Sends a request without an SDK. Returns {status, headers, text}. */
export async function postRequest(client, options = {}) {
  const response = await client.post(JSON.stringify(client.buildRequest(options)), options);
  return { status: response.status, headers: response.headers, text: await response.text() };
}

/** Returns a step that sends a complete reply with `members` merged into its top level. */
export const replyWithMembers = (members) => (exchange) => {
  const { dialect, call } = exchange;
  const reply = dialect.buildReply({
    model: call.body.model,
    text: ANSWER,
    stop: "complete",
    inputTokens: 1000,
    outputTokens: 100,
  });
  return replyWithRawBody(
    JSON.stringify({
      ...reply,
      ...members,
      usage: members.usage === null ? null : { ...reply.usage, ...members.usage },
    }),
  )(exchange);
};

export const formatEvent = (data) =>
  `${data.type ? `event: ${data.type}\n` : ""}data: ${JSON.stringify(data)}\n\n`;

export const formatChatChunk = (delta, choice = {}, members = {}) =>
  formatEvent({ id: "c1", model: "main", choices: [{ index: 0, delta, ...choice }], ...members });

/** Returns a step that streams exactly `text`. */
export const replyWithStream = (text) => replyWithRawBody(text, { headers: STREAM_TYPE });

export const MESSAGE_START = formatEvent({
  type: "message_start",
  message: {
    id: "msg_1",
    type: "message",
    role: "assistant",
    model: "main",
    content: [],
    usage: { input_tokens: 1000, output_tokens: 1 },
  },
});

export const THINKING_START = formatEvent({
  type: "content_block_start",
  index: 0,
  content_block: { type: "thinking", thinking: "", signature: "" },
});

/** The events of a Messages text block at `index`, and the end of the stream. */
export const formatMessageEnd = (index, usage) =>
  [
    { type: "content_block_start", index, content_block: { type: "text", text: "" } },
    { type: "content_block_delta", index, delta: { type: "text_delta", text: ANSWER } },
    { type: "content_block_stop", index },
    { type: "message_delta", delta: { stop_reason: "end_turn" }, usage },
    { type: "message_stop" },
  ]
    .map(formatEvent)
    .join("");
