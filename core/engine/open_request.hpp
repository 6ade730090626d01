#pragma once

#include <atomic>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <optional>
#include <plimsoll/request.hpp>

#include "core/engine/admission_queue.hpp"

namespace plimsoll {

inline Error cancellation() { return {Error::Code::cancelled, "the request was cancelled"}; }

// An admitted request of any kind. Its client and the step thread both hold it, so neither has to wait for the other.
struct Work {
  virtual ~Work() = default;

  void wake_client() const {
    const std::lock_guard lock(mutex);
    if (client != nullptr) client->wake();
  }

  Deadline arrival = Clock::now();
  Deadline queue_deadline = Deadline::max();
  std::atomic<bool> is_cancelled = false;
  std::optional<Error> failure;  // The step thread's own until the end.

  mutable std::mutex mutex;
  Waiter* client = nullptr;  // Null once it has gone.
  bool has_ended = false;    // The step thread has let go of it.
  std::condition_variable ended;
};

// The client's side of a request, for one thread at a time. Destroying it cancels the request.
class OpenRequest {
 public:
  OpenRequest(std::shared_ptr<Work> work, std::unique_ptr<AdmissionQueue::Ticket> ticket, FairScheduler& scheduler)
      : ticket_(std::move(ticket)), work_(std::move(work)), scheduler_(scheduler) {}
  OpenRequest(const OpenRequest&) = delete;
  OpenRequest& operator=(const OpenRequest&) = delete;
  virtual ~OpenRequest();

  // Takes effect before the next step. Safe in a signal handler.
  void cancel() { work_->is_cancelled = true; }
  // Cancels it, and waits for the step in hand. All that the request holds then goes when this is destroyed.
  void close();

 protected:
  // Under the work's mutex. Throws Refusal if the request was cancelled, or if it or the engine has failed.
  void throw_if_stopped() const;
  void wait() const { ticket_->wait(); }

  std::unique_ptr<AdmissionQueue::Ticket> ticket_;
  std::shared_ptr<Work> work_;
  FairScheduler& scheduler_;
};

}  // namespace plimsoll
