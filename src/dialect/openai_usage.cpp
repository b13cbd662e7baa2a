#include "dialect/openai_usage.hpp"

#include <algorithm>

#include "dialect/pricing_mode.hpp"

namespace tsugi::dialect {

void read_usage(const UsageNames& names, json::Value usage, Reply& reply) {
  const auto read_count = [](json::Value value) { return value.get_tokens().value_or(Tokens{}); };
  read_reported_charges(usage, reply.billing);
  reply.billing.mode = read_pricing_mode(usage, true).merge_defaults(reply.billing.mode);
  const Tokens input = read_count(usage[names.input]);
  if (input == Tokens{}) {
    return;
  }
  const json::Value details = usage[names.input_details];
  // Moonshot, DeepSeek and Mistral each have their own name for cache reads.
  const Tokens cache_read =
      std::max({read_count(details["cached_tokens"]), read_count(usage["cached_tokens"]),
                read_count(usage["prompt_cache_hit_tokens"]), read_count(usage["num_cached_tokens"])});
  const Tokens cache_write =
      std::max({read_count(details["cache_write_tokens"]), read_count(details["cache_creation_input_tokens"]),
                read_count(usage["cache_creation_input_tokens"])});
  Usage& result = reply.usage.emplace();
  result.cache_read = std::min(input, cache_read);
  const Tokens total_cache_write = std::min(input - result.cache_read, cache_write);
  result.cache_write_1h =
      std::min(total_cache_write, read_count(details["cache_write_tokens_details"]["ttl_12h_tokens"]));
  result.cache_write = total_cache_write - result.cache_write_1h;
  result.input = input - result.cache_read - total_cache_write;
  // Gemini and xAI count reasoning in the total and not in the output.
  result.output = std::max(read_count(usage[names.output]), read_count(usage["total_tokens"]) - input);
  result.reasoning = read_count(usage[names.output_details]["reasoning_tokens"]);
  reply.billing.audio_input = read_count(details["audio_tokens"]);
}

void write_usage(const UsageNames& names, const Usage& usage, json::Writer& writer) {
  writer.begin_object("usage")
      .add_member(names.input, usage.get_total_input())
      .add_member(names.output, usage.output)
      .add_member("total_tokens", usage.get_total_input() + usage.output);
  writer.begin_object(names.input_details).add_member("cached_tokens", usage.cache_read);
  if (const Tokens total_cache_write = usage.cache_write + usage.cache_write_1h;
      total_cache_write > Tokens{}) {
    writer.add_member("cache_write_tokens", total_cache_write);
  }
  writer.end_object();
  writer.begin_object(names.output_details).add_member("reasoning_tokens", usage.reasoning).end_object();
  writer.end_object();
}

}  // namespace tsugi::dialect
