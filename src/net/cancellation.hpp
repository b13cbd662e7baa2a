#pragma once

#include <functional>
#include <utility>

#include <boost/intrusive/list.hpp>

namespace tsugi::net {

/// Intrusive list hook that unlinks on destruction.
using ListLink = boost::intrusive::list_base_hook<boost::intrusive::link_mode<boost::intrusive::auto_unlink>>;

/// Cancellation signal for tasks on the same thread.
class Cancellation {
 public:
  /// Runs `action` once on cancellation (immediately if already requested), unless destroyed first.
  class Hook : public ListLink {
   public:
    Hook(Cancellation& cancellation, std::function<void()> action) : action_(std::move(action)) {
      if (cancellation.requested_) {
        action_();
      } else {
        cancellation.hooks_.push_back(*this);
      }
    }
    Hook(const Hook&) = delete;
    Hook& operator=(const Hook&) = delete;

   private:
    friend class Cancellation;

    std::function<void()> action_;
  };

  bool is_requested() const { return requested_; }

  void request() {
    requested_ = true;
    while (!hooks_.empty()) {
      const auto action = std::move(hooks_.front().action_);
      hooks_.pop_front();
      action();
    }
  }

 private:
  boost::intrusive::list<Hook, boost::intrusive::constant_time_size<false>> hooks_;
  bool requested_ = false;
};

}  // namespace tsugi::net
