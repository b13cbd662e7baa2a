#include <deque>
#include <string>
#include <vector>

#include <gtest/gtest.h>

#include "admission/fair_queue.hpp"
#include "admission/rate_headers.hpp"
#include "admission/rate_limit_state.hpp"

namespace tsugi::admission {
namespace {

using namespace std::chrono_literals;
using enum LimitExceeded::LimitKind;

constexpr MonotonicTime start{1h};

TEST(RateLimitState, RefillsLinearlyUpToPerMinuteCapacity) {
  const RateLimitConfig limits{.requests_per_minute = 3};
  RateLimitState state;
  for (const MonotonicTime now : {start, start + 1h}) {
    for (int call = 0; call < 3; ++call) {
      EXPECT_FALSE(state.check_limits(limits, {}, now));
      state.apply(limits, {.requests = 1}, now);
    }
    EXPECT_EQ(state.check_limits(limits, {}, now + 5s), (LimitExceeded{requests, 15s}));
    EXPECT_FALSE(state.check_limits(limits, {}, now + 20s));
  }
  EXPECT_FALSE(state.check_limits({.requests_per_minute = 4}, {}, start + 1h));
}

TEST(RateLimitState, OversizedRequestWaitsForFullBucketAndExceedsCapacity) {
  const RateLimitConfig limits{.tokens_per_minute = Tokens{600}};
  RateLimitState state;
  state.apply(limits, {.tokens = Tokens{100}}, start);
  EXPECT_EQ(state.check_limits(limits, Tokens{900}, start), (LimitExceeded{tokens, 10s}));
  EXPECT_FALSE(state.check_limits(limits, Tokens{900}, start + 10s));
  state.apply(limits, {.tokens = Tokens{900}}, start + 10s);
  EXPECT_EQ(state.check_limits(limits, Tokens{10}, start + 10s), (LimitExceeded{tokens, 31s}));
  state.apply(limits, {.tokens = Tokens{-310}}, start + 10s);
  EXPECT_FALSE(state.check_limits(limits, Tokens{10}, start + 10s));
}

TEST(RateLimitState, ConcurrencySlotIsHeldUntilReleased) {
  const RateLimitConfig limits{.max_concurrent = 1};
  RateLimitState state;
  state.apply(limits, {.concurrency = 1}, start);
  EXPECT_EQ(state.check_limits(limits, {}, start + 1h), (LimitExceeded{concurrency, 0s}));
  state.apply(limits, {.concurrency = -1}, start + 1h);
  EXPECT_FALSE(state.check_limits(limits, {}, start + 1h));
}

/// Enqueues one entry per character of `callers`. Returns their indexes in service order.
std::string get_service_order(std::string_view callers, std::size_t capacity,
                              std::optional<std::size_t> cancelled_index = {}) {
  FairQueue queue;
  std::deque<FairQueue::QueueEntry> entries;
  std::size_t woken_index = 0;
  for (const char caller : callers) {
    entries.emplace_back(caller, [&woken_index, index = entries.size()] { woken_index = index; });
    queue.enqueue(entries.back(), capacity);
  }
  woken_index = 0;
  if (cancelled_index) {
    queue.remove(entries[*cancelled_index], false);
  }
  std::string order;
  while (queue.front() == &entries[woken_index]) {
    order += std::to_string(woken_index);
    queue.remove(entries[woken_index], true);
  }
  return order;
}

TEST(FairQueue, ServesCallersRoundRobinInFifoOrder) {
  EXPECT_EQ(get_service_order("aaabbc", 9), "035142");
  EXPECT_EQ(get_service_order("aaabbc", 9, 0), "13524");
  EXPECT_EQ(get_service_order("aaabbc", 9, 3), "04512");
}

TEST(FairQueue, OneCallerCannotStarveOthers) {
  EXPECT_EQ(get_service_order("aaaaa", 4), "0123");
  EXPECT_EQ(get_service_order("aaaabbb", 4), "0415");
  EXPECT_EQ(get_service_order("abc", 2), "01");
  EXPECT_EQ(get_service_order("a", 0), "");
}

WallTime get_fixed_time() {
  return std::chrono::sys_days{std::chrono::year{2030} / 1 / 1};
}

TEST(RateHeaders, ReturnDelayOnlyWhenLimitIsExhausted) {
  const auto make_openai_headers = [](std::string_view remaining, std::string_view reset) {
    return std::vector<Header>{{"x-ratelimit-remaining-tokens", remaining},
                               {"x-ratelimit-reset-tokens", reset},
                               {"x-ratelimit-remaining-requests", "7"},
                               {"x-ratelimit-reset-requests", "1h"}};
  };
  const auto make_anthropic_headers = [](std::string_view reset) {
    return std::vector<Header>{{"anthropic-ratelimit-input-tokens-remaining", "0"},
                               {"anthropic-ratelimit-input-tokens-reset", reset}};
  };
  const std::vector<std::pair<std::vector<Header>, std::optional<Duration>>> cases{
      {make_openai_headers("0", "6m0s"), 6min},
      {make_openai_headers("0", "20ms"), 20ms},
      {make_openai_headers("0", "45"), 45s},
      {make_openai_headers("1", "1s"), {}},
      {make_openai_headers("-1", "1s"), {}},
      {make_openai_headers("0", "0"), {}},
      {make_openai_headers("0", "0s"), {}},
      {make_openai_headers("0", "-1"), {}},
      {make_openai_headers("0", "soon"), {}},
      {make_anthropic_headers("2030-01-01T00:00:30Z"), 30s},
      {make_anthropic_headers("2030-01-01T02:00:01.5+02:00"), 1500ms},
      {make_anthropic_headers("2029-12-31T23:59:59Z"), {}},
      {make_anthropic_headers("9999-01-01T00:00:00Z"), {}},
      {make_anthropic_headers("2030-01-01T00:00:30"), {}},
      {make_anthropic_headers(""), {}},
  };
  for (const auto& [headers, expected_delay] : cases) {
    EXPECT_EQ(get_rate_limit_reset(headers, get_fixed_time), expected_delay)
        << headers[0].value << ' ' << headers[1].value;
  }
}

}  // namespace
}  // namespace tsugi::admission
