#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/endpoint.hpp"
#include "net/stream.hpp"

namespace tsugi::net {

/// One loop's idle connections to one origin. A connection is evicted when the server closes it or sends
/// unsolicited data.
class ConnectionPool {
 public:
  /// The pool lives as long as the current loop.
  static ConnectionPool& get_for_origin(const Origin& origin);

  explicit ConnectionPool(Origin origin);

  const Origin& get_origin() const { return origin_; }
  /// The value of a `host` header.
  const std::string& get_authority() const { return authority_; }

  /// Returns the most recently used connection, which is the least likely to be stale.
  std::optional<Stream> acquire();
  void release(Stream stream);

 private:
  struct IdleConnection {
    Stream stream;
    Deadline expires_at;
  };

  void evict_stale();
  void schedule_eviction();

  Origin origin_;
  std::string authority_;
  /// Oldest first.
  std::vector<IdleConnection> idle_;
  DeadlineTimer timer_;
};

}  // namespace tsugi::net
