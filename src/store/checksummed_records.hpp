#pragma once

#include <memory>

#include "admission/store.hpp"

namespace tsugi::store {

/// Returns a view of `records` that stores a CRC-32 with each value. A value that fails the check is read as
/// `admission::corrupt_record`. Values that were stored without a checksum are returned as they are.
std::shared_ptr<admission::RecordStore> add_checksums(std::shared_ptr<admission::RecordStore> records);

}  // namespace tsugi::store
