#include "dialect/signature.hpp"

#include "core/digest.hpp"

namespace tsugi::dialect {
namespace {

constexpr std::size_t issuer_digits = 8;

}  // namespace

std::string make_signature_tag(const ProviderSpec& issuer) {
  return std::string(tag_prefix) +
         to_hex(compute_digest({issuer.name, name(issuer.dialect)})).substr(0, issuer_digits) + '.';
}

bool is_tagged(json::Value signature) {
  return signature.get_escaped().bytes.starts_with(tag_prefix);
}

std::optional<json::Escaped> strip_tag(json::Value signature, std::string_view tag) {
  const std::string_view text = signature.get_escaped().bytes;
  return text.starts_with(tag) ? std::optional{json::Escaped{text.substr(tag.size())}} : std::nullopt;
}

}  // namespace tsugi::dialect
