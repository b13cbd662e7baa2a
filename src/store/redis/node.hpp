#pragma once

#include <deque>
#include <functional>
#include <string>
#include <vector>

#include "admission/reservation.hpp"
#include "store/redis/redis_connection.hpp"
#include "store/redis/spend_checkpoint.hpp"

namespace tsugi::store::redis {

/// A reply of the spend script. See lua/common.lua.
struct SpendScriptReply {
  struct Row {
    SpendCheckpoint::Key key;
    SpendCheckpoint::Totals totals;
    Money held;

    admission::Balance get_balance() const { return {totals.charged - totals.refunded, held}; }
  };

  /// Empty if the store was unavailable.
  std::string outcome;
  std::vector<Row> rows;
  Reply details;
};

/// This process's registration in the store. It joins, which restores lost data, before the first operation
/// and again after a disconnection or data loss.
class Node {
 public:
  struct Operation {
    std::string_view name;
    /// Called for each send. Returns nullopt to cancel the operation.
    std::function<std::optional<Command>()> make_arguments;
    std::function<void(const SpendScriptReply&)> done;
    /// If true, the operation is retried when its reply shows data loss.
    bool read_only = false;
  };

  /// `list_reservations` returns the open reservations for the script's `join`.
  Node(const RedisAddress& address, SpendCheckpoint& checkpoint, std::function<Command()> list_reservations);

  RedisConnection& get_connection() { return connection_; }
  void run(Operation operation);

  /// Returns true if the last command received no reply.
  bool is_unresponsive() const { return unresponsive_; }
  void mark_unresponsive() { unresponsive_ = true; }
  /// A lower bound of the server clock at `deadline`, in milliseconds.
  std::int64_t to_server_time(net::Deadline deadline) const;

 private:
  enum class Phase : std::uint8_t { not_joined, joining, joined };

  void join();
  void restore();
  void send_restore_batch(std::string_view operation, const Command& arguments, bool is_last);
  void fail_join(const Reply& reply);
  void send(Operation operation);
  Command make_script_command(std::string_view operation) const;
  /// Returns false if the store has lost data.
  bool update_checkpoint(const Reply& reply, const SpendScriptReply& result);
  void record_failure(const Reply& reply);

  RedisConnection connection_;
  SpendCheckpoint& checkpoint_;
  std::function<Command()> list_reservations_;
  std::string name_;
  std::string id_;
  std::string script_hash_;
  Phase phase_ = Phase::not_joined;
  /// Incremented by each join. The script rejects commands of an earlier generation.
  std::int64_t generation_ = 0;
  std::deque<Operation> queued_;
  Duration clock_offset_{};
  bool unresponsive_ = false;
  bool failing_ = false;
  net::Deadline next_error_log_;
};

/// Returns a random id for this process.
std::string generate_node_id();
/// "host:port/database".
std::string format_address(const RedisAddress& address);

}  // namespace tsugi::store::redis
