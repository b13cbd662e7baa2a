import Anthropic from "@anthropic-ai/sdk";

const stopReasons = { complete: "end_turn", cut: "max_tokens", tool: "tool_use", blocked: "refusal" };

const formatEvent = (data) => `event: ${data.type}\ndata: ${JSON.stringify(data)}\n\n`;

const buildBlocks = ({
  text,
  preamble,
  toolCall,
  toolCalls = toolCall && [toolCall],
  signature,
  thinking = "",
}) => [
  ...(signature ? [{ type: "thinking", thinking, signature }] : []),
  ...(preamble ? [{ type: "text", text: preamble }] : []),
  ...(toolCalls?.map((call) => ({ type: "tool_use", ...call })) ?? [{ type: "text", text }]),
];

function encodeMessage({ role, text, image, document, toolCall, resultOf }) {
  if (resultOf)
    return { role: "user", content: [{ type: "tool_result", tool_use_id: resultOf, content: text }] };
  if (toolCall) return { role, content: buildBlocks({ toolCall }) };
  if (!image && !document) return { role, content: text };
  const [type, media_type] = image ? ["image", "image/png"] : ["document", "application/pdf"];
  return {
    role,
    content: [
      { type: "text", text },
      { type, source: { type: "base64", media_type, data: image ?? document } },
    ],
  };
}

const buildReply = (reply) => ({
  id: `msg_${reply.serial ?? 1}`,
  type: "message",
  role: "assistant",
  model: reply.model,
  content: buildBlocks(reply),
  stop_reason: stopReasons[reply.stop],
  stop_sequence: null,
  usage: {
    input_tokens: reply.inputTokens - (reply.cachedTokens ?? 0),
    cache_read_input_tokens: reply.cachedTokens,
    output_tokens: reply.outputTokens,
  },
});

/** Returns the initial state of a block, followed by its deltas. */
function splitIntoDeltas({
  text,
  input,
  rawArguments = JSON.stringify(input),
  thinking,
  signature,
  ...rest
}) {
  if (input)
    return [
      { ...rest, input: {} },
      { type: "input_json_delta", partial_json: rawArguments },
    ];
  if (!signature)
    return [
      { ...rest, text: "" },
      ...text.split(/(?= )/).map((chunk) => ({ type: "text_delta", text: chunk })),
    ];
  return [
    { ...rest, thinking: "", signature: "" },
    { type: "thinking_delta", thinking },
    { type: "signature_delta", signature },
  ];
}

/** Returns the start, delta and stop events of `block`. */
function buildBlockEvents(block, index) {
  const [content_block, ...deltas] = splitIntoDeltas(block);
  return [
    [{ type: "content_block_start", index, content_block }],
    deltas.map((delta) => ({ type: "content_block_delta", index, delta })),
    [{ type: "content_block_stop", index }],
  ];
}

/** Status, type and message. */
const buildErrorTable = ({ window, input, maxTokens, limit }) => ({
  overloaded: [529, "overloaded_error", "Overloaded"],
  server_error: [500, "api_error", "Internal server error"],
  rate_limited: [429, "rate_limit_error", "Number of requests has exceeded your per-minute rate limit."],
  quota_exhausted: [400, "invalid_request_error", "Your credit balance is too low to access the API."],
  auth: [401, "authentication_error", "invalid x-api-key: fake-****hint"],
  model_unavailable: [404, "not_found_error", "model: retired"],
  invalid_request: [400, "invalid_request_error", "tools.0.input_schema: JSON schema is invalid."],
  content_blocked: [400, "invalid_request_error", "Output blocked by content filtering policy"],
  context_too_long: [400, "invalid_request_error", `prompt is too long: ${input} tokens > ${window} maximum`],
  output_budget_too_large: [
    400,
    "invalid_request_error",
    limit
      ? `max_tokens: ${maxTokens} > ${limit}, which is the maximum allowed number of output tokens for this model`
      : `input length and \`max_tokens\` exceed context limit: ${input} + ${maxTokens} > ${window}, decrease input length or \`max_tokens\` and try again`,
  ],
});

export const messages = {
  name: "messages",
  basePath: "",
  path: "/v1/messages",
  historyKey: "messages",
  getKeyHeaders: (key) => ({ "x-api-key": key }),
  getMaxTokens: (body) => body.max_tokens,
  getSystemPrompt: (body) => body.system,
  getHistory: (body) => body.messages,
  isError: (body) => typeof body.error?.message === "string" && body.type === "error",

  buildRequest: ({ model, system, history, tools, maxTokens, schema }) => ({
    model,
    max_tokens: maxTokens,
    system,
    messages: history.map(encodeMessage),
    tools: tools?.map(({ name, parameters }) => ({ name, input_schema: parameters })),
    output_config: schema && { format: { type: "json_schema", schema } },
  }),

  buildReply,

  buildEvents(reply) {
    const message = { ...buildReply({ ...reply, outputTokens: 1 }), content: [], stop_reason: null };
    const [opening, ...output] = buildBlocks(reply).flatMap(buildBlockEvents);
    const closing = output.pop();
    const delta = { stop_reason: stopReasons[reply.stop], stop_sequence: null };
    const formatEvents = (...events) => events.map(formatEvent).join("");
    return {
      opening: formatEvents({ type: "message_start", message }, ...opening, { type: "ping" }),
      output: formatEvents(...output.flat()),
      closing: formatEvents(
        ...closing,
        { type: "message_delta", delta, usage: { output_tokens: reply.outputTokens } },
        { type: "message_stop" },
      ),
    };
  },

  buildError(kind, tokenCounts = {}) {
    const [status, type, message] = buildErrorTable(tokenCounts)[kind];
    return { status, body: { type: "error", error: { type, message } } };
  },

  formatErrorEvent: formatEvent,

  createSdk: (url, options) => new Anthropic({ baseURL: url, ...options }),

  async call(sdk, request, { stream, onText, ...options }) {
    const native = await (stream
      ? sdk.messages.stream(request, options).on("text", onText).finalMessage()
      : sdk.messages.create(request, options));
    const { model, content, stop_reason, usage } = native;
    const cachedTokens = usage.cache_read_input_tokens ?? 0;
    const call = content.find(({ type }) => type === "tool_use");
    return {
      model,
      text: content.map(({ text }) => text ?? "").join(""),
      toolCall: call && { id: call.id, name: call.name, input: call.input },
      stop: Object.keys(stopReasons).find((stop) => stopReasons[stop] === stop_reason),
      usage: {
        inputTokens: usage.input_tokens + cachedTokens,
        cachedTokens,
        outputTokens: usage.output_tokens,
      },
      sdkResponse: native,
    };
  },

  getErrorBody: ({ error }) => error,
};
