import assert from "node:assert/strict";

import { agents } from "./support/agents.js";
import { chat, dialects, responses } from "./support/dialects/index.js";
import {
  interruptStream,
  replyWithFailure,
  resetConnection,
  streamInterruptions,
} from "./support/replies.js";
import { StrictProvider } from "./support/strict_provider.js";
import { defineSuite, withFallback } from "./support/suite.js";

const PROMPTS = ["What is on the shelves?", "Thank you."];
const glazes = { 1: 'celadon "青磁"', 2: "tenmoku\nand ash", 3: "shino 🏺" };
const REPORT = `They hold ${Object.values(glazes).join(", ")}`;
const FAREWELL = "Good night.";

const createReadCalls = (...shelves) => ({
  toolCalls: shelves.map((shelf) => ({ name: "read_shelf", input: { shelf } })),
});

/**
 * Returns the next of four turns: two parallel calls, one more call, a report of the results, and a final
 * text.
 */
function createNextTurn(history) {
  const results = history.filter(({ result }) => result).map(({ text }) => text);
  if (history.at(-1).text === PROMPTS[1]) return { text: FAREWELL };
  if (results.length === 3) return { text: `They hold ${results.join(", ")}` };
  return results.length ? createReadCalls(3) : createReadCalls(1, 2);
}

const formatCall = (shelf) => `call ${shelf}`;
const formatResult = (shelf) => `result ${shelf}: ${glazes[shelf]}`;
const TRANSCRIPT = [
  `user: ${PROMPTS[0]}`,
  formatCall(1),
  formatCall(2),
  formatResult(1),
  formatResult(2),
  formatCall(3),
  formatResult(3),
  `assistant: ${REPORT}`,
  `user: ${PROMPTS[1]}`,
];

function formatTranscript(history) {
  const getShelf = (id) => history.find((entry) => entry.call === id).input.shelf;
  return history.flatMap((entry) => {
    if (entry.call) return formatCall(entry.input.shelf);
    if (entry.result) return `result ${getShelf(entry.result)}: ${entry.text}`;
    return ["user", "assistant"].includes(entry.role) ? `${entry.role}: ${entry.text}` : [];
  });
}

/** Asserts that in the provider's last call, each signature it issued directly precedes the signed output. */
function assertSignaturesReturned({ histories, signedReplies, dialect }) {
  const history = histories.at(-1);
  for (const { signature, toolCalls, text } of signedReplies) {
    const entryIndex = history.findIndex((entry) =>
      toolCalls ? entry.input?.shelf === toolCalls[0].input.shelf : entry.text === text,
    );
    if (entryIndex >= 0)
      assert.equal(
        history[entryIndex - 1].signature,
        signature,
        `${dialect.name} lost the signature of entry ${entryIndex}`,
      );
  }
}

async function assertConversation(agent, client, ...strictProviders) {
  assert.deepEqual(await agent.runConversation(client, PROMPTS, ({ shelf }) => glazes[shelf]), [
    REPORT,
    FAREWELL,
  ]);
  assert.deepEqual(formatTranscript(strictProviders[0].histories.at(-1)), TRANSCRIPT);
  strictProviders
    .filter(({ dialect }) => agent.preservesSignaturesFrom(dialect))
    .forEach(assertSignaturesReturned);
}

const createModel = (dialect) => ({ dialect, provider: { signs_calls: dialect === chat } });
const createStrictProvider = (provider) =>
  new StrictProvider(provider, { signsCalls: provider.dialect === chat });

for (const [name, agent] of Object.entries(agents)) {
  defineSuite(`a tool conversation by ${name}`, { recovery: { backoff: "1ms" } }, (test) => {
    for (const primaryDialect of dialects) {
      const primaryOnly = { dialects: [agent.dialect], models: { main: createModel(primaryDialect) } };
      test(`survives faults on ${primaryDialect.name}`, primaryOnly, async ({ client, main, stream }) => {
        const strictProvider = createStrictProvider(main);
        const turn = strictProvider.createStep(createNextTurn);
        main.setScript(
          turn,
          replyWithFailure("overloaded"),
          turn,
          stream ? interruptStream(streamInterruptions["an error event"]) : resetConnection,
          turn,
        );
        await assertConversation(agent, client, strictProvider);
        assert.equal(main.calls.length, 6);
      });

      // Requests that reference provider-stored items cannot switch providers.
      if (agent.sendsReferences && primaryDialect === responses) continue;

      for (const fallbackDialect of dialects.filter((other) => other !== primaryDialect)) {
        const primaryAndFallback = {
          dialects: [agent.dialect],
          models: withFallback(createModel(primaryDialect), createModel(fallbackDialect)),
        };
        test(
          `switches from ${primaryDialect.name} to ${fallbackDialect.name} and back`,
          primaryAndFallback,
          async ({ client, main, backup }) => {
            const strictProviders = [main, backup].map(createStrictProvider);
            const [turn, fallbackTurn] = strictProviders.map((strictProvider) =>
              strictProvider.createStep(createNextTurn),
            );
            // The second and the last turn fail over, so each provider receives both its own and the other's
            // output.
            const outage = Array(3).fill(replyWithFailure("overloaded"));
            main.setScript(turn, ...outage, turn, ...outage);
            backup.setScript(fallbackTurn);
            await assertConversation(agent, client, ...strictProviders.toReversed());
            assert.deepEqual(formatTranscript(strictProviders[0].histories.at(-1)), TRANSCRIPT.slice(0, -2));
            assert.deepEqual([main.calls.length, backup.calls.length], [8, 2]);
          },
        );
      }
    }
  });
}
