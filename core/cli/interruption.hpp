#pragma once

#include <array>
#include <csignal>

#include "core/support/thread_waiter.hpp"

namespace plimsoll {

// While it lives, the first SIGINT or SIGTERM only ends the pipes that are read and wakes the waiter, so that a job can
// keep what it has. One that comes later ends the process. There is one at a time.
class Interruption {
 public:
  explicit Interruption(ThreadWaiter& waiter);
  Interruption(const Interruption&) = delete;
  Interruption& operator=(const Interruption&) = delete;
  ~Interruption();

  static bool has_come();
  // If one has come, ends the process by it, so that a shell's loop stops too.
  static void pass_on();

 private:
  std::array<struct sigaction, 2> earlier_{};
};

}  // namespace plimsoll
