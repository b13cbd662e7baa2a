#include "gateway/responses/references.hpp"

#include <algorithm>
#include <ranges>
#include <unordered_map>
#include <unordered_set>

#include <fmt/format.h>

#include "core/text.hpp"
#include "gateway/responses/items.hpp"
#include "gateway/responses/response_ownership.hpp"
#include "gateway/responses/response_repository.hpp"
#include "json/writer.hpp"

namespace tsugi::gateway::responses {
namespace {

using dialect::ApiError;
using OptionalError = std::optional<ApiError>;

constexpr std::size_t max_history_megabytes = net::max_request_size >> 20;

ApiError make_history_size_error() {
  return {.status = 413,
          .code = "history_too_large",
          .message =
              fmt::format("The history that this request refers to is over {} MB.", max_history_megabytes)};
}

ApiError make_invalid_body_error(std::string_view message) {
  return {.status = 400, .code = "invalid_body", .message = std::string(message)};
}

using dialect::responses::references_stored_state;

/// Whether a provider could resolve the id of `item` to something that it has stored.
bool may_be_looked_up(json::Value item) {
  constexpr auto stored_prefixes =
      make_names("msg_", "rs_", "fc_", "resp_", "cmp_", "ws_", "fs_", "ci_", "ig_", "mcp");
  const std::string id = item["id"].get_string();
  return dialect::responses::is_stored_item_type(item) || item["content"] ||
         std::ranges::any_of(stored_prefixes,
                             [&](std::string_view prefix) { return id.starts_with(prefix); });
}

/// The provider at which an id with no record is looked up.
const ProviderSpec& find_first_owner(const ModelSpec& model) {
  const auto deployments = model.get_deployments();
  const auto it = std::ranges::find_if(deployments, [](const ModelSpec& deployment) {
    return deployment.provider->dialect == Dialect::responses;
  });
  return it == deployments.end() ? *model.provider : *it->provider;
}

class ReferenceResolver {
 public:
  ReferenceResolver(const GatewayContext& gateway, const Caller& caller, const ModelSpec& model,
                    json::Value request)
      : repository_(*gateway.stores.records, caller),
        model_(model),
        owner_(&find_first_owner(model)),
        is_owner_fixed_(model.deployments.empty()),
        request_(request),
        is_shared_(std::ranges::any_of(model.get_deployments(),
                                       [&](const ModelSpec& deployment) {
                                         return deployment.provider->dialect == Dialect::responses &&
                                                is_shared_account(*gateway.settings, *deployment.provider);
                                       })),
        may_reach_shared_(has_shared_account(*gateway.settings)),
        previous_(request["previous_response_id"]) {}

  net::Task<ResolvedRequest> run() {
    OptionalError error = co_await load_previous_responses();
    if (!error) {
      error = co_await look_up_items();
    }
    if (!error) {
      error = write_input();
    }
    if (!error && is_shared_ && request_["conversation"]) {
      error = co_await claim_conversation(request_["conversation"]);
    }
    co_return ResolvedRequest{.error = error,
                              .body = !error && changed_ ? make_body() : std::string{},
                              .follows_copy = turns_.size() > 1,
                              .owner = owner_};
  }

 private:
  /// Like `check_provider_lookup`, for a reference that the request cannot do without.
  OptionalError require_provider_lookup(const KeyedResponseRecord& keyed) {
    for (const ModelSpec& deployment : model_.deployments) {
      if (!is_owner_fixed_ && keyed.record && keyed.record->provider == deployment.provider->name &&
          deployment.provider->dialect == Dialect::responses) {
        owner_ = deployment.provider;
      }
    }
    is_owner_fixed_ = true;
    return check_provider_lookup(keyed);
  }

  /// Returns an error if an id without a copy may not be forwarded for the provider to look up.
  OptionalError check_provider_lookup(const KeyedResponseRecord& keyed) const {
    if (!keyed.record) {
      return is_shared_ || owner_->dialect != Dialect::responses
                 ? OptionalError{make_not_found_error(keyed.type, keyed.id)}
                 : std::nullopt;
    }
    if (keyed.record->provider.empty()) {
      return make_not_found_error(keyed.type, keyed.id);
    }
    if (keyed.record->provider == owner_->name) {
      return std::nullopt;
    }
    return ApiError{
        .status = 400,
        .code = "held_by_another_provider",
        .message = fmt::format("The {} `{}` is stored at another provider than this model's. Request "
                               "the model that wrote it, or send the history itself.",
                               name(keyed.type), get_utf8_prefix(keyed.id, 200))};
  }

  /// Follows the chain of copies. Leaves in `previous_` the response id, if any, that the provider resolves.
  net::Task<OptionalError> load_previous_responses() {
    turns_.push_back({.input = request_["input"]});
    std::unordered_set<std::string> seen;
    std::size_t bytes = 0;
    while (previous_) {
      std::vector<KeyedResponseRecord> records{
          {.type = StoredObjectType::response, .id = previous_.get_string()}};
      if (!co_await repository_.read(records)) {
        co_return make_response_store_error();
      }
      const std::optional<ResponseRecord>& record = records.front().record;
      const bool copied = record && record->copy;
      if ((!copied && turns_.back().follows_copy) || !seen.insert(records.front().id).second) {
        co_return make_not_found_error(StoredObjectType::response, records.front().id);
      }
      if (!copied) {
        co_return require_provider_lookup(records.front());
      }
      bytes += record->input.get_raw().size() + record->copy.get_raw().size();
      if (bytes > max_history_megabytes << 20) {
        co_return make_history_size_error();
      }
      turns_.push_back(*record);
      previous_ = record->previous;
      changed_ = true;
    }
    co_return std::nullopt;
  }

  net::Task<OptionalError> look_up_items() {
    bool needs_records = false;
    for (const ResponseRecord& turn : turns_) {
      for (const json::Value item : turn.input) {
        if (has_duplicate_id(item)) {
          co_return make_invalid_body_error("An item of `input` has more than one id.");
        }
        needs_records |= references_stored_state(item);
        for (const json::Value id : {item["id"], item["approval_request_id"]}) {
          if (id && item_indexes_.emplace(id.get_string(), items_.size()).second) {
            items_.push_back({.type = StoredObjectType::item, .id = id.get_string()});
          }
        }
      }
    }
    if (needs_records && !co_await repository_.read(items_)) {
      co_return make_response_store_error();
    }
    co_return std::nullopt;
  }

  const KeyedResponseRecord& get_item(json::Value id) const {
    return items_[item_indexes_.at(id.get_string())];
  }

  OptionalError write_input() {
    writer_.begin_array();
    for (const ResponseRecord& turn : std::views::reverse(turns_)) {
      const std::string text_items = turn.input.is_string() ? convert_text_to_items(turn.input) : "[]";
      const json::Document text(text_items);
      for (const json::Value item : turn.input.is_array() ? turn.input : text.get_root()) {
        if (OptionalError error = write_item(item)) {
          return error;
        }
        if (input_.size() > max_history_megabytes << 20) {
          return make_history_size_error();
        }
      }
      for (const json::Value item : turn.copy["output"]) {
        write_replacement(make_portable_item(item, turn.provider.empty()));
      }
    }
    writer_.end_array();
    return std::nullopt;
  }

  OptionalError write_item(json::Value item) {
    if (const json::Value approval_id = item["approval_request_id"]; approval_id && is_shared_) {
      if (OptionalError error = require_provider_lookup(get_item(approval_id))) {
        return error;
      }
    }
    if (!item["id"]) {
      writer_.add_value(item);
      return std::nullopt;
    }
    const KeyedResponseRecord& keyed = get_item(item["id"]);
    const bool copied = keyed.record && keyed.record->copy;
    if (copied && needs_lookup(item)) {
      write_replacement(make_portable_item(keyed.record->copy, keyed.record->provider.empty()));
    } else if (needs_lookup(item)) {
      writer_.add_value(item);
      return require_provider_lookup(keyed);
    } else if (copied || (may_reach_shared_ && may_be_looked_up(item) &&
                          (!keyed.record || !is_owner_fixed_ || check_provider_lookup(keyed)))) {
      // The item is complete without its id, which the provider might resolve to another item.
      write_replacement(remove_id(item));
    } else {
      writer_.add_value(item);
    }
    return std::nullopt;
  }

  void write_replacement(std::string_view item) {
    changed_ = true;
    if (!item.empty()) {
      writer_.add_value(json::Raw{item});
    }
  }

  net::Task<OptionalError> claim_conversation(json::Value conversation) {
    const json::Value id = conversation.is_object() ? conversation["id"] : conversation;
    if (!id.is_string() || has_duplicate_id(conversation)) {
      co_return make_invalid_body_error("`conversation` must be an id, or an object with one `id`.");
    }
    const std::optional<bool> owned = co_await repository_.claim_conversation(id.get_string());
    if (!owned) {
      co_return make_response_store_error();
    }
    co_return *owned ? std::nullopt
                     : OptionalError{make_not_found_error(StoredObjectType::conversation, id.get_string())};
  }

  std::string make_body() const {
    std::string text;
    json::Writer writer(text);
    writer.begin_object();
    for (const json::Value member : request_) {
      if (!member.has_key("input") && !member.has_key("previous_response_id")) {
        writer.add_member(member.get_key().bytes, member);
      }
    }
    writer.add_member_if("previous_response_id", previous_)
        .add_member("input", json::Raw{input_})
        .end_object();
    return text;
  }

  ResponseRepository repository_;
  const ModelSpec& model_;
  /// In a pool, the first reference decides which provider must serve the request.
  const ProviderSpec* owner_;
  bool is_owner_fixed_;
  json::Value request_;
  bool is_shared_;
  /// A fallback or the opening may use a shared account even if the requested provider does not.
  bool may_reach_shared_;
  json::Value previous_;
  /// The request itself, then the copies that precede it, newest first.
  std::vector<ResponseRecord> turns_;
  std::vector<KeyedResponseRecord> items_;
  std::unordered_map<std::string, std::size_t> item_indexes_;
  std::string input_;
  json::Writer writer_{input_};
  bool changed_ = false;
};

}  // namespace

net::Task<ResolvedRequest> resolve_references(const GatewayContext& gateway, const Caller& caller,
                                              const ModelSpec& model, const dialect::Request& request) {
  const json::Value root = request.get_shallow_root();
  const bool shared = has_shared_account(*gateway.settings);
  const auto needs_resolution = [shared](json::Value item) {
    return references_stored_state(item) || (shared && (item["id"] || has_duplicate_id(item)));
  };
  const bool has_references = root["previous_response_id"] || root["conversation"] ||
                              std::ranges::any_of(root["input"], needs_resolution);
  if (!has_references) {
    co_return ResolvedRequest{};
  }
  ReferenceResolver resolver(gateway, caller, model, root);
  co_return co_await resolver.run();
}

}  // namespace tsugi::gateway::responses
