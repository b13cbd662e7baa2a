import { chat } from "./chat.js";

const incompleteReasons = { cut: "max_output_tokens", blocked: "content_filter" };

const formatEvent = (data) => `event: ${data.type}\ndata: ${JSON.stringify(data)}\n\n`;

const encodeToolCall = ({ id, name, input, rawArguments = JSON.stringify(input) }) => ({
  type: "function_call",
  call_id: id,
  name,
  arguments: rawArguments,
});

function encodeItem({ role, text, image, document, toolCall, resultOf }) {
  if (resultOf) return { type: "function_call_output", call_id: resultOf, output: text };
  if (toolCall) return encodeToolCall(toolCall);
  if (!image && !document) return { type: "message", role, content: text };
  const media = image
    ? { type: "input_image", detail: "auto", image_url: `data:image/png;base64,${image}` }
    : { type: "input_file", filename: "notes.pdf", file_data: `data:application/pdf;base64,${document}` };
  return { type: "message", role, content: [{ type: "input_text", text }, media] };
}

const buildTextPart = (text) => ({ type: "output_text", text, annotations: [] });

function buildOutput({
  text,
  preamble,
  toolCall,
  toolCalls = toolCall && [toolCall],
  signature,
  serial = 1,
}) {
  const reasoningBlock = { id: `rs_${serial}`, type: "reasoning", summary: [], encrypted_content: signature };
  const replyText = toolCalls ? preamble : text;
  const message = {
    id: `msg_${serial}`,
    type: "message",
    role: "assistant",
    content: [buildTextPart(replyText)],
  };
  const calls =
    toolCalls?.map((call, index) => ({ id: `fc_${serial}_${index}`, ...encodeToolCall(call) })) ?? [];
  const items = replyText === undefined ? calls : [message, ...calls];
  return [...(signature ? [reasoningBlock] : []), ...items.map((item) => ({ ...item, status: "completed" }))];
}

function buildReply(reply) {
  const { model, stop, inputTokens, cachedTokens = 0, outputTokens, serial = 1 } = reply;
  const reason = incompleteReasons[stop];
  return {
    id: `resp_${serial}`,
    object: "response",
    created_at: 1_800_000_000,
    status: reason ? "incomplete" : "completed",
    error: null,
    incomplete_details: reason ? { reason } : null,
    model,
    output: buildOutput(reply),
    usage: {
      input_tokens: inputTokens,
      input_tokens_details: { cached_tokens: cachedTokens },
      output_tokens: outputTokens,
      output_tokens_details: { reasoning_tokens: 0 },
      total_tokens: inputTokens + outputTokens,
    },
  };
}

/** Returns the start, delta and done events of `item`. */
function buildItemEvents(item, output_index) {
  const itemFields = { item_id: item.id, output_index };
  const buildAddedEvent = (empty) => ({
    type: "response.output_item.added",
    output_index,
    item: { ...item, ...empty },
  });
  const done = { type: "response.output_item.done", output_index, item };
  if (item.type === "reasoning") return [[buildAddedEvent({ encrypted_content: undefined })], [], [done]];
  if (item.type === "function_call") {
    return [
      [buildAddedEvent({ arguments: "", status: "in_progress" })],
      [{ type: "response.function_call_arguments.delta", ...itemFields, delta: item.arguments }],
      [{ type: "response.function_call_arguments.done", ...itemFields, arguments: item.arguments }, done],
    ];
  }
  const [part] = item.content;
  const buildPartEvent = (type, fields) => ({
    type: `response.${type}`,
    ...itemFields,
    content_index: 0,
    ...fields,
  });
  return [
    [
      buildAddedEvent({ content: [], status: "in_progress" }),
      buildPartEvent("content_part.added", { part: buildTextPart("") }),
    ],
    part.text.split(/(?= )/).map((delta) => buildPartEvent("output_text.delta", { delta })),
    [
      buildPartEvent("output_text.done", { text: part.text }),
      buildPartEvent("content_part.done", { part }),
      done,
    ],
  ];
}

function getStopReason({ status, incomplete_details, output }) {
  if (status === "completed")
    return output.some(({ type }) => type === "function_call") ? "tool" : "complete";
  return Object.keys(incompleteReasons).find(
    (stop) => incompleteReasons[stop] === incomplete_details?.reason,
  );
}

export const responses = {
  name: "responses",
  basePath: "/v1",
  path: "/v1/responses",
  historyKey: "input",
  getKeyHeaders: chat.getKeyHeaders,
  getMaxTokens: (body) => body.max_output_tokens,
  getSystemPrompt: (body) => body.instructions,
  getHistory: (body) => body.input,
  isError: chat.isError,

  buildRequest: ({ model, system, history, tools, maxTokens, schema }) => ({
    model,
    max_output_tokens: maxTokens,
    instructions: system,
    input: history.map(encodeItem),
    tools: tools?.map(({ name, parameters }) => ({ type: "function", name, parameters, strict: false })),
    text: schema && { format: { type: "json_schema", name: "result", schema } },
  }),

  buildReply,

  buildEvents(reply) {
    const response = buildReply(reply);
    const initialResponse = {
      ...response,
      status: "in_progress",
      incomplete_details: null,
      output: [],
      usage: null,
    };
    const [opening, ...output] = response.output.flatMap(buildItemEvents);
    const closing = output.pop();
    let sequence = 0;
    const formatEvents = (...events) =>
      events.map((data) => formatEvent({ ...data, sequence_number: sequence++ })).join("");
    return {
      opening: formatEvents(
        { type: "response.created", response: initialResponse },
        { type: "response.in_progress", response: initialResponse },
        ...opening,
      ),
      output: formatEvents(...output.flat()),
      closing: formatEvents(...closing, { type: `response.${response.status}`, response }),
    };
  },

  buildError: chat.buildError,

  formatErrorEvent: ({ error }) => formatEvent({ type: "error", error, sequence_number: 99 }),

  createSdk: chat.createSdk,

  async call(sdk, request, { stream, onText, ...options }) {
    const response = await (stream
      ? sdk.responses
          .stream(request, options)
          .on("response.output_text.delta", ({ delta }) => onText(delta))
          .finalResponse()
      : sdk.responses.create(request, options));
    const { model, output, usage, error } = response;
    // The SDK returns a failed response instead of throwing.
    if (error) throw Object.assign(new Error(error.message), { error });
    const call = output.find(({ type }) => type === "function_call");
    const parts = output.flatMap(({ type, content }) => (type === "message" ? content : []));
    return {
      model,
      text: parts.map(({ text }) => text ?? "").join(""),
      toolCall: call && { id: call.call_id, name: call.name, input: JSON.parse(call.arguments) },
      stop: getStopReason(response),
      usage: usage && {
        inputTokens: usage.input_tokens,
        cachedTokens: usage.input_tokens_details?.cached_tokens ?? 0,
        outputTokens: usage.output_tokens,
      },
      sdkResponse: response,
    };
  },

  getErrorBody: chat.getErrorBody,
};
