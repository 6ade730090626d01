// What the runners of all kinds of output have in common.
#pragma once

#include <algorithm>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>

#include "core/deployment/planned_model.hpp"
#include "core/engine/arrivals.hpp"
#include "core/engine/preparer.hpp"
#include "core/engine/served_model.hpp"
#include "core/memory/ledger.hpp"
#include "core/memory/media_cache.hpp"
#include "core/runtime/step_loop.hpp"
#include "kernels/device.hpp"

namespace plimsoll {

// What the models of a process share.
struct Commons {
  FairScheduler& scheduler;
  Preparer& preparer;
  int64_t max_clients;  // Of each model.
};

// One model between its clients' threads and the step thread. Its constructor reads the small files, which all models
// do before any weight is fetched; the plan may change until `open`.
class Runner : public ServedModel, public ScheduledModel {
 public:
  Runner(PlannedModel& model, const Commons& commons)
      : ServedModel(model), commons_(commons), queue_(model.name(), commons.max_clients, commons.scheduler) {}

  // Makes what admits requests, which stays while a model on demand comes and goes.
  virtual void open(MediaCache& cache, const Sharing& sharing) = 0;
  // These two make and destroy the engine, and touch nothing else that the step thread does. Clients' threads never
  // touch the engine. The first returns StepLoop's rows that have no CUDA graph.
  virtual int64_t load(kernels::Device& device, MediaCache& cache, Sharing sharing) = 0;
  virtual void unload() = 0;

  // The step thread uses the engine only between these two. `seconds` are those of a load on demand.
  void note_loaded(std::optional<double> seconds = {}) {
    last_step_ = Clock::now();
    const std::lock_guard lock(statistics_mutex_);
    statistics_.is_resident = true;
    statistics_.kv_cache = {.floor_bytes = std::max(pooled_pages_, model_.plan.capacity.pages()) * page_bytes_,
                            .is_shared = pooled_pages_ > 0};
    statistics_.loads += seconds ? 1 : 0;
    statistics_.load_seconds += seconds.value_or(0);
  }
  void note_unloaded() {
    const std::lock_guard lock(statistics_mutex_);
    statistics_.is_resident = false;
    statistics_.kv_usage = 0;
    statistics_.kv_cache = {};
    before_load_ = statistics_;
  }

  virtual Arrivals& arrivals() = 0;
  // Ends the arrivals for which `why` gives an error.
  void refuse_held(const std::function<std::optional<Error>(const Work&)>& why) {
    const auto has_failed = [&](Work& work) {
      work.failure = why(work);
      if (!work.failure) return false;
      const int64_t requests = count_requests(work);
      const std::lock_guard lock(statistics_mutex_);
      statistics_.waiting_requests -= requests;
      statistics_.aborted_requests += requests;
      return true;
    };
    if (arrivals().end_if(has_failed)) queue_.nudge();
  }
  Deadline last_step() const { return last_step_; }

  void attend() final {
    if (statistics_.is_resident) attend_requests();
  }

  ModelStatistics statistics() const final {
    const int64_t queued = queue_.waiting();
    const std::lock_guard lock(statistics_mutex_);
    ModelStatistics now = statistics_;
    now.waiting_requests += queued;
    now.ledger_capacity_bytes = ledger_->capacity_bytes();
    now.ledger_reserved_bytes = std::max<int64_t>(0, ledger_->reserved_bytes() - cached_bytes());
    return now;
  }
  void count_step(double seconds) final {
    last_step_ = Clock::now();
    const std::lock_guard lock(statistics_mutex_);
    statistics_.step_seconds += seconds;
  }
  void wake_clients() final { queue_.wake_clients(); }

 protected:
  virtual void attend_requests() = 0;
  // As the statistics count them.
  virtual int64_t count_requests(const Work& /*work*/) const { return 1; }
  // Of the ledger. They go back when a request needs them, and so count as free.
  virtual int64_t cached_bytes() const { return 0; }

  static double seconds_between(Deadline from, Deadline to) { return std::chrono::duration<double>(to - from).count(); }

  static int64_t room_of(const Ledger& ledger) { return ledger.capacity_bytes() - ledger.reserved_bytes(); }
  static double share_of(const Ledger& ledger, int64_t amount) {
    return std::min(1.0, static_cast<double>(amount) / static_cast<double>(ledger.capacity_bytes()));
  }

  // For calls to the preparer that have not waited in the model's queue. One at a time, so that a flood delays other
  // models by no more.
  void outside_queue(const std::function<void()>& work) {
    const std::lock_guard lock(unqueued_mutex_);
    work();
  }

  // Under the statistics' lock. In a pool, the free pages include those that it could borrow.
  void note_kv_cache(int64_t held_pages, int64_t cached_pages, int64_t free_pages) {
    statistics_.kv_usage = static_cast<double>(held_pages) / static_cast<double>(held_pages + free_pages);
    statistics_.kv_cache.held_bytes = held_pages * page_bytes_;
    statistics_.kv_cache.cached_bytes = cached_pages * page_bytes_;
  }

  Commons commons_;
  int64_t pooled_pages_ = 0;  // Its floor, if it is in the pool.
  AdmissionQueue queue_;
  std::unique_ptr<Ledger> ledger_;
  mutable std::mutex statistics_mutex_;
  ModelStatistics statistics_;
  ModelStatistics before_load_;  // An engine's own counters start from 0 at each load.

 private:
  int64_t page_bytes_ = model_.spec.paged_layers.empty()
                            ? 0
                            : page_bytes(model_.spec, model_.plan.capacity.kv_format, model_.circumstances);
  Deadline last_step_;
  std::mutex unqueued_mutex_;
};

std::unique_ptr<Runner> make_text_runner(PlannedModel& model, const Commons& commons);
std::unique_ptr<Runner> make_pooling_runner(PlannedModel& model, const Commons& commons);
std::unique_ptr<Runner> make_speech_runner(PlannedModel& model, const Commons& commons);

}  // namespace plimsoll
