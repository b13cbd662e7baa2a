#include "gateway/context/record_access.hpp"

#include "gateway/context/stores.hpp"

namespace tsugi::gateway {

using admission::RecordStore;

net::Task<std::optional<RecordStore::CasResult>> swap_record(RecordStore& store,
                                                             RecordStore::CasRequest request) {
  co_return co_await await_store_result<std::optional<RecordStore::CasResult>>(
      [&](auto handler) { store.compare_and_swap(std::move(request), std::move(handler)); });
}

net::Task<std::vector<RecordStore::Value>> get_records(RecordStore& store, std::vector<std::string> keys) {
  const std::size_t key_count = keys.size();
  auto values = co_await await_store_result<std::optional<std::vector<RecordStore::Value>>>(
      [&](auto handler) { store.get(std::move(keys), std::move(handler)); });
  co_return values ? std::move(*values) : std::vector<RecordStore::Value>(key_count);
}

net::Task<> update_record(RecordStore& store, std::string key, Duration ttl,
                          std::function<std::string(const RecordStore::Value&)> change) {
  constexpr int max_attempts = 8;
  RecordStore::Value current;
  for (int attempt = 0; attempt < max_attempts; ++attempt) {
    auto result = co_await swap_record(
        store, {.key = key, .expected = current, .desired = change(current), .ttl = ttl});
    if (!result || result->swapped) {
      break;
    }
    current = std::move(result->current);
  }
}

}  // namespace tsugi::gateway
