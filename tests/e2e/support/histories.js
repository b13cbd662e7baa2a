export const SYSTEM = "You are the night porter of a pottery.";
export const TASK = "Catalogue every glaze in the east storeroom.";
export const TOOLS = [
  { name: "read_shelf", parameters: { type: "object", properties: { shelf: { type: "number" } } } },
];

const createFiller = (wordCount) => "ash clay kiln slip ".repeat(wordCount / 4).trim();

/** Returns the task followed by `turnCount` plain-text exchanges. Message n contains "note-n.". */
export function createConversation(turnCount, wordCount = 200) {
  const notes = Array.from({ length: 2 * turnCount }, (_, index) => ({
    role: index % 2 ? "user" : "assistant",
    text: `note-${index + 1}. ${createFiller(wordCount)}`,
  }));
  return [{ role: "user", text: TASK }, ...notes];
}

/** Returns the task followed by `roundCount` pairs of a tool call and its result. */
export function createAgentHistory(roundCount, wordCount = 400) {
  const createRound = (_, shelf) => [
    { role: "assistant", toolCall: { id: `call_${shelf}`, name: "read_shelf", input: { shelf } } },
    { resultOf: `call_${shelf}`, text: `shelf-${shelf}. ${createFiller(wordCount)}` },
  ];
  return [{ role: "user", text: TASK }, ...Array.from({ length: roundCount }, createRound).flat()];
}
