#include "config/address.hpp"

#include <boost/url/ipv4_address.hpp>
#include <boost/url/ipv6_address.hpp>
#include <boost/url/parse.hpp>
#include <fmt/format.h>

#include "core/text.hpp"

namespace tsugi::config {
namespace {

namespace urls = boost::urls;

template <class View>
std::string to_std_string(View view) {
  return {view.data(), view.size()};
}

/// Boost reads a port that is out of range as 0.
template <class Url>
std::optional<std::uint16_t> parse_port(const Url& url) {
  const auto port = parse_integer(to_std_string(url.port()));
  return port && *port <= UINT16_MAX ? std::optional{static_cast<std::uint16_t>(*port)} : std::nullopt;
}

/// Returns nullopt if the host is empty or percent-encoded, or the port is invalid.
std::optional<Origin> parse_origin(const urls::url_view& url, bool tls, std::uint16_t default_port) {
  const Origin origin{.tls = tls,
                      .host = to_lower(url.host_address()),
                      .port = url.has_port() ? parse_port(url).value_or(0) : default_port};
  const bool is_valid =
      origin.port != 0 && !origin.host.empty() && !contains(to_std_string(url.encoded_host()), "%");
  return is_valid ? std::optional{origin} : std::nullopt;
}

}  // namespace

std::optional<ListenAddress> parse_listen_address(std::string_view text) {
  const auto authority = urls::parse_authority(text);
  if (!authority || authority->has_userinfo() || !parse_port(*authority)) {
    return std::nullopt;
  }
  const std::string host = authority->host_address();
  if (authority->host_type() == urls::host_type::ipv4 || authority->host_type() == urls::host_type::ipv6) {
    return ListenAddress{.host = host, .port = *parse_port(*authority)};
  }
  if (to_lower(host) == "localhost") {
    return ListenAddress{.host = "127.0.0.1", .port = *parse_port(*authority)};
  }
  return std::nullopt;
}

std::optional<Endpoint> parse_base_url(std::string_view text) {
  const auto url = urls::parse_absolute_uri(text);
  if (!url || url->has_userinfo()) {
    return std::nullopt;
  }
  const bool tls = url->scheme_id() == urls::scheme::https;
  const auto origin = parse_origin(*url, tls, tls ? 443 : 80);
  if (!origin || (!tls && url->scheme_id() != urls::scheme::http)) {
    return std::nullopt;
  }
  std::string path = to_std_string(url->encoded_path());
  path.erase(path.find_last_not_of('/') + 1);
  return Endpoint{.origin = *origin, .path = path, .query = to_std_string(url->encoded_query())};
}

std::optional<RedisAddress> parse_redis_url(std::string_view text) {
  constexpr std::uint16_t default_port = 6379;
  const auto url = urls::parse_absolute_uri(text);
  if (!url || url->has_query()) {
    return std::nullopt;
  }
  const std::string scheme = to_lower(to_std_string(url->scheme()));
  const std::string path = to_std_string(url->encoded_path());
  const std::int64_t database = path.size() > 1 ? parse_integer(path.substr(1)).value_or(-1) : 0;
  const auto origin = parse_origin(*url, scheme == "rediss", default_port);
  if (!origin || (!origin->tls && scheme != "redis") || database < 0 || database > INT32_MAX) {
    return std::nullopt;
  }
  return RedisAddress{.origin = *origin,
                      .user = url->user(),
                      .password = url->password(),
                      .database = static_cast<int>(database)};
}

bool is_loopback(std::string_view host) {
  if (host == "localhost" || host.ends_with(".localhost")) {
    return true;
  }
  if (const auto address = urls::parse_ipv4_address(host)) {
    return address->to_bytes()[0] == 127;
  }
  const auto address = urls::parse_ipv6_address(host);
  return address && address->is_loopback();
}

std::string format_display_url(const Endpoint& endpoint) {
  const Origin& origin = endpoint.origin;
  return fmt::format("{}://{}{}", origin.tls ? "https" : "http", format_authority(origin), endpoint.path);
}

std::string format_display_url(const RedisAddress& address) {
  const Origin& origin = address.origin;
  return fmt::format("{}://{}/{}", origin.tls ? "rediss" : "redis",
                     format_host_port(origin.host, origin.port), address.database);
}

}  // namespace tsugi::config
