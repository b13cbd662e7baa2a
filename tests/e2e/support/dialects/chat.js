import OpenAI from "openai";

const finishReasons = { complete: "stop", cut: "length", tool: "tool_calls", blocked: "content_filter" };

const formatEvent = (data) => `data: ${JSON.stringify(data)}\n\n`;

const buildEnvelope = (object, { model, serial = 1 }) => ({
  id: `chatcmpl-${serial}`,
  object,
  created: 1_800_000_000,
  model,
});

const buildUsage = ({ inputTokens, cachedTokens, outputTokens }) => ({
  prompt_tokens: inputTokens,
  prompt_tokens_details: cachedTokens && { cached_tokens: cachedTokens },
  completion_tokens: outputTokens,
  total_tokens: inputTokens + outputTokens,
});

const encodeToolCall = ({ id, name, input, rawArguments = JSON.stringify(input) }) => ({
  id,
  type: "function",
  function: { name, arguments: rawArguments },
});

/** Gemini signs the first call of a batch. */
const encodeToolCalls = ({ toolCall, toolCalls = toolCall && [toolCall], signature }) =>
  toolCalls?.map((call, index) => ({
    ...encodeToolCall(call),
    extra_content: signature && index === 0 ? { google: { thought_signature: signature } } : undefined,
  }));

function encodeMessage({ role, text, image, document, resultOf, ...rest }) {
  if (resultOf) return { role: "tool", tool_call_id: resultOf, content: text };
  const tool_calls = encodeToolCalls(rest);
  if (tool_calls) return { role, content: rest.preamble ?? null, tool_calls };
  if (!image && !document) return { role, content: text };
  const media = image
    ? { type: "image_url", image_url: { url: `data:image/png;base64,${image}` } }
    : { type: "file", file: { filename: "notes.pdf", file_data: `data:application/pdf;base64,${document}` } };
  return { role, content: [{ type: "text", text }, media] };
}

const buildTextDeltas = (text) => text?.split(/(?= )/).map((content) => ({ content })) ?? [];

const buildDeltas = (reply) =>
  encodeToolCalls(reply)?.flatMap((call, index) => [
    { tool_calls: [{ index, ...call, function: { name: call.function.name, arguments: "" } }] },
    { tool_calls: [{ index, function: { arguments: call.function.arguments } }] },
  ]) ?? buildTextDeltas(reply.text);

/** Status, type, code and message. */
const buildErrorTable = ({ window, input, maxTokens, limit }) => ({
  overloaded: [503, "server_error", null, "The engine is currently overloaded, please try again later."],
  server_error: [500, "server_error", null, "The server had an error while processing your request."],
  rate_limited: [429, "requests", "rate_limit_exceeded", "Rate limit reached for requests."],
  quota_exhausted: [429, "insufficient_quota", "insufficient_quota", "You exceeded your current quota."],
  auth: [401, "invalid_request_error", "invalid_api_key", "Incorrect API key provided: fake-****hint."],
  model_unavailable: [404, "invalid_request_error", "model_not_found", "The model does not exist."],
  invalid_request: [400, "invalid_request_error", "invalid_function_parameters", "Invalid schema for tool."],
  content_blocked: [400, "invalid_request_error", "content_policy_violation", "Rejected by safety system."],
  context_too_long: [
    400,
    "invalid_request_error",
    "context_length_exceeded",
    `This model's maximum context length is ${window} tokens. However, your messages resulted in ${input} tokens.`,
  ],
  output_budget_too_large: [
    400,
    "invalid_request_error",
    limit ? "invalid_value" : "context_length_exceeded",
    limit
      ? `max_tokens is too large: ${maxTokens}. This model supports at most ${limit} completion tokens, whereas you provided ${maxTokens}.`
      : `This model's maximum context length is ${window} tokens. However, you requested ${input + maxTokens} tokens (${input} in the messages, ${maxTokens} in the completion).`,
  ],
});

export const chat = {
  name: "chat",
  basePath: "/v1",
  path: "/v1/chat/completions",
  historyKey: "messages",
  getKeyHeaders: (key) => ({ authorization: `Bearer ${key}` }),
  getMaxTokens: (body) => body.max_completion_tokens ?? body.max_tokens,
  getSystemPrompt: (body) => body.messages.filter(({ role }) => role === "system"),
  getHistory: (body) => body.messages.filter(({ role }) => role !== "system"),
  isError: (body) => typeof body.error?.message === "string" && body.type === undefined,

  buildRequest: ({ model, system, history, tools, maxTokens, schema }) => ({
    model,
    max_tokens: maxTokens,
    messages: [...(system ? [{ role: "system", content: system }] : []), ...history.map(encodeMessage)],
    tools: tools?.map(({ name, parameters }) => ({ type: "function", function: { name, parameters } })),
    response_format: schema && { type: "json_schema", json_schema: { name: "result", schema } },
  }),

  buildReply: (reply) => ({
    ...buildEnvelope("chat.completion", reply),
    choices: [
      {
        index: 0,
        message: encodeMessage({ role: "assistant", ...reply }),
        finish_reason: finishReasons[reply.stop],
      },
    ],
    usage: buildUsage(reply),
  }),

  buildEvents(reply, request) {
    const formatChunk = (fields) =>
      formatEvent({ ...buildEnvelope("chat.completion.chunk", reply), ...fields });
    const formatChoice = (delta, finish_reason = null) =>
      formatChunk({ choices: [{ index: 0, delta, finish_reason }] });
    const usageChunk = request.stream_options?.include_usage
      ? formatChunk({ choices: [], usage: buildUsage(reply) })
      : "";
    return {
      opening: formatChoice({ role: "assistant", content: "" }),
      output: [...buildTextDeltas(reply.preamble), ...buildDeltas(reply)]
        .map((delta) => formatChoice(delta))
        .join(""),
      closing: formatChoice({}, finishReasons[reply.stop]) + usageChunk + "data: [DONE]\n\n",
    };
  },

  buildError(kind, tokenCounts = {}) {
    const [status, type, code, message] = buildErrorTable(tokenCounts)[kind];
    return { status, body: { error: { message, type, param: null, code } } };
  },

  formatErrorEvent: formatEvent,

  createSdk: (url, options) => new OpenAI({ baseURL: `${url}/v1`, ...options }),

  async call(sdk, request, { stream, onText, ...options }) {
    const native = await (stream
      ? sdk.chat.completions.stream(request, options).on("content", onText).finalChatCompletion()
      : sdk.chat.completions.create(request, options));
    const { model, choices, usage } = native;
    const [{ message, finish_reason }] = choices;
    const call = message.tool_calls?.[0];
    return {
      model,
      text: message.content ?? "",
      toolCall: call && { id: call.id, name: call.function.name, input: JSON.parse(call.function.arguments) },
      stop: Object.keys(finishReasons).find((stop) => finishReasons[stop] === finish_reason),
      usage: usage && {
        inputTokens: usage.prompt_tokens,
        cachedTokens: usage.prompt_tokens_details?.cached_tokens ?? 0,
        outputTokens: usage.completion_tokens,
      },
      sdkResponse: native,
    };
  },

  /** The provider's JSON inside an error that the SDK threw. */
  getErrorBody: ({ error }) => error && { error },
};
