#pragma once

#include "core/headers.hpp"
#include "core/model.hpp"
#include "net/task.hpp"
#include "recovery/stream/client_stream.hpp"

namespace tsugi::gateway {

/// The call that produced a response, as the response headers report it.
struct ResponseSource {
  /// Empty if no call was made.
  std::string_view model_name;
  /// Null if none of `provider_headers` may be forwarded.
  const ProviderSpec* provider = nullptr;
  Headers provider_headers;
};

/// The destination of a request's stream events.
class StreamSink {
 public:
  virtual recovery::ClientStream& get_stream() = 0;
  /// Sends the pending events of the stream, without suspending.
  virtual void write(const ResponseSource& source) = 0;
  /// If true, the producer must await `flush` before it reads more.
  virtual bool needs_flush() const = 0;
  /// Completes when everything written has been passed to the client's socket.
  virtual net::Task<> flush() = 0;

 protected:
  ~StreamSink() = default;
};

}  // namespace tsugi::gateway
