#include "gateway/responses/response_repository.hpp"

#include <atomic>

#include <fmt/format.h>

#include "core/text.hpp"
#include "gateway/context/record_access.hpp"
#include "gateway/context/stores.hpp"
#include "json/writer.hpp"

namespace tsugi::gateway::responses {
namespace {

using admission::RecordStore;
using CasResults = std::vector<std::optional<RecordStore::CasResult>>;

/// OpenAI's retention period for responses.
constexpr Duration response_ttl = std::chrono::days{30};
/// A conversation does not expire at the provider, and any caller could claim it after this record expired.
constexpr Duration conversation_ttl = std::chrono::days{3650};

/// Key suffix of a marker too small to be evicted. It prevents an evicted copy from falling back to the
/// provider's original, which may contain only the first, interrupted attempt.
constexpr const char* copied_suffix = ":copied";

/// A record without a `version` member has version 1.
constexpr std::int64_t response_record_version = 1;

std::string encode(const ResponseRecord& record) {
  std::string text;
  json::Writer(text)
      .begin_object()
      .add_member("version", response_record_version)
      .add_member("provider", record.provider)
      .add_member("key", record.key)
      .add_member_if("copy", record.copy)
      .add_member_if("input", record.input)
      .add_member_if("previous", record.previous)
      .add_member("follows_copy", record.follows_copy)
      .end_object();
  return text;
}

/// Starts all `requests` concurrently, so that the store can commit them together. `requests` is not empty.
net::Task<CasResults> compare_and_swap_all(RecordStore& records,
                                           const std::vector<RecordStore::CasRequest>& requests) {
  CasResults results(requests.size());
  std::atomic<std::size_t> pending = requests.size();
  co_await await_store_result<bool>([&](const auto& handler) {
    for (std::size_t index = 0; index < requests.size(); ++index) {
      records.compare_and_swap(requests[index], [&results, &pending, index,
                                                 handler](std::optional<RecordStore::CasResult> result) {
        results[index] = std::move(result);
        if (--pending == 0) {
          handler(true);
        }
      });
    }
  });
  co_return results;
}

}  // namespace

std::optional<ResponseRecord> ResponseRepository::decode(std::string text) {
  ParsedRecord& parsed = *parsed_records_.emplace_back(std::make_unique<ParsedRecord>());
  parsed.text = std::move(text);
  // Deep enough for the members of a response's output items.
  parsed.document.parse(parsed.text, {.depth = 4});
  const json::Value root = parsed.document.get_root();
  if (!root["provider"].is_string() || root["version"].get_integer().value_or(1) != response_record_version) {
    return std::nullopt;
  }
  return ResponseRecord{.provider = root["provider"].get_string(),
                        .key = static_cast<std::size_t>(root["key"].get_integer().value_or(0)),
                        .copy = root["copy"],
                        .input = root["input"],
                        .previous = root["previous"],
                        .follows_copy = root["follows_copy"].is_true()};
}

net::Task<bool> ResponseRepository::read(std::vector<KeyedResponseRecord>& records) {
  std::vector<std::string> keys;
  keys.reserve(records.size() * 2);
  for (const KeyedResponseRecord& keyed : records) {
    keys.push_back(make_key(keyed));
    keys.push_back(keys.back() + copied_suffix);
  }
  auto values = co_await await_store_result<std::optional<std::vector<RecordStore::Value>>>(
      [&](auto handler) { records_.get(std::move(keys), std::move(handler)); });
  for (std::size_t index = 0; values && index < records.size(); ++index) {
    if (RecordStore::Value& text = (*values)[index * 2]) {
      records[index].record = decode(std::move(*text));
      if (!records[index].record) {
        co_return false;
      }
    } else if ((*values)[(index * 2) + 1]) {
      records[index].record = ResponseRecord{};
    }
  }
  co_return values.has_value();
}

net::Task<bool> ResponseRepository::write(const std::vector<KeyedResponseRecord>& records) {
  std::vector<RecordStore::CasRequest> requests;
  requests.reserve(records.size());
  for (const KeyedResponseRecord& keyed : records) {
    requests.push_back({.key = make_key(keyed),
                        .desired = keyed.record ? RecordStore::Value{encode(*keyed.record)} : std::nullopt,
                        .ttl = response_ttl});
    if (keyed.record && keyed.record->copy && !keyed.record->provider.empty()) {
      requests.push_back({.key = make_key(keyed) + copied_suffix, .desired = "1", .ttl = response_ttl});
    }
  }
  // The first round expects no record; the second expects the value that the first one read.
  for (int round = 0; round < 2 && !requests.empty(); ++round) {
    CasResults results = co_await compare_and_swap_all(records_, requests);
    std::vector<RecordStore::CasRequest> retries;
    for (std::size_t index = 0; index < requests.size(); ++index) {
      std::optional<RecordStore::CasResult>& result = results[index];
      if (!result) {
        co_return false;
      }
      if (!result->swapped && result->current != requests[index].desired) {
        retries.emplace_back(std::move(requests[index])).expected = std::move(result->current);
      }
    }
    requests = std::move(retries);
  }
  const bool all_written = requests.empty();
  co_return all_written;
}

net::Task<std::optional<bool>> ResponseRepository::claim_conversation(std::string id) {
  // All callers must contend for the same record, so the value is scoped instead of the key.
  const RecordStore::CasRequest request{
      .key = to_hex(compute_digest({"conversation owner", id})),
      .desired = caller_.make_scoped_key(name(StoredObjectType::conversation), id),
      .ttl = conversation_ttl};
  const auto result = co_await swap_record(records_, request);
  co_return result && result->current != admission::corrupt_record
      ? std::optional{result->swapped || result->current == request.desired}
      : std::nullopt;
}

dialect::ApiError make_not_found_error(StoredObjectType type, std::string_view id) {
  return {.status = 404,
          .code = fmt::format("{}_not_found", name(type)),
          .message = fmt::format("The {} `{}` was not found. It may have expired or been deleted.",
                                 name(type), get_utf8_prefix(id, 200))};
}

dialect::ApiError make_response_store_error() {
  return {
      .status = 503,
      .code = "response_store_unreadable",
      .message = "The gateway cannot read its record of stored responses, so it did not send this request.",
      .retry_after = admission::store_retry_delay};
}

}  // namespace tsugi::gateway::responses
