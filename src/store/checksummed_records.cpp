#include "store/checksummed_records.hpp"

#include <fmt/format.h>
#include <spdlog/spdlog.h>
#include <zlib.h>

namespace tsugi::store {
namespace {

using admission::CompletionHandler;
using admission::RecordStore;

constexpr std::string_view checksum_tag = "crc32:";

/// Covers the key too, so that a corrupt index cannot return another key's value.
std::string make_header(std::string_view key, std::string_view payload) {
  uLong checksum = 0;
  for (const std::string_view text : {key, payload}) {
    checksum = crc32_z(checksum, reinterpret_cast<const Bytef*>(text.data()), text.size());
  }
  return fmt::format("{}{:08x}\n", checksum_tag, checksum);
}

void encode_value(std::string_view key, RecordStore::Value& value) {
  if (value) {
    value->insert(0, make_header(key, *value));
  }
}

void decode_value(std::string_view key, RecordStore::Value& value) {
  constexpr std::size_t header_size = checksum_tag.size() + 9;
  if (!value || !value->starts_with(checksum_tag)) {
    return;
  }
  const std::string_view payload = std::string_view{*value}.substr(std::min(header_size, value->size()));
  if (value->starts_with(make_header(key, payload))) {
    value->erase(0, header_size);
  } else {
    spdlog::error("content store: record {} failed its checksum", key);
    value = admission::corrupt_record;
  }
}

class ChecksummedRecords final : public RecordStore {
 public:
  explicit ChecksummedRecords(std::shared_ptr<RecordStore> records) : records_(std::move(records)) {}

  void compare_and_swap(CasRequest request, CompletionHandler<std::optional<CasResult>> done) override {
    encode_value(request.key, request.desired);
    // Only a request with an `expected` value can need a retry.
    CasRequest retry = request.expected ? request : CasRequest{.key = request.key};
    encode_value(request.key, request.expected);
    records_->compare_and_swap(
        std::move(request), [&records = *records_, retry = std::move(retry),
                             done = std::move(done)](std::optional<CasResult> result) mutable {
          Value stored = result && retry.expected ? result->current : std::nullopt;
          decode_cas_result(retry.key, result);
          if (!stored || result->current != retry.expected) {
            done(std::move(result));
            return;
          }
          // The expected value is stored in another form: without a checksum, or corrupt.
          retry.expected = std::move(stored);
          records.compare_and_swap(retry, [key = retry.key, done](std::optional<CasResult> retry_result) {
            decode_cas_result(key, retry_result);
            done(std::move(retry_result));
          });
        });
  }

  void get(std::vector<std::string> keys,
           CompletionHandler<std::optional<std::vector<Value>>> done) override {
    auto decode_values = [keys, done = std::move(done)](std::optional<std::vector<Value>> values) {
      for (std::size_t index = 0; values && index < keys.size(); ++index) {
        decode_value(keys[index], (*values)[index]);
      }
      done(std::move(values));
    };
    records_->get(std::move(keys), std::move(decode_values));
  }

  void purge(CompletionHandler<std::optional<std::size_t>> done) override {
    records_->purge(std::move(done));
  }

 private:
  static void decode_cas_result(std::string_view key, std::optional<CasResult>& result) {
    if (result) {
      decode_value(key, result->current);
    }
  }

  std::shared_ptr<RecordStore> records_;
};

}  // namespace

std::shared_ptr<RecordStore> add_checksums(std::shared_ptr<RecordStore> records) {
  return std::make_shared<ChecksummedRecords>(std::move(records));
}

}  // namespace tsugi::store
