#include "net/connection_pool.hpp"

#include <algorithm>
#include <list>

#include "net/loop_local.hpp"

namespace tsugi::net {
namespace {

constexpr std::size_t max_idle_connections = 512;
/// Below the 60 s idle timeout of many load balancers.
constexpr auto pool_idle_timeout = std::chrono::seconds{50};

/// Makes no system call unless `stream` has had a readiness notification.
bool is_reusable(Stream& stream) {
  char byte = 0;
  return stream.read({&byte, 1}).status == IoStatus::would_block;
}

}  // namespace

ConnectionPool& ConnectionPool::get_for_origin(const Origin& origin) {
  auto& pools = get_loop_local<std::list<ConnectionPool>>();
  const auto it = std::ranges::find(pools, origin, &ConnectionPool::get_origin);
  return it == pools.end() ? pools.emplace_back(origin) : *it;
}

ConnectionPool::ConnectionPool(Origin origin)
    : origin_(std::move(origin)), authority_(format_authority(origin_)) {}

std::optional<Stream> ConnectionPool::acquire() {
  if (idle_.empty()) {
    return std::nullopt;
  }
  Stream stream = std::move(idle_.back().stream);
  idle_.pop_back();
  stream.set_observer(nullptr);
  return stream;
}

void ConnectionPool::release(Stream stream) {
  if (idle_.size() == max_idle_connections || !is_reusable(stream)) {
    return;
  }
  stream.set_observer([this] { evict_stale(); });
  idle_.push_back({std::move(stream), Clock::now() + pool_idle_timeout});
  schedule_eviction();
}

void ConnectionPool::evict_stale() {
  const Deadline now = Clock::now();
  std::erase_if(idle_,
                [now](IdleConnection& idle) { return idle.expires_at <= now || !is_reusable(idle.stream); });
  schedule_eviction();
}

void ConnectionPool::schedule_eviction() {
  timer_.set(idle_.empty() ? no_deadline : idle_.front().expires_at, [this] { evict_stale(); });
}

}  // namespace tsugi::net
