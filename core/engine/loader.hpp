#pragma once

#include <condition_variable>
#include <cstdint>
#include <deque>
#include <exception>
#include <functional>
#include <mutex>
#include <string>
#include <utility>

#include "core/support/log.hpp"
#include "core/support/small_thread.hpp"
#include "core/support/waiter.hpp"

namespace plimsoll {

// The thread that loads a model while others are served. It reads files at any time, and uses the device only in the
// turns that the step thread gives it. So a slow disk lengthens no step.
class Loader {
 public:
  explicit Loader(Log log) : log_(std::move(log)) {}
  // A load in hand ends at its next use of the device.
  ~Loader();

  // These four are for the step thread. One load runs at a time.
  void start(std::function<void()> load);
  // True if the load has ended, and then it throws what the load threw.
  bool give_turn(double seconds);
  // The length of the turns that have gone by since the load last used the device.
  double stalled_seconds() const { return stalled_seconds_; }
  // The loader's thread writes it, as a log that nobody reads would stop the steps.
  void say(std::string line);

  // For the load, which has the device while it holds the result. Throws Abandoned once this is being destroyed.
  std::unique_lock<std::mutex> wait_for_turn();

 private:
  void serve();

  Log log_;
  double stalled_seconds_ = 0;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::string> lines_;
  std::function<void()> load_;  // Until it has ended.
  std::exception_ptr error_;
  Deadline turn_end_;
  int64_t uses_ = 0;
  bool is_ending_ = false;
  SmallThread thread_{kEngineStackBytes, [this] { serve(); }};
};

}  // namespace plimsoll
