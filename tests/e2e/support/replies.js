// Steps of a provider script. Each handles one call in the provider's dialect, streaming if requested.
import { setTimeout as sleep } from "node:timers/promises";

export const ANSWER = "The whole answer.";
export const PARTIAL = "The first half";

const JSON_TYPE = { "content-type": "application/json" };
export const STREAM_TYPE = { "content-type": "text/event-stream" };

const createReply = (call, fields) => ({
  model: call.body.model,
  text: ANSWER,
  stop: fields.toolCall || fields.toolCalls ? "tool" : "complete",
  inputTokens: 100,
  outputTokens: 20,
  ...fields,
});

const writeText = (response, text) => new Promise((done) => response.write(text, done));

/** Returns a step that sends exactly `body`. */
export const replyWithRawBody =
  (body, { status = 200, headers = {} } = {}) =>
  ({ response }) =>
    response.writeHead(status, { ...JSON_TYPE, ...headers }).end(body);

/**
 * Returns a step that sends a 200. Fields: text, toolCall ({id, name, input}) or toolCalls, preamble (text
 * before calls), signature and thinking, stop, inputTokens (including cachedTokens), outputTokens, serial
 * (used in ids), headers.
 * A tool call's `rawArguments` replaces the JSON of its input.
 * A stream awaits `afterOpening` and `afterOutput` at those points.
 */
export const replyWithAnswer =
  ({ headers, afterOpening, afterOutput, ...fields } = {}) =>
  async (exchange) => {
    const { dialect, call, response } = exchange;
    const reply = createReply(call, fields);
    if (!call.body.stream)
      return replyWithRawBody(JSON.stringify(dialect.buildReply(reply)), { headers })(exchange);
    const { opening, output, closing } = dialect.buildEvents(reply, call.body);
    response.writeHead(200, { ...STREAM_TYPE, ...headers });
    await writeText(response, opening);
    await afterOpening?.();
    await writeText(response, output);
    await afterOutput?.();
    response.end(closing);
  };

/** Returns a step whose answer needs `tokens` output tokens, and is truncated if the request allows fewer. */
export const replyRequiringTokens = (tokens) => (exchange) => {
  const maxTokens = exchange.dialect.getMaxTokens(exchange.call.body);
  const truncated = { text: PARTIAL, stop: "cut", outputTokens: maxTokens };
  return replyWithAnswer(maxTokens < tokens ? truncated : { outputTokens: tokens })(exchange);
};

/**
 * Returns a step that sends the dialect's error for class `kind`. Fields other than `headers` are the token
 * counts in its message.
 */
export const replyWithFailure =
  (kind, { headers, ...tokenCounts } = {}) =>
  (exchange) => {
    const { status, body } = exchange.dialect.buildError(kind, tokenCounts);
    return replyWithRawBody(JSON.stringify(body), { status, headers })(exchange);
  };

export const resetConnection = ({ call }) => call.socket.resetAndDestroy();

export const neverRespond = () => {};

export const withDelay = (milliseconds, step) => async (exchange) => {
  await sleep(milliseconds);
  return step(exchange);
};

/** Steps that end a stream prematurely. */
export const streamInterruptions = {
  "an error event": ({ dialect, response }) =>
    response.end(dialect.formatErrorEvent(dialect.buildError("overloaded").body)),
  "a dropped connection": ({ call }) => call.socket.end(),
  "a clean early end": ({ response }) => response.end(),
};

/** Returns a step that streams the opening events, then `text` if given, and then calls `ending`. */
export const interruptStream = (ending, text) => async (exchange) => {
  const { dialect, call, response } = exchange;
  const { opening, output } = dialect.buildEvents(createReply(call, { text: text ?? "" }), call.body);
  response.writeHead(200, STREAM_TYPE);
  await writeText(response, text ? opening + output : opening);
  return ending(exchange);
};

/** Like `replyWithAnswer`, but calls `ending` instead of sending the first event that contains `marker`. */
export const interruptStreamAt = (marker, ending) =>
  rewriteStream(
    (bodyText) => bodyText.slice(0, bodyText.lastIndexOf("\n\n", bodyText.indexOf(marker)) + 2),
    ending,
  );

/** Like `replyWithAnswer`, but transforms the stream text with `edit`, and then calls `ending`. */
export const rewriteStream =
  (edit, ending = streamInterruptions["a clean early end"]) =>
  (fields) =>
  async (exchange) => {
    const { dialect, call, response } = exchange;
    const { opening, output, closing } = dialect.buildEvents(createReply(call, fields), call.body);
    response.writeHead(200, STREAM_TYPE);
    await writeText(response, edit(opening + output + closing, opening + output));
    return ending(exchange);
  };
