#pragma once

#include <cstdint>
#include <exception>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "core/memory/host_arena.hpp"
#include "core/memory/host_layout.hpp"
#include "core/runtime/audio_window.hpp"
#include "core/runtime/driver.hpp"
#include "core/runtime/executor.hpp"
#include "core/runtime/random.hpp"
#include "core/runtime/search.hpp"
#include "core/runtime/window_encoder.hpp"
#include "core/schedule/scheduler.hpp"

namespace plimsoll {

struct Outcome {
  std::string language;
  double duration_seconds = 0;  // Of what was read.
  std::string damage;           // In the recording. All that could be heard has been delivered.
  std::string error;            // Why the request stopped early.
};

// Hears from one request, inside SpeechEngine::submit and SpeechEngine::step. What the first two throw fails that
// request.
class Listener {
 public:
  virtual ~Listener() = default;

  // All before this time has been delivered.
  virtual void on_progress(double /*seconds*/) {}
  virtual void on_segment(const plimsoll_segment& /*segment*/) {}
  // While this holds, the next window is not read. See SpeechEngine::resume.
  virtual bool is_behind() const { return false; }
  // Called once, last, when the request's memory has been given back.
  virtual void on_finish(const Outcome& outcome) = 0;
};

struct SpeechRequest {
  std::unique_ptr<audio::AudioSource> audio;
  std::span<const plimsoll_attribute> options;  // For the driver.
  uint64_t seed = 0;
  std::unique_ptr<Listener> listener;
};

// Runs requests: asks the scheduler for a step, executes it, and tells each request's driver what came of it.
// A request's failure is a value, and touches no other request. For one thread.
class SpeechEngine {
 public:
  // Allocates all that the capacity needs, loads the weights and warms up. The checkpoint alone need not outlive this
  // call.
  SpeechEngine(const ModelSpec& spec, const Capacity& capacity, kernels::Device& device, const Checkpoint* checkpoint,
               const Driver& driver, MediaCache& cache, kernels::Address scratch = {});

  bool has_room() const { return scheduler_.has_room(static_cast<int32_t>(capacity_.beams)); }
  bool idle() const { return scheduler_.idle(); }

  // There must be room. The id is the request's until its on_finish, which may come within this call.
  RequestId submit(SpeechRequest request);
  void cancel(RequestId id) { finish(id, {.error = "the request was cancelled"}); }
  // Goes on, if the request was held for a listener that has now caught up.
  void resume(RequestId id);
  // False if no request can go on.
  bool step();

  int64_t unrecorded_rows() const { return executor_.unrecorded_rows(); }
  // For a benchmark, which can time only the ops that are run one by one.
  void stop_replaying() { executor_.stop_replaying(); }

  int32_t free_pages() const { return scheduler_.free_pages(); }
  WindowEncoder::Counters window_counters() const { return window_encoder_.counters(); }

 private:
  struct Request {
    Search search;
    AudioWindow window;
    plimsoll_action read{};  // The one that waits for its turn.
    bool has_item = false;
    bool is_held = false;
    Random random;
    std::unique_ptr<Listener> listener;  // Null while the slot is free.
  };

  // A row of the step whose logits are needed.
  struct LogitUse {
    RequestId request = 0;
    SequenceId sequence = 0;
    bool probes = false;
    bool chooses = false;
  };

  void read_window(RequestId id);
  void decode(const Step& step);
  void want_logits(const Chunk& chunk, int32_t first_row);
  kernels::SelectRule rule_for(const Chunk& chunk);
  void conclude_search(RequestId id);
  void deliver(RequestId id, const plimsoll_event& first_event, MediaCache::Entry window = {});
  void emit(RequestId id, const plimsoll_segment& segment);
  void start_search(RequestId id, const plimsoll_decode& order);
  void finish(RequestId id, Outcome outcome);
  double seconds(int64_t samples) const { return static_cast<double>(samples) / spec_.window.sample_rate; }

  template <class Work>
  void on_behalf_of(RequestId id, Work work);

  const ModelSpec& spec_;
  Capacity capacity_;
  const Driver& driver_;
  HostArena host_arena_;
  HostLayout host_;
  Executor executor_;
  Scheduler scheduler_;
  WindowEncoder window_encoder_;
  std::vector<Request> requests_;
  std::exception_ptr fault_;  // The device's, in a call from a driver, through which nothing may be thrown.

  std::vector<ChunkInput> chunks_;
  std::vector<int32_t> logit_rows_;
  std::vector<LogitUse> logit_uses_;
  std::vector<kernels::SelectRule> rules_;
  std::vector<kernels::Selection> selections_;
  std::vector<RequestId> prompts_done_;  // In this step, of searches that generate nothing.
};

}  // namespace plimsoll
