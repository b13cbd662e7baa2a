#include "gateway/admission/spend_accounts.hpp"

namespace tsugi::gateway {
namespace {

std::optional<Money> get_session_limit(const config::Settings& settings, const Caller& caller) {
  if (caller.session.empty()) {
    return std::nullopt;
  }
  return caller.key != nullptr && caller.key->session_limit ? caller.key->session_limit
                                                            : settings.spend.session_limit;
}

}  // namespace

admission::Accounts get_accounts(const config::Settings& settings, const Caller& caller) {
  admission::Accounts accounts{{.limit = settings.spend.limit}};
  if (caller.key != nullptr) {
    accounts.push_back({.name = "key:" + caller.key->name, .limit = caller.key->limit});
  }
  if (const auto limit = get_session_limit(settings, caller)) {
    accounts.push_back(
        {.name = "session:" + caller.make_scoped_key("session", caller.session), .limit = limit});
  }
  return accounts;
}

std::optional<Money> get_lowest_limit(const config::Settings& settings, const Caller& caller) {
  std::optional<Money> lowest = settings.spend.limit;
  for (const auto& limit :
       {caller.key != nullptr ? caller.key->limit : std::nullopt, get_session_limit(settings, caller)}) {
    lowest = !lowest || (limit && limit < lowest) ? limit : lowest;
  }
  return lowest;
}

}  // namespace tsugi::gateway
