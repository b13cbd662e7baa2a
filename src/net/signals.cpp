#include "net/signals.hpp"

#include <csignal>
#include <initializer_list>

namespace tsugi::net {
namespace {

sigset_t make_signal_set() {
  sigset_t signals;
  sigemptyset(&signals);
  for (const int number : {SIGINT, SIGTERM, SIGHUP}) {
    sigaddset(&signals, number);
  }
  return signals;
}

}  // namespace

void block_signals() {
  const sigset_t signals = make_signal_set();
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
}

int wait_for_signal() {
  const sigset_t signals = make_signal_set();
  int number = 0;
  sigwait(&signals, &number);
  return number;
}

std::optional<int> wait_for_signal(Duration timeout) {
  const sigset_t signals = make_signal_set();
  const auto seconds = std::chrono::floor<std::chrono::seconds>(timeout);
  const timespec timeout_spec{.tv_sec = seconds.count(),
                              .tv_nsec = std::chrono::nanoseconds{timeout - seconds}.count()};
  const int number = sigtimedwait(&signals, nullptr, &timeout_spec);
  return number < 0 ? std::nullopt : std::optional{number};
}

}  // namespace tsugi::net
