import assert from "node:assert/strict";
import { after, before, describe, it } from "node:test";

import { Client } from "./support/client.js";
import { chat } from "./support/dialects/index.js";
import { CALLER_KEY, Gateway, operatorKeySettings } from "./support/gateway.js";
import { parseJsonLines } from "./support/process.js";
import { Upstream } from "./support/upstream.js";

describe("wildcard names and pools in the settings", () => {
  const UNRESTRICTED_KEY = "fake-unrestricted-key";
  const price = { input: 1, output: 2 };
  let upstream, provider, gateway;
  before(async () => {
    upstream = await Upstream.start();
    provider = upstream.createProvider(chat);
    const providerSettings = { dialect: "chat", base_url: provider.baseUrl, ...operatorKeySettings };
    gateway = await Gateway.start(
      {
        providers: { east: providerSettings, "team-west": providerSettings },
        models: {
          "team-*": { provider: "east", price, max_output: 4000 },
          "a*": { provider: "east" },
          "team-pool": {
            price,
            deployments: [
              { provider: "team-west", id: "one", weight: 3 },
              { provider: "east", id: "two", priority: 2 },
            ],
          },
        },
        keys: { team: { key_env: "TEAM", models: ["team-*"] }, all: { key_env: "ALL", daily_limit_usd: 10 } },
      },
      { env: { TEAM: CALLER_KEY, ALL: UNRESTRICTED_KEY } },
    );
  });
  after(() => Promise.all([gateway?.stop(), upstream.stop()]));

  const createHeaders = (key) => ({ authorization: `Bearer ${key}` });
  async function getStatus(model, { key = CALLER_KEY, extra } = {}) {
    const client = new Client({ url: gateway.url, dialect: chat, model });
    const response = await client.post(JSON.stringify(client.buildRequest({ extra })), {
      headers: createHeaders(key),
    });
    return (await response.json()).error?.code ?? response.status;
  }

  it("the requested name becomes the id, within the key's patterns", async () => {
    assert.equal(await getStatus("team-x"), 200);
    assert.equal(JSON.parse(provider.calls.at(-1).raw).model, "team-x");
    assert.equal(await getStatus("team-*"), "model_not_found");
    for (const model of ["any", "team-west/x", "east/team-x"])
      assert.equal(await getStatus(model), "model_not_allowed");
    assert.equal(await getStatus("any", { key: UNRESTRICTED_KEY }), "model_has_no_price");
  });

  it("a request may name a match or a deployment's id in `models`", async () => {
    assert.equal(await getStatus("team-x", { extra: { models: ["team-y", "two"] } }), 200);
    for (const id of ["one", "any"])
      assert.equal(await getStatus("team-x", { extra: { models: [id] } }), "model_not_allowed");
  });

  it("/v1/models omits patterns and finds their matches", async () => {
    for (const key of [CALLER_KEY, UNRESTRICTED_KEY]) {
      const fetchModels = async (path) =>
        (await fetch(`${gateway.url}/v1/models${path}`, { headers: createHeaders(key) })).json();
      assert.deepEqual(
        (await fetchModels("")).data.map(({ id }) => id),
        ["team-pool"],
      );
      assert.equal((await fetchModels("/team-x")).max_tokens, 4000);
      assert.equal((await fetchModels("/team-*")).error.code, "model_not_found");
      assert.equal((await fetchModels("/any")).id, key === CALLER_KEY ? undefined : "any");
    }
  });

  it("`tsugi check` and `tsugi models` show each deployment", async () => {
    assert.match(
      await gateway.runCommand("check"),
      /team-pool +team-west \(weight 3, priority 1\) +one .*\nteam-pool +east \(weight 1, priority 2\) +two .*\nteam-\* +east/,
    );
    assert.match(await gateway.runCommand("models"), /team-pool at east\/two/);
    const rows = parseJsonLines(await gateway.runCommand("models", "team-pool", "--json"));
    assert.deepEqual(
      rows.map((row) => [row.deployment, row.weight, row.priority]),
      [
        ["team-west/one", 3, 1],
        ["east/two", 1, 2],
      ],
    );
  });
});
