#include "gateway/context/stores.hpp"

#include <algorithm>

#include "gateway/context/rate_limiter.hpp"
#include "store/checksummed_records.hpp"
#include "store/embedded/embedded.hpp"
#include "store/redis/redis_store.hpp"

namespace tsugi::gateway {
namespace {

store::SpendRole get_spend_role(const config::Settings& settings, StoreUser user) {
  if (user == StoreUser::command) {
    return store::SpendRole::command;
  }
  return settings.opening || has_spend_limit(settings) ? store::SpendRole::enforcer
                                                       : store::SpendRole::counter;
}

}  // namespace

bool has_spend_limit(const config::Settings& settings) {
  const auto has_limit = [](const auto& scope) { return scope.limit || scope.session_limit; };
  return has_limit(settings.spend) || std::ranges::any_of(settings.client_keys, has_limit);
}

Stores open_stores(const config::Settings& settings, StoreUser user) {
  const config::StoreSettings& store_settings = settings.store;
  if (store_settings.redis) {
    const auto redis =
        store::open_redis(*store_settings.redis, store_settings.path, user == StoreUser::gateway);
    return {.spend = redis,
            .records = store::add_checksums(redis),
            .limiter = std::make_shared<RateLimiter>(redis)};
  }
  return {.spend = store::open_embedded_spend(store_settings.path, get_spend_role(settings, user)),
          .records = store::add_checksums(
              store::open_embedded_records(store_settings.path, store_settings.max_content_bytes)),
          .limiter = std::make_shared<RateLimiter>(nullptr)};
}

}  // namespace tsugi::gateway
