#pragma once

#include <stdexcept>

namespace tsugi::config {

/// An invalid file. `what()` lists every error, one per line, as `file:line: message`.
class SettingsError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace tsugi::config
