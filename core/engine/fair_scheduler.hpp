#pragma once

#include <condition_variable>
#include <functional>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include <plimsoll/request.hpp>
#include "core/schedule/time_shares.hpp"
#include "core/support/small_thread.hpp"
#include "core/support/waiter.hpp"

namespace plimsoll {

// A model as the device's thread sees it.
class ScheduledModel {
 public:
  virtual ~ScheduledModel() = default;

  // Between any two steps, its own or not: takes in new requests, and drops those that were cancelled.
  virtual void attend() = 0;
  // When it must attend again, though nothing wakes the thread.
  virtual Deadline next_attention() const { return Deadline::max(); }
  virtual bool has_requests() const = 0;
  // Its usual decode step, if it has a stream that has begun and not ended.
  virtual std::optional<double> stream_gap_seconds() const { return std::nullopt; }
  // False if no request can go on. The slice is for prefill and the encoder, and is infinite while no stream is open.
  virtual bool step(double slice_seconds) = 0;
  virtual void count_step(double seconds) = 0;
  // From any thread, once FairScheduler::throw_if_halted throws.
  virtual void wake_clients() = 0;
};

// Runs the steps of several models on one thread, in the order of TimeShares. Clients never wait for this thread's lock
// while it steps, so they can still be told if a step hangs.
class FairScheduler {
 public:
  explicit FairScheduler(double step_timeout_seconds) : step_timeout_seconds_(step_timeout_seconds) {}
  ~FairScheduler() { end(); }

  // They must last until `end`, which waits for the step in hand.
  void start(const std::vector<ScheduledModel*>& models, std::function<void()> wait_for_device);
  void end();

  // The rest may be called from any thread.
  // Some model has something new to attend to.
  void wake();
  // Every request, open or new, ends with this error. A failure replaces a cancellation; otherwise the first stays.
  void halt(Error error);
  void throw_if_halted() const;
  bool is_halted() const;
  // Empty while all is well.
  std::string check_for_fault();

 private:
  void run();
  std::optional<double> step(size_t index, double slice_seconds);

  double step_timeout_seconds_;
  std::vector<ScheduledModel*> models_;
  std::function<void()> wait_for_device_;
  TimeShares shares_;  // The thread's own.

  mutable std::mutex mutex_;
  std::condition_variable woken_;
  bool has_work_ = false;
  bool is_ending_ = false;
  Deadline step_deadline_ = Deadline::max();
  std::optional<Error> halt_;
  std::optional<SmallThread> thread_;
};

}  // namespace plimsoll
