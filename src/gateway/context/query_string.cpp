#include "gateway/context/query_string.hpp"

#include <boost/algorithm/string/replace.hpp>
#include <boost/url/parse.hpp>

namespace tsugi::gateway {

std::optional<Query> parse_query(std::string_view text) {
  // Boost 1.81's `parse_query` reads past the end of a view. Clients send brackets unencoded.
  const std::string target =
      boost::replace_all_copy(boost::replace_all_copy("/?" + std::string(text), "[", "%5B"), "]", "%5D");
  const auto url = boost::urls::parse_origin_form(target);
  if (!url) {
    return std::nullopt;
  }
  boost::urls::encoding_opts form;
  form.space_as_plus = true;
  Query query;
  for (const auto& parameter : url->encoded_params()) {
    query.emplace(parameter.key.decode(form), parameter.value.decode(form));
  }
  return query;
}

std::string get_parameter(const Query& query, const std::string& key, const std::string& default_value) {
  const auto it = query.find(key);
  return it == query.end() ? default_value : it->second;
}

}  // namespace tsugi::gateway
