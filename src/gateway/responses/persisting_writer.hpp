#pragma once

#include <string>

#include "gateway/downstream/response_writer.hpp"
#include "gateway/responses/buffering_exchange.hpp"
#include "gateway/responses/response_repository.hpp"
#include "gateway/upstream/upstream_attempt.hpp"

namespace tsugi::gateway::responses {

/// A request as the client sent it, before reference expansion.
struct OriginalRequest {
  json::Value request;
  bool follows_copy = false;
};

/// Returns true if the client expects to be able to reference this request's response.
bool is_stored(const RequestContext& context);

/// A base class, so that the exchange is constructed before the writer that uses it.
struct BufferedClient {
  BufferingExchange buffered_exchange;
};

/// The writer of a stored response. The client receives its id only after its record is stored, and its end
/// only after its item records, or the copy, are.
class PersistingWriter final : private BufferedClient, public ResponseWriter {
 public:
  PersistingWriter(const RequestContext& context, OriginalRequest original, net::Exchange& client);

  bool needs_flush() const override {
    return buffered_exchange.is_buffering() || ResponseWriter::needs_flush();
  }
  /// First stores the response id, if an event with it is waiting.
  net::Task<> flush() override;
  /// Like `deliver_result`, but stores the records first.
  net::Task<> persist_and_deliver(UpstreamAttempt& attempt);

 private:
  void inspect_events(std::string_view events, const ResponseSource& source) override;
  /// Returns true if a provider of the requested model stores this reply under the same ids and content as
  /// the client received. Any other reply is stored as a copy.
  bool matches_provider_copy(UpstreamAttempt& attempt) const;
  net::Task<> write_records(const std::vector<KeyedResponseRecord>& records);

  const RequestContext& context_;
  OriginalRequest original_;
  ResponseRepository repository_;
  /// The stream's id must be stored, and has not yet appeared.
  bool is_scanning_;
  std::string response_id_;
  const ProviderSpec* owner_ = &context_.requested_provider;
};

}  // namespace tsugi::gateway::responses
