#include "core/cli/interruption.hpp"

#include <atomic>

#include "preprocess/audio/input_bytes.hpp"

namespace plimsoll {
namespace {

constexpr std::array kSignals{SIGINT, SIGTERM};

std::atomic<int> received = 0;
std::atomic<ThreadWaiter*> to_wake = nullptr;

void end_by(int signal) {
  std::signal(signal, SIG_DFL);
  std::raise(signal);
}

void on_signal(int signal) {
  if (received.exchange(signal) != 0) return end_by(signal);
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
