#include "gateway/responses/stored_routes.hpp"

#include <algorithm>

#include <fmt/format.h>

#include "core/text.hpp"
#include "gateway/context/query_string.hpp"
#include "gateway/downstream/local_responses.hpp"
#include "gateway/responses/buffering_exchange.hpp"
#include "gateway/responses/items.hpp"
#include "gateway/responses/response_ownership.hpp"
#include "gateway/responses/response_repository.hpp"
#include "gateway/upstream/forward.hpp"
#include "json/patch.hpp"
#include "json/writer.hpp"

namespace tsugi::gateway::responses {
namespace {

constexpr std::int64_t default_page_size = 20;
constexpr std::int64_t max_page_size = 100;

/// Returns true if `path` has no character that a provider could decode into another response's path.
bool is_safe_path(std::string_view path) {
  constexpr std::string_view allowed = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-=/";
  return path.find_first_not_of(allowed) == std::string_view::npos;
}

struct ListedItem {
  std::string id;
  json::Value item;
};

/// Serializes a page of `items`; absent if `limit` or `after` in `query` is invalid.
std::optional<std::string> write_page(std::vector<ListedItem> items, const Query& query) {
  if (get_parameter(query, "order") != "asc") {
    std::ranges::reverse(items);
  }
  const std::string after = get_parameter(query, "after");
  const std::string size = get_parameter(query, "limit");
  const std::int64_t limit = size.empty() ? default_page_size : parse_integer(size).value_or(0);
  const auto cursor = std::ranges::find(items, after, &ListedItem::id);
  if (limit < 1 || limit > max_page_size || (!after.empty() && cursor == items.end())) {
    return std::nullopt;
  }
  const std::span<const ListedItem> rest{after.empty() ? items.begin() : cursor + 1, items.end()};
  const auto page = rest.first(std::min(rest.size(), static_cast<std::size_t>(limit)));
  std::string body;
  json::Writer writer(body);
  writer.begin_object().add_member("object", "list").begin_array("data");
  for (const auto& [id, item] : page) {
    json::Patch patch(item.get_raw());
    patch.set(item, "id", json::quote(id));
    writer.add_value(json::Raw{patch.str()});
  }
  writer.end_array().add_member("has_more", page.size() < rest.size());
  if (!page.empty()) {
    writer.add_member("first_id", page.front().id).add_member("last_id", page.back().id);
  }
  writer.end_object();
  return body;
}

class StoredResponseHandler {
 public:
  StoredResponseHandler(const GatewayContext& gateway, const Caller& caller, std::string_view path,
                        net::Exchange& exchange)
      : settings_(*gateway.settings),
        caller_(caller),
        repository_(*gateway.stores.records, caller),
        path_(path),
        id_(path.substr(stored_prefix.size(), path.find('/', stored_prefix.size()) - stored_prefix.size())),
        exchange_(exchange) {}

  net::Task<> serve() {
    const ProviderSpec* owner = find_default_owner(settings_);
    std::vector<KeyedResponseRecord> records{{.type = StoredObjectType::response, .id = id_}};
    // A POST to `compact/` would be a model call without authorization or metering.
    const bool is_unsupported_post =
        exchange_.get_request().method == "POST" && !path_.ends_with(id_ + "/cancel");
    if (id_.empty() || !is_safe_path(path_) || is_unsupported_post) {
      send_failure(make_not_found_error(StoredObjectType::response, id_));
      co_return;
    }
    if (!co_await repository_.read(records)) {
      send_failure(make_response_store_error());
    } else if (const std::optional<ResponseRecord>& record = records.front().record; record && record->copy) {
      co_await serve_copy(*record);
    } else if (!co_await forward_to_provider(record ? find_owner(*record) : owner, record ? record->key : 0,
                                             exchange_)) {
      send_failure(make_not_found_error(StoredObjectType::response, id_));
    }
  }

 private:
  void send_failure(const dialect::ApiError& error) {
    send_error(exchange_, dialect::get_codec(Dialect::responses), error);
  }
  void send_failure(std::string message) {
    send_failure({.status = 400, .code = "invalid_request", .message = std::move(message)});
  }

  const ProviderSpec* find_owner(const ResponseRecord& record) const {
    const ProviderSpec* provider = settings_.find_provider(record.provider);
    return provider == nullptr ? nullptr : &settings_.get_provider_variant(*provider, Dialect::responses);
  }

  /// Returns false if there is no provider or key for the request.
  net::Task<bool> forward_to_provider(const ProviderSpec* provider, std::size_t key,
                                      net::Exchange& exchange) {
    if (provider == nullptr || (provider->uses_caller_key() && !caller_.has_provider_key) ||
        (key > 0 && key >= provider->keys.size())) {
      co_return false;
    }
    const ModelSpec placeholder_model = settings_.make_default_model("any", provider);
    co_await forward_request({.model = &placeholder_model, .key_index = key}, caller_,
                             dialect::get_codec(Dialect::responses), std::string(path_), exchange);
    co_return true;
  }

  net::Task<> serve_copy(const ResponseRecord& record) {
    const net::Request& request = exchange_.get_request();
    const std::string_view subpath = path_.substr(stored_prefix.size() + id_.size());
    const bool is_read = request.method == "GET" || request.method == "HEAD";
    const std::optional<Query> query = parse_query(request.query);
    if (!query) {
      send_failure("The query string is not percent-encoded.");
    } else if (subpath == "/cancel" || get_parameter(*query, "stream") == "true") {
      send_failure("Only a response that was created with `background` can be cancelled or streamed again.");
    } else if (is_read && subpath.empty()) {
      json::Patch patch(record.copy.get_raw());
      if (record.previous) {
        patch.set(record.copy, "previous_response_id", std::string(record.previous.get_raw()));
      }
      respond_json(exchange_, patch.str());
    } else if (is_read && subpath == "/input_items") {
      list_input(record.input, *query);
    } else if (request.method == "DELETE" && subpath.empty()) {
      co_await erase(record);
    } else {
      send_failure(make_route_error(request, subpath.empty()));
    }
  }

  void list_input(json::Value input, const Query& query) {
    const std::string text = input.is_string() ? convert_text_to_items(input) : std::string(input.get_raw());
    const json::Document document(text, {.depth = 2});
    std::vector<ListedItem> items;
    for (const json::Value item : document.get_root()) {
      items.push_back({item["id"] ? item["id"].get_string() : fmt::format("item_{}", items.size()), item});
    }
    if (const auto page = write_page(std::move(items), query)) {
      respond_json(exchange_, *page);
    } else {
      send_failure(
          fmt::format("`limit` must be from 1 to {}, and `after` the id of an input item.", max_page_size));
    }
  }

  net::Task<> erase(const ResponseRecord& record) {
    std::vector<KeyedResponseRecord> deletions{{.type = StoredObjectType::response, .id = id_}};
    for (const json::Value item : record.copy["output"]) {
      deletions.push_back({.type = StoredObjectType::item, .id = item["id"].get_string()});
    }
    // Also deletes the provider's original. Not all providers support that, so the response is discarded.
    BufferingExchange discarded(exchange_);
    discarded.enable_buffering();
    co_await forward_to_provider(find_owner(record), record.key, discarded);
    if (!co_await repository_.write(deletions)) {
      send_failure(make_response_store_error());
      co_return;
    }
    std::string body;
    json::Writer writer(body);
    writer.begin_object()
        .add_member("id", id_)
        .add_member("object", "response")
        .add_member("deleted", true)
        .end_object();
    respond_json(exchange_, body);
  }

  const config::Settings& settings_;
  const Caller& caller_;
  ResponseRepository repository_;
  std::string_view path_;
  std::string id_;
  net::Exchange& exchange_;
};

}  // namespace

net::Task<> serve_stored_response(std::shared_ptr<const GatewayContext> gateway, std::string_view path,
                                  net::Exchange& exchange) {
  Caller caller;
  if (const auto error = parse_caller(*gateway->settings, exchange.get_request(), caller)) {
    send_error(exchange, dialect::get_codec(Dialect::responses), *error);
    co_return;
  }
  StoredResponseHandler handler(*gateway, caller, path, exchange);
  co_await handler.serve();
}

}  // namespace tsugi::gateway::responses
