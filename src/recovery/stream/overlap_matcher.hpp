#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

namespace tsugi::recovery {

/// How a model is made to continue the text sent to the client.
enum class ResumeMethod : std::uint8_t {
  /// The text is sent as the start of the model's own turn.
  prefill,
  /// The model is prompted to repeat the text's suffix and then continue.
  prompt,
};

/// Returns a suffix of `sent` that occurs in it only once, so that a continuation has one alignment even in
/// repetitive text.
std::string_view find_unique_suffix(std::string_view sent);

/// Whether a valid continuation of `sent` is indistinguishable from a server's echo of it.
bool is_echo_ambiguous(std::string_view sent);

/// Returns `prefill` if the model supports it and an echo would be detectable.
inline ResumeMethod select_method_for_text(std::string_view sent, bool supports_prefill) {
  return supports_prefill && !is_echo_ambiguous(sent) ? ResumeMethod::prefill : ResumeMethod::prompt;
}

/// Verifies that a continuation matches the end of the sent text, and finds where its new text starts.
class OverlapMatcher {
 public:
  enum class State : std::uint8_t { pending, matched, rejected };

  /// `sent` is decoded text. For `prompt`, it must not be all whitespace.
  OverlapMatcher(std::string sent, ResumeMethod method);

  /// Consumes the next chunk of the continuation, and returns the text that can be sent.
  std::string feed(std::string_view text);
  /// Ends the continuation, and returns the remaining text that can be sent.
  std::string finish();

  State get_state() const { return state_; }
  /// Bytes of the continuation that repeated the sent text.
  std::size_t get_overlap() const { return overlap_; }

 private:
  void match_prompted();
  void match_prefilled(bool ended);
  void accept_overlap(std::size_t overlap);
  /// Drops whitespace that was already sent.
  std::string release_text();

  /// The sent text without its trailing whitespace, and that whitespace.
  std::string sent_text_;
  std::string whitespace_;
  ResumeMethod method_;
  std::size_t suffix_size_;
  State state_ = State::pending;
  /// The part of the continuation that has not been returned yet.
  std::string unreleased_;
  /// While pending, its first `match_size_` bytes occur in `sent_text_` at `match_start_`.
  std::size_t match_start_ = 0;
  std::size_t match_size_ = 0;
  std::size_t overlap_ = 0;
  bool whitespace_checked_ = false;
};

}  // namespace tsugi::recovery
