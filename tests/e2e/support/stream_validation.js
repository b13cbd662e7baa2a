// Stream validators for each dialect. They are stricter than the SDKs' accumulators.
import assert from "node:assert/strict";

const assertAllEqual = (description, values) =>
  assert.equal(new Set(values).size, 1, `${description}: ${[...new Set(values)]}`);

function checkChat(events, bodyText) {
  assertAllEqual(
    "ids",
    events.map(({ id }) => id),
  );
  assertAllEqual(
    "models",
    events.map(({ model }) => model),
  );
  const choices = events.flatMap(({ choices }) => choices);
  assert.equal(choices.filter(({ delta }) => delta.role).length, 1, "openings");
  assert.deepEqual(
    choices.filter((choice) => choice.finish_reason),
    [choices.at(-1)],
  );
  assert.equal(bodyText.indexOf("data: [DONE]"), bodyText.length - "data: [DONE]\n\n".length);
}

function checkMessages(events) {
  const order =
    /^message_start (content_block_start (content_block_delta )*content_block_stop )*message_delta message_stop$/;
  assert.match(events.map(({ type }) => type).join(" "), order);
  let openBlockIndex = -1;
  for (const { type, index } of events.slice(1, -2)) {
    assert.equal(index, type === "content_block_start" ? ++openBlockIndex : openBlockIndex);
  }
}

function checkResponses(events) {
  const filterEvents = (pattern) => events.filter(({ type }) => pattern.test(type));
  assert.deepEqual(
    events.map((event) => event.sequence_number),
    [...events.keys()],
  );
  assert.deepEqual(filterEvents(/^response\.(created|completed|incomplete|failed)$/), [
    events[0],
    events.at(-1),
  ]);
  assertAllEqual(
    "ids",
    events.flatMap(({ response }) => response?.id ?? []),
  );
  const { output } = events.at(-1).response;
  assert.deepEqual(
    filterEvents(/item\.added/).map((event) => event.output_index),
    [...output.keys()],
  );
  assert.deepEqual(
    filterEvents(/item\.done/).map(({ item }) => item),
    output,
  );
  assert.equal(new Set(output.map(({ id }) => id)).size, output.length, "an item id is used twice");
  output.forEach((item, index) => {
    const filterItemEvents = (pattern) =>
      filterEvents(pattern).filter((event) => event.output_index === index);
    assertAllEqual(
      "item ids",
      filterItemEvents(/./).map((event) => event.item_id ?? event.item.id),
    );
    if (item.type === "reasoning") return;
    const completeText = item.arguments ?? item.content[0].text;
    assert.equal(
      filterItemEvents(/\.delta/)
        .map(({ delta }) => delta)
        .join(""),
      completeText,
    );
    const repeated = filterItemEvents(/(text|part|arguments)\.done/).map(
      (done) => done.arguments ?? (done.part ?? done).text,
    );
    assert.deepEqual(repeated, item.content ? [completeText, completeText] : [completeText]);
  });
}

const checks = { chat: checkChat, messages: checkMessages, responses: checkResponses };

/** Returns the body of a reply as text. Throws if it is not valid UTF-8. */
export const getBodyText = ({ chunks }) =>
  new TextDecoder("utf-8", { fatal: true }).decode(Buffer.concat(chunks));

export function assertValidStream(dialect, reply) {
  const bodyText = getBodyText(reply);
  const events = [...bodyText.matchAll(/^data: (\{.*)$/gm)].map(([, data]) => JSON.parse(data));
  checks[dialect.name](
    events.filter(({ type }) => type !== "ping" && type !== "keepalive"),
    bodyText,
  );
}
