#include "core/cli/interruption.hpp"

#include <atomic>
#include <cstdint>
#include <ctime>

#include "preprocess/audio/input_bytes.hpp"

namespace plimsoll {
namespace {

constexpr std::array kSignals{SIGINT, SIGTERM};

// timeout(1) signals its child and then its group, and other wrappers pass on what a terminal has sent to both.
constexpr int64_t kEchoMs = 500;

std::atomic<int> received = 0;
std::atomic<int64_t> received_ms = 0;
std::atomic<ThreadWaiter*> to_wake = nullptr;

void end_by(int signal) {
  std::signal(signal, SIG_DFL);
  std::raise(signal);
}

void on_signal(int signal) {
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC, &now);
  const int64_t now_ms = now.tv_sec * 1000 + now.tv_nsec / 1'000'000;
  if (int64_t first_ms = 0; !received_ms.compare_exchange_strong(first_ms, now_ms)) {
    if (now_ms - first_ms > kEchoMs) end_by(signal);
    return;
  }
  received = signal;
  audio::end_pipes();
  if (ThreadWaiter* waiter = to_wake) waiter->wake();
}

}  // namespace

Interruption::Interruption(ThreadWaiter& waiter) {
  to_wake = &waiter;
  struct sigaction action {};
  action.sa_handler = on_signal;
  action.sa_flags = SA_RESTART;
  for (size_t i = 0; i < kSignals.size(); ++i) {
    sigaction(kSignals[i], nullptr, &earlier_[i]);
    // A shell keeps Ctrl-C from the jobs in its background in this way.
    if (earlier_[i].sa_handler != SIG_IGN) sigaction(kSignals[i], &action, nullptr);
  }
}

Interruption::~Interruption() {
  for (size_t i = 0; i < kSignals.size(); ++i) sigaction(kSignals[i], &earlier_[i], nullptr);
  to_wake = nullptr;
}

bool Interruption::has_come() { return received != 0; }

void Interruption::pass_on() {
  if (has_come()) end_by(received);
}

}  // namespace plimsoll
