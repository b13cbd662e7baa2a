#include "config/proxy.hpp"

#include <algorithm>
#include <vector>

#include <boost/asio/ip/address.hpp>
#include <boost/asio/ip/network_v4.hpp>
#include <boost/asio/ip/network_v6.hpp>
#include <boost/url/parse.hpp>
#include <fmt/format.h>

#include "config/address.hpp"
#include "config/error.hpp"
#include "core/text.hpp"

namespace tsugi::config {
namespace {

namespace ip = boost::asio::ip;
namespace urls = boost::urls;

struct EnvironmentVariable {
  std::string name;
  std::string value;
};

/// The lower-case name takes precedence, as in curl. An empty variable counts as unset.
EnvironmentVariable read_variable(const Environment& environment, const std::string& upper_case) {
  for (const std::string& name : {to_lower(upper_case), upper_case}) {
    if (const std::string value{trim(environment(name).value_or(""))}; !value.empty()) {
      return {.name = name, .value = value};
    }
  }
  return {};
}

/// Error messages omit the URL, since it may contain a password.
Proxy parse_proxy(const EnvironmentVariable& variable) {
  const std::string text = contains(variable.value, "://") ? variable.value : "http://" + variable.value;
  if (!to_lower(text).starts_with("http://")) {
    throw SettingsError(fmt::format(
        "{}: must be an http:// URL; https:// and SOCKS proxies are not supported", variable.name));
  }
  const auto url = urls::parse_absolute_uri(text);
  const auto endpoint = url && url->encoded_path().size() <= 1 && !url->has_query()
                            ? parse_base_url("http://" + std::string(url->encoded_host_and_port()))
                            : std::nullopt;
  if (!endpoint) {
    throw SettingsError(
        fmt::format("{}: must be http://HOST:PORT or http://USER:PASSWORD@HOST:PORT, with USER and PASSWORD "
                    "percent-encoded",
                    variable.name));
  }
  return {.host = endpoint->origin.host,
          .port = endpoint->origin.port,
          .credentials = url->has_userinfo() ? url->user() + ":" + url->password() : ""};
}

/// `network` is an address, with or without "/BITS".
bool is_in_network(const ip::address& address, std::string_view network) {
  const std::size_t slash = network.find('/');
  boost::system::error_code error;
  const ip::address base = ip::make_address(std::string{network.substr(0, slash)}, error);
  const std::int64_t max_length = address.is_v4() ? 32 : 128;
  const std::int64_t length =
      slash == std::string_view::npos ? max_length : parse_integer(network.substr(slash + 1)).value_or(-1);
  if (error || base.is_v4() != address.is_v4() || length < 0 || length > max_length) {
    return false;
  }
  const auto bits = static_cast<unsigned short>(length);
  return address.is_v4()
             ? ip::network_v4(address.to_v4(), bits).network() == ip::network_v4(base.to_v4(), bits).network()
             : ip::network_v6(address.to_v6(), bits).network() ==
                   ip::network_v6(base.to_v6(), bits).network();
}

std::string_view strip_trailing_dot(std::string_view name) {
  return name.substr(0, name.size() - (name.ends_with('.') ? 1 : 0));
}

bool is_in_domain(std::string_view host, std::string_view domain) {
  domain.remove_prefix(domain.starts_with("*.") ? 2 : domain.starts_with('.') ? 1 : 0);
  return fmt::format(".{}", strip_trailing_dot(host))
      .ends_with(fmt::format(".{}", strip_trailing_dot(domain)));
}

bool matches_no_proxy_entry(std::string_view entry, const Origin& origin) {
  // A bare IPv6 address has colons but no port.
  const bool has_port = contains(entry, "]:") || std::ranges::count(entry, ':') == 1;
  if (has_port) {
    const std::size_t colon = entry.rfind(':');
    if (parse_integer(entry.substr(colon + 1)) != origin.port) {
      return false;
    }
    entry = entry.substr(0, colon);
  }
  if (entry.starts_with('[') && entry.ends_with(']')) {
    entry = entry.substr(1, entry.size() - 2);
  }
  boost::system::error_code error;
  const ip::address address = ip::make_address(origin.host, error);
  return entry == "*" || (error ? is_in_domain(origin.host, entry) : is_in_network(address, entry));
}

}  // namespace

void apply_proxy(const Environment& environment, Settings& settings) {
  const EnvironmentVariable proxy = read_variable(environment, "HTTPS_PROXY");
  if (proxy.value.empty()) {
    return;
  }
  std::string no_proxy = to_lower(read_variable(environment, "NO_PROXY").value);
  std::ranges::replace_if(no_proxy, is_space, ',');
  const std::vector<std::string_view> entries = split(no_proxy, ',');
  for (ProviderSpec& provider : settings.providers) {
    Origin& origin = provider.endpoint.origin;
    if (origin.tls &&
        std::ranges::none_of(entries, [&](auto entry) { return matches_no_proxy_entry(entry, origin); })) {
      origin.proxy = parse_proxy(proxy);
    }
  }
}

}  // namespace tsugi::config
