// Request schemas of each vendor. A parser throws for an invalid request, and returns the history as a flat
// list of {role, text}, {role, media}, {call, input}, {result, text} and {signature}.
import assert from "node:assert/strict";
import { z } from "zod";

const text = z.string();
const nonBlankText = z.string().regex(/\S/, "text must not be empty");
const positiveInteger = z.int().positive();
const schema = z.looseObject({ type: z.literal("object") });
const toolName = z.string().regex(/^[\w-]{1,64}$/);
const effort = z.enum(["none", "minimal", "low", "medium", "high", "xhigh"]);
const dataUrl = z.string().regex(/^(data:\w+\/\w+;base64,|https:)/);

/** An object with the `required` members, and no others but the `optional` ones. */
const defineObject = (required, optional = {}) =>
  z.strictObject({
    ...required,
    ...Object.fromEntries(Object.entries(optional).map(([key, rule]) => [key, rule.nullish()])),
  });
const defineTypedObject = (type, required = {}, optional) =>
  defineObject({ type: z.literal(type), ...required }, optional);
const defineUnion = (...kinds) => z.discriminatedUnion("type", kinds);
const defineContent = (...parts) => z.union([nonBlankText, z.array(defineUnion(...parts)).min(1)]);
/** A tool may return nothing. */
const defineOptionalContent = (...parts) => z.literal("").or(defineContent(...parts));
const getParts = (content) =>
  typeof content === "string" ? [{ type: "text", text: content }] : (content ?? []);
const joinText = (content) =>
  getParts(content)
    .map((part) => part.text)
    .join("");
const createEntry = (role, part) =>
  part.text === undefined ? { role, media: part } : { role, text: part.text };

const common = { stream: z.boolean(), temperature: z.number(), top_p: z.number() };
const toolChoiceMode = z.enum(["auto", "none", "required"]);
const descriptionFields = { description: text, strict: z.boolean() };

const chatText = defineTypedObject("text", { text: nonBlankText });
const chatCall = defineTypedObject(
  "function",
  // The SDK's stream helper adds `parsed_arguments` and `parsed`, and OpenAI accepts them as input.
  {
    id: z.string().min(1).max(40),
    function: defineObject({ name: toolName, arguments: text }, { parsed_arguments: z.any() }),
  },
  { extra_content: defineObject({ google: defineObject({ thought_signature: nonBlankText }) }) },
);
const chatRequest = defineObject(
  {
    model: text,
    messages: z
      .array(
        z.discriminatedUnion("role", [
          defineObject({ role: z.enum(["system", "developer"]), content: defineContent(chatText) }),
          defineObject({
            role: z.literal("user"),
            content: defineContent(
              chatText,
              defineTypedObject("image_url", { image_url: defineObject({ url: dataUrl }, { detail: text }) }),
              defineTypedObject("file", {
                file: defineObject({ filename: nonBlankText, file_data: dataUrl }),
              }),
            ),
          }),
          defineObject(
            { role: z.literal("assistant") },
            {
              content: z.union([text, z.array(chatText)]),
              tool_calls: z.array(chatCall).min(1),
              refusal: text,
              parsed: z.any(),
            },
          ),
          defineObject({
            role: z.literal("tool"),
            tool_call_id: text,
            content: defineOptionalContent(chatText),
          }),
        ]),
      )
      .min(1),
  },
  {
    ...common,
    max_tokens: positiveInteger,
    max_completion_tokens: positiveInteger,
    stream_options: defineObject({ include_usage: z.boolean() }),
    tools: z
      .array(
        defineTypedObject("function", {
          function: defineObject({ name: toolName, parameters: schema }, descriptionFields),
        }),
      )
      .min(1),
    tool_choice: z.union([
      toolChoiceMode,
      defineTypedObject("function", { function: defineObject({ name: toolName }) }),
    ]),
    parallel_tool_calls: z.boolean(),
    response_format: defineUnion(
      defineTypedObject("json_object"),
      defineTypedObject("json_schema", {
        json_schema: defineObject({ name: toolName, schema }, descriptionFields),
      }),
    ),
    reasoning_effort: effort,
    stop: z.array(text).max(4),
  },
);

function parseChat(body) {
  assert.ok(body.stream || !body.stream_options, "stream_options needs stream");
  return chatRequest.parse(body).messages.flatMap(({ role, content, tool_calls, tool_call_id }) => {
    if (role === "tool") return { result: tool_call_id, text: joinText(content) };
    assert.ok(content?.length >= 0 || tool_calls, "an assistant message needs content or tool_calls");
    const calls = (tool_calls ?? []).map(({ id, function: toolFunction, extra_content }) => [
      extra_content ? { signature: extra_content.google.thought_signature } : [],
      { call: id, input: JSON.parse(toolFunction.arguments) },
    ]);
    return [...getParts(content || null).map((part) => createEntry(role, part)), ...calls.flat(2)];
  });
}

const toolUseId = z.string().regex(/^[\w-]+$/);
const source = defineUnion(
  defineTypedObject("base64", { media_type: text, data: z.base64() }),
  defineTypedObject("url", { url: text }),
);
const blocks = [
  defineTypedObject("text", { text: nonBlankText }, { citations: z.array(z.any()) }),
  defineTypedObject("image", { source }),
  defineTypedObject("document", { source }, { title: text }),
];
const parallelToolUseFields = { disable_parallel_tool_use: z.boolean() };
const messagesRequest = defineObject(
  {
    model: text,
    max_tokens: positiveInteger,
    messages: z
      .array(
        z.discriminatedUnion("role", [
          defineObject({
            role: z.literal("user"),
            content: defineContent(
              ...blocks,
              defineTypedObject(
                "tool_result",
                { tool_use_id: toolUseId },
                { content: defineOptionalContent(...blocks), is_error: z.boolean() },
              ),
            ),
          }),
          defineObject({
            role: z.literal("assistant"),
            content: defineContent(
              blocks[0],
              defineTypedObject("thinking", { thinking: text, signature: nonBlankText }),
              defineTypedObject(
                "tool_use",
                { id: toolUseId, name: toolName, input: z.looseObject({}) },
                { caller: defineTypedObject("direct") },
              ),
            ),
          }),
        ]),
      )
      .min(1),
  },
  {
    ...common,
    system: defineContent(blocks[0]),
    tools: z.array(
      defineObject(
        { name: toolName, input_schema: schema },
        { ...descriptionFields, eager_input_streaming: z.boolean() },
      ),
    ),
    tool_choice: defineUnion(
      defineTypedObject("auto", {}, parallelToolUseFields),
      defineTypedObject("any", {}, parallelToolUseFields),
      defineTypedObject("tool", { name: toolName }, parallelToolUseFields),
      defineTypedObject("none"),
    ),
    thinking: defineUnion(
      defineTypedObject("enabled", { budget_tokens: z.int().min(1024) }),
      defineTypedObject("adaptive"),
      defineTypedObject("disabled"),
    ),
    output_config: defineObject(
      {},
      {
        format: defineTypedObject("json_schema", { schema }),
        effort: z.enum(["low", "medium", "high", "xhigh", "max"]),
      },
    ),
    stop_sequences: z.array(nonBlankText),
  },
);

function parseBlock(role, block) {
  if (block.type === "thinking") return { signature: block.signature, thinking: block.thinking };
  if (block.type === "tool_use") return { call: block.id, input: block.input };
  return block.type === "tool_result"
    ? { result: block.tool_use_id, text: joinText(block.content) }
    : createEntry(role, block);
}

function parseMessages(body, headers) {
  assert.ok(headers["anthropic-version"], "anthropic-version: header is required");
  const { messages, thinking, max_tokens, tool_choice } = messagesRequest.parse(body);
  assert.equal(messages[0].role, "user", "the first message must be the user's");
  const history = [{ role: "system", content: body.system }, ...messages].flatMap(({ role, content }) =>
    getParts(content).map((block) => parseBlock(role, block)),
  );
  if (thinking?.type === "enabled") {
    assert.ok(thinking.budget_tokens < max_tokens, "max_tokens must be greater than budget_tokens");
    assert.ok(!["any", "tool"].includes(tool_choice?.type), "thinking may not be on when a tool is forced");
    const opening = history[history.findLastIndex(({ role }) => role === "user") + 1];
    assert.ok(!opening || opening.signature, "the open assistant turn must start with a thinking block");
  }
  return history;
}

const callId = z.string().min(1).max(64);
const defineItemFields = (prefix) => ({ id: z.string().startsWith(prefix).max(64), status: text });
const inputs = [
  defineTypedObject("input_text", { text }),
  defineTypedObject("input_image", { image_url: dataUrl }, { detail: text }),
  defineTypedObject("input_file", {}, { filename: nonBlankText, file_data: dataUrl, file_url: text }),
];
const outputText = defineTypedObject(
  "output_text",
  { text },
  { annotations: z.array(z.any()), logprobs: z.array(z.any()), parsed: z.any() },
);
const responsesItem = defineUnion(
  z.discriminatedUnion("role", [
    defineTypedObject("message", {
      role: z.enum(["user", "system", "developer"]),
      content: defineContent(...inputs),
    }),
    defineTypedObject(
      "message",
      { role: z.literal("assistant"), content: defineContent(outputText) },
      { ...defineItemFields("msg"), phase: text },
    ),
  ]),
  defineTypedObject(
    "function_call",
    { call_id: callId, name: toolName, arguments: text },
    { ...defineItemFields("fc"), parsed_arguments: z.any() },
  ),
  defineTypedObject("function_call_output", { call_id: callId, output: defineOptionalContent(...inputs) }),
  defineTypedObject(
    "reasoning",
    { summary: z.array(defineTypedObject("summary_text", { text })), encrypted_content: nonBlankText },
    defineItemFields("rs"),
  ),
);
const responsesRequest = defineObject(
  {
    model: text,
    input: z.array(z.preprocess((inputItem) => ({ type: "message", ...inputItem }), responsesItem)).min(1),
  },
  {
    ...common,
    instructions: text,
    max_output_tokens: z.int().min(16),
    store: z.boolean(),
    include: z.array(z.literal("reasoning.encrypted_content")),
    tools: z.array(defineTypedObject("function", { name: toolName, parameters: schema }, descriptionFields)),
    tool_choice: z.union([toolChoiceMode, defineTypedObject("function", { name: toolName })]),
    parallel_tool_calls: z.boolean(),
    text: defineObject({
      format: defineUnion(
        defineTypedObject("json_object"),
        defineTypedObject("json_schema", { name: toolName, schema }, descriptionFields),
      ),
    }),
    reasoning: defineObject({}, { effort, summary: text }),
  },
);

function parseResponses(body, headers, stored) {
  const findStoredItem = ({ id }) => stored.get(id) ?? assert.fail(`Item with id '${id}' not found.`);
  const input = body.input.map((inputItem) =>
    inputItem.type === "item_reference" ? findStoredItem(inputItem) : inputItem,
  );
  const items = responsesRequest.parse({ ...body, input }).input;
  return [{ role: "system", content: body.instructions }, ...items].flatMap((entry) => {
    if (entry.type === "reasoning") return { signature: entry.encrypted_content };
    if (entry.type === "function_call") return { call: entry.call_id, input: JSON.parse(entry.arguments) };
    if (entry.type === "function_call_output") return { result: entry.call_id, text: joinText(entry.output) };
    return getParts(entry.content).map((part) => createEntry(entry.role, part));
  });
}

export const strictParsers = { chat: parseChat, messages: parseMessages, responses: parseResponses };
