import { after, before, describe, it } from "node:test";

import { Client } from "./client.js";
import { dialects as allDialects } from "./dialects/index.js";
import { Gateway, operatorKeySettings } from "./gateway.js";
import { Upstream } from "./upstream.js";

export const NON_STREAMING = [false];
export const STREAMING = [true];

/** Returns the settings of model `main` and its fallback `backup`. */
export const withFallback = (main = {}, backup = {}) => ({
  main: { fallbacks: ["backup"], ...main },
  backup,
});

/**
 * Adds a test case's models to `settings`, each with a unique name and its own provider. Returns the
 * providers.
 */
function registerModels({ prefix, dialect, models }, upstream, settings) {
  const getModelName = (role) => `${prefix}-${role}`;
  const providers = {};
  for (const [
    role,
    { provider: providerSettings, server, dialect: providerDialect = dialect, ...model },
  ] of Object.entries(models)) {
    const name = getModelName(role);
    const provider = (server ?? upstream).createProvider(providerDialect);
    providers[role] = Object.assign(provider, { name });
    const key = role === "main" ? {} : operatorKeySettings;
    settings.providers[name] = {
      dialect: providerDialect.name,
      base_url: provider.baseUrl,
      ...key,
      ...providerSettings,
    };
    settings.models[name] = {
      id: role,
      ...model,
      provider: name,
      fallbacks: model.fallbacks?.map(getModelName),
      summarizer: model.summarizer && getModelName(model.summarizer),
    };
  }
  return providers;
}

/**
 * Defines the last test of a suite. It is not a hook, because Node 22 exits with 0 when only a hook fails.
 */
export const defineCleanShutdownTest = (gateway) =>
  it("stops with no sanitizer report", () => gateway().stop());

/**
 * Runs many tests against one gateway. `define` receives `test(title, [options], body)`, which runs `body`
 * once for each of `options.dialects` (default: all) and `options.modes` (default: non-streaming and
 * streaming).
 *
 * `options.models` maps a role to that model's settings. In them, `provider` contains the provider settings,
 * `server` overrides the Upstream, and `dialect` overrides the client's dialect. Every run has its own
 * models, so no state is shared.
 * `body` receives {gateway, dialect, stream, client} and the scripted provider of each role. The client
 * requests `main`, whose provider uses the caller's key. The others use the operator's key.
 */
export function defineSuite(name, settings, define) {
  describe(name, () => {
    const cases = [];
    let upstream, gateway;

    define((title, ...rest) => {
      const body = rest.pop();
      const {
        models = { main: {} },
        dialects = allDialects,
        modes = [false, true],
        timeout = 60_000,
      } = rest[0] ?? {};
      for (const dialect of dialects) {
        for (const stream of modes) {
          const run = { prefix: `case${cases.length}`, dialect, models };
          cases.push(run);
          it(`${title} (${dialect.name}, ${stream ? "streaming" : "non-streaming"})`, { timeout }, () => {
            const client = new Client({ url: gateway.url, dialect, stream, model: run.providers.main.name });
            return body({ gateway, dialect, stream, client, ...run.providers });
          });
        }
      }
    });

    defineCleanShutdownTest(() => gateway);

    before(async () => {
      upstream = await Upstream.start();
      const gatewaySettings = { ...settings, providers: {}, models: {} };
      for (const run of cases) run.providers = registerModels(run, upstream, gatewaySettings);
      gateway = await Gateway.start(gatewaySettings);
    });

    after(async () => {
      await upstream?.stop();
      await gateway?.stop();
    });
  });
}
