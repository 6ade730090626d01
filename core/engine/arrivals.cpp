#include "core/engine/arrivals.hpp"

#include <utility>

namespace plimsoll {

void Arrivals::add(std::shared_ptr<Work> work) {
  const std::lock_guard lock(mutex_);
  works_.push_back(std::move(work));
}

std::optional<Deadline> Arrivals::oldest() const {
  const std::lock_guard lock(mutex_);
  return works_.empty() ? std::nullopt : std::optional(works_.front()->arrival);
}

void Arrivals::postpone(Clock::duration time) {
  const std::lock_guard lock(mutex_);
  for (const std::shared_ptr<Work>& work : works_) {
    if (work->queue_deadline != Deadline::max()) work->queue_deadline += time;
  }
}

bool Arrivals::end_if(const std::function<bool(Work&)>& has_failed) {
  const std::lock_guard lock(mutex_);
  for (std::shared_ptr<Work>& work : works_) {
    if (has_failed(*work)) end(std::move(work));
  }
  return std::erase(works_, nullptr) > 0;
}

std::vector<std::shared_ptr<Work>> Arrivals::take() {
  if (is_held_) return {};
  const std::lock_guard lock(mutex_);
  return std::exchange(works_, {});
}

void Arrivals::end(std::shared_ptr<Work> last) {
  Work& work = *last;
  const std::lock_guard lock(work.mutex);
  work.has_ended = true;
  if (work.client == nullptr) return;
  // Under the lock, so that a client who has learnt of the end frees the memory itself, and at once.
  last.reset();
  work.ended.notify_one();
  work.client->wake();
}

}  // namespace plimsoll
