// A dialect implements both sides of one wire format: provider replies, and calls through the official SDK.
import { chat } from "./chat.js";
import { messages } from "./messages.js";
import { responses } from "./responses.js";

export { chat, messages, responses };
export const dialects = [chat, messages, responses];
