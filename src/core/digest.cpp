#include "core/digest.hpp"

#include <memory>
#include <stdexcept>

#include <openssl/crypto.h>
#include <openssl/evp.h>

namespace tsugi {
namespace {

void check_openssl_result(int result) {
  if (result != 1) {
    throw std::runtime_error("OpenSSL cannot compute SHA-256");
  }
}

}  // namespace

bool Digest::operator==(const Digest& other) const {
  return CRYPTO_memcmp(bytes.data(), other.bytes.data(), bytes.size()) == 0;
}

void Hasher::ContextDeleter::operator()(evp_md_ctx_st* context) const {
  EVP_MD_CTX_free(context);
}

Hasher::Hasher() : context_(EVP_MD_CTX_new()) {
  // Cached, since `EVP_MD_fetch` is slower than hashing a key.
  static EVP_MD* const sha256 = EVP_MD_fetch(nullptr, "SHA256", nullptr);
  check_openssl_result(EVP_DigestInit_ex(context_.get(), sha256, nullptr));
}

void Hasher::add(std::string_view text) {
  const std::string length = std::to_string(text.size()) + ':';
  check_openssl_result(EVP_DigestUpdate(context_.get(), length.data(), length.size()));
  check_openssl_result(EVP_DigestUpdate(context_.get(), text.data(), text.size()));
}

Digest Hasher::get_digest() const {
  const std::unique_ptr<EVP_MD_CTX, ContextDeleter> copy(EVP_MD_CTX_new());
  Digest digest;
  check_openssl_result(EVP_MD_CTX_copy_ex(copy.get(), context_.get()));
  check_openssl_result(EVP_DigestFinal_ex(copy.get(), digest.bytes.data(), nullptr));
  return digest;
}

Digest compute_digest(std::initializer_list<std::string_view> texts) {
  Hasher hasher;
  for (const std::string_view text : texts) {
    hasher.add(text);
  }
  return hasher.get_digest();
}

std::string to_hex(const Digest& digest) {
  constexpr std::string_view digits = "0123456789abcdef";
  std::string hex;
  hex.reserve(digest.bytes.size() * 2);
  for (const unsigned byte : digest.bytes) {
    hex += digits[byte >> 4U];
    hex += digits[byte & 15U];
  }
  return hex;
}

}  // namespace tsugi
