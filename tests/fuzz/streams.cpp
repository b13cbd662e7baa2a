// The input is a provider's event stream, optionally followed by a `~` line and a continuation stream.

#include <algorithm>
#include <optional>

#include "core/text.hpp"
#include "recovery/classify.hpp"
#include "recovery/stream/partial_reply.hpp"
#include "recovery/stream/stream_relay.hpp"
#include "support.hpp"

namespace tsugi::fuzz {
namespace {

using dialect::Reply;
using dialect::ResponseTransform;
using recovery::ClientStream;
using recovery::StreamRelay;

bool is_complete(const Reply& reply) {
  static const recovery::ErrorClassifier classifier;
  return classify_reply(classifier, reply, true).kind == FailureClass::ok;
}

/// Frees each chunk after feeding it, to model the reuse of a socket buffer.
void feed_in_chunks(StreamRelay& relay, std::string_view bytes, FuzzRandom& random) {
  const std::size_t max_chunk_size = std::size_t{4} << random.next_below(8);
  while (!bytes.empty() && !relay.is_finished()) {
    const std::string chunk(bytes.substr(0, 1 + random.next_below(max_chunk_size)));
    relay.feed(chunk);
    bytes.remove_prefix(chunk.size());
  }
  if (!relay.is_finished()) {
    relay.feed_end();
  }
}

void require_answer(ClientStream& client, const Reply& answer) {
  const Reply parsed = read_stream(client.get_codec(), client.get_output());
  require(parsed.stop && parsed.error.empty(), "the client receives a stop reason and no error",
          client.get_output());
  require(parsed.get_text() == answer.get_text(), "the client receives the reply text", client.get_output());
}

void check_failure(ClientStream& client) {
  client.get_writer().fail({502, "stream_broken", "The stream broke."});
  const Reply parsed = read_stream(client.get_codec(), client.get_output());
  require(!is_complete(parsed), "a failed stream is never classified as ok", client.get_output());
  require(!parsed.error.empty(), "the client can parse the error event", client.get_output());
}

void check_resume(ClientStream& client, const ResponseTransform& transform, std::string_view bytes,
                  FuzzRandom& random) {
  const Reply sent = client.get_writer().get_sent_reply();
  const std::string text = sent.get_text();
  std::optional<recovery::ResumeMethod> method;
  if (!trim(text).empty()) {
    method = random.next_bool() ? recovery::ResumeMethod::prefill : recovery::ResumeMethod::prompt;
  }
  recovery::ContinuationMerger merger(sent, method, false);
  StreamRelay relay(client, transform, &merger);
  feed_in_chunks(relay, bytes, random);
  if (is_complete(relay.get_reply())) {
    merger.finish(relay.get_reply(), transform);
  }
  if (!is_complete(relay.get_reply()) || merger.is_rejected()) {
    check_failure(client);
    return;
  }
  recovery::ReplyEmitter(client).finish(merger.get_merged());
  require_answer(client, merger.get_merged());
  require(merger.get_merged().get_text().starts_with(text),
          "the merged reply starts with the text already sent", client.get_output());
}

bool can_resume(const ClientStream& client, const Reply& reply, const ResponseTransform& transform) {
  const dialect::Request request(client.get_codec(), R"({"model":"m","messages":[]})");
  return client.is_committed() &&
         !recovery::find_resume_error(request,
                                      recovery::make_partial_reply(apply_transform(reply, transform)));
}

void check_stream(std::string_view first, std::string_view second, Dialect from, FuzzRandom& random) {
  const ResponseTransform transform{.from = from,
                                    .to = random.next_dialect(),
                                    .tag = random.next_bool() ? "tag" : "",
                                    .model = {random.next_bool() ? "asked" : ""},
                                    .id_suffix = "abc123",
                                    .created = 1};
  ClientStream client(dialect::get_codec(transform.to),
                      {.include_usage = random.next_bool(), .buffered = random.next_below(8) == 0});
  StreamRelay relay(client, transform);
  feed_in_chunks(relay, first, random);

  const Reply& reply = relay.get_reply();
  const Reply unsplit = read_stream(dialect::get_codec(from), first);
  require(
      reply.get_text() == unsplit.get_text() && reply.stop == unsplit.stop && reply.error == unsplit.error,
      "the reply is independent of chunk boundaries");

  if (is_complete(reply)) {
    relay.finish();
    require_answer(client, reply);
  } else if (!second.empty() && can_resume(client, reply, transform)) {
    relay.flush_text();
    check_resume(client, transform, second, random);
  } else {
    relay.transfer_to_writer();
    check_failure(client);
  }
}

}  // namespace

void run_target(std::string_view input, FuzzRandom& random) {
  const std::string_view first = input.substr(0, input.find("~\n"));
  const std::string_view second = input.substr(std::min(input.size(), first.size() + 2));
  for (const Dialect from : dialects) {
    check_stream(first, second, from, random);
  }
}

}  // namespace tsugi::fuzz
