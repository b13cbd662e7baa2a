#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "admission/store.hpp"
#include "core/upstream_target.hpp"
#include "gateway/context/caller.hpp"
#include "json/document.hpp"
#include "net/task.hpp"

namespace tsugi::gateway::responses {

enum class StoredObjectType : std::uint8_t { response, item, conversation };

constexpr auto get_names(StoredObjectType /*tag*/) {
  return make_names("response", "item", "conversation");
}

/// The record of one response or output item. The JSON values reference text that outlives it.
struct ResponseRecord {
  /// The provider and key index that store the original. Empty if there is no usable original.
  std::string provider;
  std::size_t key = 0;
  /// The response or item as the client received it. Missing if the original is usable.
  json::Value copy;
  /// For the copy of a response: its request's `input` and `previous_response_id`.
  json::Value input;
  json::Value previous;
  /// `previous` is a copy too, so no provider can resolve it.
  bool follows_copy = false;
};

struct KeyedResponseRecord {
  StoredObjectType type;
  std::string id;
  /// Absent: not found on read; erases the record on write.
  std::optional<ResponseRecord> record;
};

/// One caller's stored-response records. Values that it reads are valid for its lifetime.
class ResponseRepository {
 public:
  ResponseRepository(admission::RecordStore& records, const Caller& caller)
      : records_(records), caller_(caller) {}

  // Each returns false or absent if the store is unavailable, or a record is corrupt or of a newer version.

  /// Fills in each `record`.
  net::Task<bool> read(std::vector<KeyedResponseRecord>& records);
  /// Replaces or erases each record.
  net::Task<bool> write(const std::vector<KeyedResponseRecord>& records);
  /// Returns whether this caller owns the conversation, claiming it if it has no owner.
  net::Task<std::optional<bool>> claim_conversation(std::string id);

 private:
  struct ParsedRecord {
    std::string text;
    json::Document document;
  };

  std::string make_key(const KeyedResponseRecord& keyed) const {
    return caller_.make_scoped_key(name(keyed.type), keyed.id);
  }
  std::optional<ResponseRecord> decode(std::string text);

  admission::RecordStore& records_;
  const Caller& caller_;
  std::vector<std::unique_ptr<ParsedRecord>> parsed_records_;
};

/// The same error whether the id never existed, has expired or belongs to another caller.
dialect::ApiError make_not_found_error(StoredObjectType type, std::string_view id);
dialect::ApiError make_response_store_error();

}  // namespace tsugi::gateway::responses
