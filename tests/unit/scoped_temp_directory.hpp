#pragma once

#include <filesystem>

#include <gtest/gtest.h>

#include "core/attempt_record.hpp"

namespace tsugi {

/// The destructor removes it recursively.
struct ScopedTempDirectory {
  ScopedTempDirectory() { std::filesystem::create_directories(path); }
  ScopedTempDirectory(const ScopedTempDirectory&) = delete;
  ScopedTempDirectory& operator=(const ScopedTempDirectory&) = delete;
  ~ScopedTempDirectory() { std::filesystem::remove_all(path); }

  std::filesystem::path path =
      std::filesystem::path(testing::TempDir()) / ("tsugi-" + to_string(RequestId::generate()));
};

}  // namespace tsugi
