#include "store/redis/node.hpp"

#include <random>

#include <spdlog/spdlog.h>

#include "core/text.hpp"

namespace tsugi::store::redis {
namespace {

/// Redis blocks all other clients while a script runs.
constexpr std::size_t sessions_per_restore_batch = 500;
constexpr std::chrono::seconds error_log_interval{10};

enum ReplyField : std::uint8_t {
  outcome_field,
  now_field,
  epoch_field,
  stopped_field,
  stop_version_field,
  rows_field,
  details_field
};

std::string make_spend_script() {
  return fmt::format("{}{}{}", get_lua_source("common.lua"), get_lua_source("node.lua"),
                     get_lua_source("calls.lua"));
}

Duration to_clock_duration(net::Deadline time) {
  return std::chrono::floor<Duration>(time.time_since_epoch());
}

void warn_about_server_config(std::string_view name, std::string_view info) {
  if (contains(info, "maxmemory_policy:") && !contains(info, "maxmemory_policy:noeviction")) {
    spdlog::warn("Redis at {} may evict spend and slots: set maxmemory-policy to noeviction", name);
  }
  if (contains(info, "aof_enabled:0")) {
    spdlog::warn("Redis at {} loses recent spend and slots if it restarts: set appendonly to yes", name);
  }
}

SpendScriptReply parse_script_reply(const Reply& reply) {
  SpendScriptReply result{.outcome = reply[outcome_field].text, .rows = {}, .details = reply[details_field]};
  for (const Reply& row : reply[rows_field].items) {
    result.rows.push_back(
        {.key = {Day{std::chrono::days{row[0].to_integer()}}, row[1].text},
         .totals = {reply[epoch_field].to_integer(), Money{row[2].to_integer()}, Money{row[3].to_integer()}},
         .held = Money{row[4].to_integer()}});
  }
  return result;
}

struct RestoreBatch {
  std::size_t size = 0;
  Command accounts;
};

/// The first batch has the global and client key accounts; the others have the session accounts.
std::vector<RestoreBatch> make_restore_batches(
    const std::map<SpendCheckpoint::Key, SpendCheckpoint::Row>& checkpoint_rows) {
  std::vector<RestoreBatch> batches(1);
  for (const auto& [key, row] : checkpoint_rows) {
    const bool is_session = key.second.starts_with("session:");
    if (is_session && (batches.size() == 1 || batches.back().size == sessions_per_restore_batch)) {
      batches.emplace_back();
    }
    RestoreBatch& batch = is_session ? batches.back() : batches.front();
    ++batch.size;
    batch.accounts.add(key.first, key.second, row.totals.epoch, row.totals.charged,
                       row.totals.charged + row.orphaned, row.totals.refunded);
  }
  return batches;
}

}  // namespace

std::string generate_node_id() {
  std::random_device random;
  return fmt::format("{:08x}{:08x}{:08x}", random(), random(), random());
}

std::string format_address(const RedisAddress& address) {
  return fmt::format("{}:{}/{}", address.origin.host, address.origin.port, address.database);
}

Node::Node(const RedisAddress& address, SpendCheckpoint& checkpoint,
           std::function<Command()> list_reservations)
    : connection_(address, [this] { phase_ = phase_ == Phase::joined ? Phase::not_joined : phase_; }),
      checkpoint_(checkpoint),
      list_reservations_(std::move(list_reservations)),
      name_(format_address(address)),
      id_(generate_node_id()) {}

std::int64_t Node::to_server_time(net::Deadline deadline) const {
  return (to_clock_duration(deadline) + clock_offset_).count();
}

void Node::run(Operation operation) {
  if (phase_ == Phase::joined) {
    send(std::move(operation));
    return;
  }
  queued_.push_back(std::move(operation));
  if (phase_ == Phase::not_joined) {
    join();
  }
}

void Node::join() {
  phase_ = Phase::joining;
  ++generation_;
  connection_.send({"SCRIPT", "LOAD", make_spend_script()}, [this](const Reply& reply) {
    if (reply.is_failure()) {
      fail_join(reply);
      return;
    }
    script_hash_ = reply.text;
    restore();
  });
}

void Node::restore() {
  const std::vector<RestoreBatch> batches = make_restore_batches(checkpoint_.get_rows());
  const SpendStopState stop = checkpoint_.get_stop_state();
  send_restore_batch(
      "join",
      Command{}.add(stop.stopped, stop.version, batches[0].size, batches[0].accounts, list_reservations_()),
      batches.size() == 1);
  for (std::size_t index = 1; index < batches.size(); ++index) {
    send_restore_batch("restore", Command{}.add(batches[index].size, batches[index].accounts),
                       index + 1 == batches.size());
  }
}

void Node::send_restore_batch(std::string_view operation, const Command& arguments, bool is_last) {
  connection_.send(make_script_command(operation).add(arguments), [this, is_last, generation = generation_](
                                                                      const Reply& reply) {
    if (generation != generation_ || phase_ != Phase::joining) {
      return;
    }
    const SpendScriptReply result = parse_script_reply(reply);
    if (result.outcome != "ok") {
      fail_join(reply);
      return;
    }
    if (const std::int64_t accounts = result.details[0].to_integer(); accounts > 0) {
      spdlog::warn("Redis at {} had lost spend: restored {} of the totals that this node last saw", name_,
                   accounts);
    }
    if (result.details[1].to_integer() != 0) {
      spdlog::warn("Redis at {} had lost the manual stop: restored it", name_);
    }
    if (is_last) {
      phase_ = Phase::joined;
      update_checkpoint(reply, result);
      connection_.send({"INFO"}, [this](const Reply& info) { warn_about_server_config(name_, info.text); });
      for (Operation& queued : std::exchange(queued_, {})) {
        run(std::move(queued));
      }
    }
  });
}

void Node::fail_join(const Reply& reply) {
  record_failure(reply);
  phase_ = Phase::not_joined;
  for (const Operation& queued : std::exchange(queued_, {})) {
    queued.done({});
  }
}

void Node::send(Operation operation) {
  const std::optional<Command> arguments = operation.make_arguments();
  if (!arguments) {
    return;
  }
  const Command command = make_script_command(operation.name).add(*arguments);
  connection_.send(command, [this, operation = std::move(operation),
                             generation = generation_](const Reply& reply) mutable {
    const SpendScriptReply result = parse_script_reply(reply);
    if (result.outcome == "lost" || reply.text.starts_with("NOSCRIPT")) {
      if (generation == generation_ && phase_ == Phase::joined) {
        phase_ = Phase::not_joined;
      }
      run(std::move(operation));
      return;
    }
    if (reply.is_failure()) {
      record_failure(reply);
    } else if (!update_checkpoint(reply, result) && operation.read_only) {
      run(std::move(operation));
      return;
    }
    operation.done(result);
  });
}

Command Node::make_script_command(std::string_view operation) const {
  return Command{"EVALSHA", script_hash_, "1", key_prefix, operation, id_}.add(generation_);
}

bool Node::update_checkpoint(const Reply& reply, const SpendScriptReply& result) {
  unresponsive_ = false;
  if (std::exchange(failing_, false)) {
    spdlog::info("Redis at {} is available again", name_);
  }
  clock_offset_ = Duration{reply[now_field].to_integer()} - to_clock_duration(net::Clock::now());
  bool intact = checkpoint_.try_update(
      SpendStopState{reply[stopped_field].to_integer() != 0, reply[stop_version_field].to_integer()});
  for (const SpendScriptReply::Row& row : result.rows) {
    intact = checkpoint_.try_update(row.key, row.totals) && intact;
  }
  if (!intact && phase_ == Phase::joined) {
    phase_ = Phase::not_joined;
  }
  return intact;
}

void Node::record_failure(const Reply& reply) {
  unresponsive_ = reply.kind == Reply::Kind::no_reply;
  if (!connection_.is_closed() && net::Clock::now() >= next_error_log_) {
    next_error_log_ = net::Clock::now() + error_log_interval;
    failing_ = true;
    spdlog::error("Redis at {} is unavailable: {}", name_,
                  reply.is_failure() ? reply.text : "data loss detected");
  }
}

}  // namespace tsugi::store::redis
