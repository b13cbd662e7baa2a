#include "recovery/stream/overlap_matcher.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

#include "core/text.hpp"

namespace tsugi::recovery {
namespace {

constexpr std::size_t min_suffix_size = 48;
/// A prefilled continuation that repeats this many bytes of the sent text and then differs is a restart.
constexpr std::size_t min_restart_size = 12;

/// `memmem` stays linear on repetitive text, where `string_view::find` does not.
std::size_t find_substring(std::string_view text, std::string_view needle, std::size_t offset = 0) {
  const void* match = memmem(text.begin() + offset, text.size() - offset, needle.begin(), needle.size());
  return match == nullptr ? std::string_view::npos : static_cast<const char*>(match) - text.begin();
}

std::size_t get_common_prefix_size(std::string_view a, std::string_view b) {
  return static_cast<std::size_t>(std::ranges::mismatch(a, b).in1 - a.begin());
}

}  // namespace

std::string_view find_unique_suffix(std::string_view sent) {
  const std::string_view text = trim(sent);
  for (std::size_t size = min_suffix_size; size < text.size(); size *= 2) {
    std::string_view suffix = get_utf8_suffix(text, size);
    // Text with no spaces, such as Japanese, is quoted from any character.
    if (const std::size_t space_index = suffix.find_first_of(" \n"); space_index < suffix.size() / 2) {
      suffix.remove_prefix(space_index);
    }
    suffix = trim_start(suffix);
    if (find_substring(text, suffix) == text.size() - suffix.size()) {
      return suffix;
    }
  }
  return text;
}

bool is_echo_ambiguous(std::string_view sent) {
  // The continuation of a periodic text equals the text itself.
  const std::string_view text = trim_end(sent);
  const std::string doubled = std::string(text).append(text);
  return find_substring(doubled, text, 1) < text.size();
}

OverlapMatcher::OverlapMatcher(std::string sent, ResumeMethod method)
    : sent_text_(std::move(sent)), method_(method), suffix_size_(find_unique_suffix(sent_text_).size()) {
  whitespace_ = sent_text_.substr(trim_end(sent_text_).size());
  sent_text_.resize(sent_text_.size() - whitespace_.size());
}

std::string OverlapMatcher::feed(std::string_view text) {
  unreleased_ += text;
  if (state_ == State::pending) {
    method_ == ResumeMethod::prompt ? match_prompted() : match_prefilled(false);
  }
  return release_text();
}

std::string OverlapMatcher::finish() {
  if (state_ == State::pending && method_ == ResumeMethod::prefill) {
    match_prefilled(true);
  } else if (state_ == State::pending) {
    state_ = State::rejected;
  }
  return release_text();
}

void OverlapMatcher::match_prompted() {
  if (match_size_ == 0) {
    unreleased_ = std::string(trim_start(unreleased_));
  }
  // The continuation must be a tail of the sent text that includes the quoted suffix, then new text.
  const std::string_view body = sent_text_;
  const std::string_view text = unreleased_;
  const std::size_t last_start = body.size() - suffix_size_;
  while (true) {
    match_size_ += get_common_prefix_size(body.substr(match_start_ + match_size_), text.substr(match_size_));
    if (match_start_ + match_size_ == body.size()) {
      accept_overlap(match_size_);
      return;
    }
    if (match_size_ == text.size()) {
      return;
    }
    // The quoted suffix occurs only at the end, so the match so far is shorter than any valid tail.
    match_start_ = find_substring(body, text.substr(0, match_size_ + 1), match_start_);
    if (match_start_ > last_start) {
      state_ = State::rejected;
      return;
    }
  }
}

void OverlapMatcher::match_prefilled(bool ended) {
  const std::string_view body = sent_text_;
  match_size_ +=
      get_common_prefix_size(body.substr(match_size_), std::string_view{unreleased_}.substr(match_size_));
  if (match_size_ == body.size()) {
    accept_overlap(match_size_);
  } else if (match_size_ < unreleased_.size() || ended) {
    if (match_size_ >= min_restart_size) {
      state_ = State::rejected;
    } else {
      accept_overlap(0);
    }
  }
}

void OverlapMatcher::accept_overlap(std::size_t overlap) {
  state_ = State::matched;
  overlap_ = overlap;
  unreleased_.erase(0, overlap);
}

std::string OverlapMatcher::release_text() {
  if (state_ != State::matched || unreleased_.empty()) {
    return {};
  }
  // "Hel " and then "Hel" + "lo" would read "Hel lo".
  if (!whitespace_.empty() && !std::exchange(whitespace_checked_, true) && method_ == ResumeMethod::prompt &&
      !is_space(unreleased_.front())) {
    state_ = State::rejected;
    return {};
  }
  const std::size_t repeated_size = get_common_prefix_size(whitespace_, unreleased_);
  unreleased_.erase(0, repeated_size);
  whitespace_.erase(0, unreleased_.empty() ? repeated_size : whitespace_.size());
  return std::exchange(unreleased_, {});
}

}  // namespace tsugi::recovery
