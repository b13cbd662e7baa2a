// The settings and requests behind tests/e2e/fixtures. They must not change while a fixture depends on them.
import { Client } from "./client.js";
import { chat, responses } from "./dialects/index.js";
import { withSession } from "./environment.js";
import { CALLER_KEY, Gateway, operatorKeySettings } from "./gateway.js";
import { createConversation } from "./histories.js";
import { pricedModel } from "./spending.js";

export const STORED_SUMMARY = "The porter has listed the ash glazes.";
export const STORED_REPLY = `Stored reply. ${"釉薬 glaze ".repeat(900)}`;
export const STORED_RESPONSE = "Stored response.";

/** Returns an unstarted gateway with one provider per model, and one function per kind of stored record. */
export function createStoredDataEnvironment(upstream, store) {
  const roles = ["main", "opener", "summarizer", "small"];
  const providers = Object.fromEntries(roles.map((role) => [role, upstream.createProvider(chat)]));
  const mapRoles = (build) => Object.fromEntries(roles.map((role) => [role, build(role)]));
  const modelSettings = { small: { window: 4000, summarizer: "summarizer" } };
  const gateway = new Gateway(
    {
      store,
      spend: { daily_limit_usd: 100, session_limit_usd: 50 },
      session_opening: { model: "opener", calls: 1 },
      keys: { app: { key_env: "APP", daily_limit_usd: 80 } },
      providers: mapRoles((role) => ({
        dialect: "chat",
        base_url: providers[role].baseUrl,
        ...operatorKeySettings,
      })),
      models: mapRoles((role) => ({
        provider: role,
        max_output: 4000,
        ...pricedModel,
        ...modelSettings[role],
      })),
    },
    { env: { APP: CALLER_KEY } },
  );
  const createClient = (dialect, model = "main") => new Client({ url: gateway.url, dialect, model });
  return {
    gateway,
    providers,
    getResponsesSdk: () => createClient(responses).createSdk().responses,
    sendInSession: () => createClient(chat).sendRequest(withSession("stored-session")),
    sendWithIdempotencyKey: () =>
      createClient(chat).sendRequest({ headers: { "idempotency-key": "stored-job" } }),
    sendWithLongHistory: () =>
      createClient(chat, "small").sendRequest({ history: createConversation(12), maxTokens: 500 }),
  };
}
