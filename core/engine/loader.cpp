#include "core/engine/loader.hpp"

#include <utility>

namespace plimsoll {

Loader::~Loader() {
  const std::lock_guard lock(mutex_);
  is_ending_ = true;
  changed_.notify_all();
}

void Loader::start(std::function<void()> load) {
  const std::lock_guard lock(mutex_);
  load_ = std::move(load);
  stalled_seconds_ = 0;
  changed_.notify_all();
}

bool Loader::give_turn(double seconds) {
  std::unique_lock lock(mutex_);
  const int64_t uses = uses_;
  turn_end_ = deadline_after(seconds);
  changed_.notify_all();
  const bool has_ended = changed_.wait_until(lock, turn_end_, [&] { return !load_; });
  turn_end_ = {};
  stalled_seconds_ = uses_ == uses ? stalled_seconds_ + seconds : 0;
  if (error_) std::rethrow_exception(std::exchange(error_, nullptr));
  return has_ended;
}

void Loader::say(std::string line) {
  if (!log_) return;
  const std::lock_guard lock(mutex_);
  lines_.push_back(std::move(line));
  changed_.notify_all();
}

std::unique_lock<std::mutex> Loader::wait_for_turn() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return is_ending_ || Clock::now() < turn_end_; });
  if (is_ending_) throw Abandoned();
  ++uses_;
  return lock;
}

void Loader::serve() {
  for (std::unique_lock lock(mutex_);;) {
    changed_.wait(lock, [&] { return is_ending_ || load_ || !lines_.empty(); });
    if (!lines_.empty()) {
      const std::string line = std::move(lines_.front());
      lines_.pop_front();
      lock.unlock();
      log_(line);
      lock.lock();
      continue;
    }
    if (is_ending_) return;
    lock.unlock();
    std::exception_ptr error;
    try {
      load_();
    } catch (...) {
      error = std::current_exception();
    }
    lock.lock();
    error_ = std::move(error);
    load_ = nullptr;
    changed_.notify_all();
  }
}

}  // namespace plimsoll
