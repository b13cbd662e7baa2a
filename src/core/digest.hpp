#pragma once

#include <array>
#include <initializer_list>
#include <memory>
#include <string>
#include <string_view>

struct evp_md_ctx_st;

namespace tsugi {

/// SHA-256.
struct Digest {
  std::array<unsigned char, 32> bytes{};

  /// Constant-time, so it can compare secrets.
  bool operator==(const Digest& other) const;
};

/// Hashes a list of strings, each prefixed with its length.
class Hasher {
 public:
  Hasher();

  void add(std::string_view text);
  /// Returns the digest of the strings added so far; `add` may be called again.
  Digest get_digest() const;

 private:
  struct ContextDeleter {
    void operator()(evp_md_ctx_st* context) const;
  };

  std::unique_ptr<evp_md_ctx_st, ContextDeleter> context_;
};

Digest compute_digest(std::initializer_list<std::string_view> texts);

std::string to_hex(const Digest& digest);

}  // namespace tsugi
