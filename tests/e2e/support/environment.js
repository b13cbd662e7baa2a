import { it } from "node:test";

import { Client } from "./client.js";
import { chat, dialects } from "./dialects/index.js";
import { Gateway, operatorKeySettings } from "./gateway.js";
import { Upstream } from "./upstream.js";

/**
 * Defines a test with a dedicated gateway, which the test may restart and whose store it may corrupt.
 *
 * Options other than `dialect`, `stream` and `env` are gateway settings. Each model gets a scripted provider
 * with the operator's key, the model's `dialect` if set, and the settings under its `provider`. A pool's
 * `deployments` maps names to settings of the same form, and each deployment gets its own provider.
 * `body` receives {gateway, client, dialect, stream, settings} and each provider under its model's name. The
 * client requests `main`, and uses the gateway's current URL after a restart.
 */
export function gatewayTest(title, { models, dialect = chat, stream = false, env, ...otherSettings }, body) {
  it(title, { timeout: 60_000 }, async (t) => {
    const upstream = await Upstream.start();
    t.after(() => upstream.stop());
    const settings = { ...otherSettings, providers: {}, models: {} };
    const providers = {};
    const addProvider = (name, { dialect: providerDialect = dialect, provider, ...rest }) => {
      providers[name] = upstream.createProvider(providerDialect);
      settings.providers[name] = {
        dialect: providerDialect.name,
        base_url: providers[name].baseUrl,
        ...operatorKeySettings,
        ...provider,
      };
      return { provider: name, ...rest };
    };
    for (const [name, { deployments, ...model }] of Object.entries(models)) {
      settings.models[name] = deployments
        ? { ...model, deployments: Object.entries(deployments).map((entry) => addProvider(...entry)) }
        : addProvider(name, model);
    }
    const gateway = await Gateway.start(settings, { env });
    t.after(() => gateway.kill());
    const client = new Client({ dialect, stream, model: "main" });
    Object.defineProperty(client, "url", { get: () => gateway.url });
    await body({ gateway, client, dialect, stream, settings, ...providers });
    await gateway.stop();
  });
}

/**
 * Calls `gatewayTest` for each dialect and each of `options.modes` (default: non-streaming and streaming).
 */
export function gatewayTests(title, { modes = [false, true], ...options }, body) {
  for (const dialect of dialects) {
    for (const stream of modes) {
      gatewayTest(
        `${title} (${dialect.name}, ${stream ? "streaming" : "non-streaming"})`,
        { ...options, dialect, stream },
        body,
      );
    }
  }
}

/** Returns request options with `x-session-id` set to `id`. */
export const withSession = (id, headers) => ({ headers: { "x-session-id": id, ...headers } });

/** Runs `call(index)` `count` times concurrently, and returns the results. */
export const runConcurrently = (count, call) =>
  Promise.all(Array.from({ length: count }, (_, index) => call(index)));
