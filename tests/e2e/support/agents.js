// Applications that run a tool loop as documented by their libraries. All of them enable reasoning.
// `runConversation(client, prompts, runTool)` returns the final text of each prompt.
import { createAnthropic } from "@ai-sdk/anthropic";
import { createOpenAI } from "@ai-sdk/openai";
import { generateText, jsonSchema, stepCountIs, streamText, tool } from "ai";

import { chat, messages, responses } from "./dialects/index.js";
import { CALLER_KEY } from "./gateway.js";
import { SYSTEM, TOOLS } from "./histories.js";

const MAX_STEPS = 5;
const maxTokens = 4000;

// The test models are in no catalog, so `ai` would log a warning on every call.
globalThis.AI_SDK_LOG_WARNINGS = false;

/**
 * `buildEntries(reply, runTool)` returns the new history entries: the unmodified reply, and any tool results.
 */
const createOfficialSdkAgent = (dialect, reasoning, buildEntries) => ({
  dialect,
  // Chat has no field for another dialect's signature.
  preservesSignaturesFrom: (issuer) => dialect !== chat || issuer === chat,
  async runConversation(client, prompts, runTool) {
    const history = client.buildRequest({ system: SYSTEM, history: [] })[dialect.historyKey];
    const texts = [];
    for (const content of prompts) {
      history.push({ role: "user", content });
      for (let step = 0; step < MAX_STEPS; step++) {
        const extra = { ...reasoning, [dialect.historyKey]: history };
        const reply = await client.sendRequest({ system: SYSTEM, tools: TOOLS, maxTokens, extra });
        history.push(...buildEntries(reply.sdkResponse, runTool));
        if (reply.stop !== "tool") {
          texts.push(reply.text);
          break;
        }
      }
    }
    return texts;
  },
});

const buildChatEntries = ({ choices: [{ message }] }, runTool) => [
  message,
  ...(message.tool_calls ?? []).map(({ id, function: toolFunction }) => ({
    role: "tool",
    tool_call_id: id,
    content: runTool(JSON.parse(toolFunction.arguments)),
  })),
];

function buildMessagesEntries({ content }, runTool) {
  const results = content
    .filter(({ type }) => type === "tool_use")
    .map(({ id, input }) => ({ type: "tool_result", tool_use_id: id, content: runTool(input) }));
  return [{ role: "assistant", content }, ...(results.length ? [{ role: "user", content: results }] : [])];
}

const buildResponsesEntries = ({ output }, runTool) => [
  ...output,
  ...output
    .filter(({ type }) => type === "function_call")
    .map((call) => ({
      type: "function_call_output",
      call_id: call.call_id,
      output: runTool(JSON.parse(call.arguments)),
    })),
];

const createAiSdkAgent = (dialect, createModel, providerOptions) => ({
  dialect,
  // The AI SDK's Chat mode does not store signatures.
  preservesSignaturesFrom: () => dialect !== chat,
  async runConversation({ url, model, stream }, prompts, runTool) {
    const [{ name, parameters }] = TOOLS;
    const history = [];
    const texts = [];
    for (const content of prompts) {
      history.push({ role: "user", content });
      let failure;
      const result = await (stream ? streamText : generateText)({
        model: createModel({ baseURL: `${url}/v1`, apiKey: CALLER_KEY }, model),
        instructions: SYSTEM,
        messages: [...history],
        tools: { [name]: tool({ inputSchema: jsonSchema(parameters), execute: runTool }) },
        stopWhen: stepCountIs(MAX_STEPS),
        maxOutputTokens: maxTokens,
        maxRetries: 0,
        providerOptions,
        onError: ({ error }) => (failure ??= error),
      });
      const text = await Promise.resolve(result.text).catch((error) => (failure ??= error));
      if (failure) throw failure;
      texts.push(text);
      history.push(...(await result.responseMessages));
    }
    return texts;
  },
});

/** Maps a dialect name to the function that builds history entries from a reply. */
export const historyEntryBuilders = {
  chat: buildChatEntries,
  messages: buildMessagesEntries,
  responses: buildResponsesEntries,
};

const createOpenAiModel = (settings, model) => createOpenAI(settings)(model);
const effort = { reasoningEffort: "low", forceReasoning: true };

export const agents = {
  "openai on Chat": createOfficialSdkAgent(chat, { reasoning_effort: "low" }, buildChatEntries),
  "openai on Responses": createOfficialSdkAgent(
    responses,
    { reasoning: { effort: "low" } },
    buildResponsesEntries,
  ),
  "@anthropic-ai/sdk": createOfficialSdkAgent(
    messages,
    { thinking: { type: "enabled", budget_tokens: 1024 } },
    buildMessagesEntries,
  ),
  "ai on Chat": createAiSdkAgent(chat, (settings, model) => createOpenAI(settings).chat(model), {
    openai: effort,
  }),
  // By default it sends back only the ids of earlier output.
  "ai on Responses": {
    ...createAiSdkAgent(responses, createOpenAiModel, { openai: effort }),
    sendsReferences: true,
  },
  "ai on Responses without storage": createAiSdkAgent(responses, createOpenAiModel, {
    openai: { ...effort, store: false },
  }),
  "ai on Messages": createAiSdkAgent(messages, (settings, model) => createAnthropic(settings)(model), {
    anthropic: { thinking: { type: "enabled", budgetTokens: 1024 } },
  }),
};
