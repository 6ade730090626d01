// The step loop of every model. On a GPU, one step is always in flight:
//
//   the device:  ... | sample N | decode N+1                 | sample N+1 | decode N+2 ...
//   the host:    queue decode N+1, collect N, queue sample N+1, queue decode N+2, collect N+1 ...
//
// Decode N+1 takes token N from the device's memory, so it is queued before the host has seen that token. The rule for
// token N+1 is made while it runs, with token N in hand: so penalties and drivers give what they would in lockstep. A
// sequence that stops at token N has wasted one row.
//
// A draft can be made only with token N in hand, and decides where the next step starts. So the host waits for the step
// before one with drafts, and for that step too.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "core/memory/host_arena.hpp"
#include "core/memory/host_layout.hpp"
#include "core/runtime/executor.hpp"
#include "core/runtime/media_workers.hpp"
#include "core/runtime/sampler.hpp"
#include "core/schedule/scheduler.hpp"

namespace plimsoll {

// For a model that takes turns with others on one thread.
struct Sharing {
  kernels::Address scratch;
  // With this, a step never waits for media workers. They call it when a step may have something new to do.
  std::function<void()> wake;
  bool favours_short_recordings = false;  // See PieceRunner.
  // If its KV cache is in the process's pool.
  PoolTerms pool_terms;
  KvBlocks pool_blocks;
};

// For one thread at a time.
class StepLoop final : Sampler::Receiver {
 public:
  // What differs between kinds of request.
  class Requests : public Sampler::Receiver {
   public:
    // Before a step is scheduled: queues for the encoder those whose media are ready.
    virtual void queue_media() = 0;
    virtual void encode(RequestId request) = 0;
    // A request whose paused encoding must go on before anything else is scheduled.
    virtual std::optional<RequestId> unfinished_encode() const { return std::nullopt; }
    // These two are for a step that has been scheduled. The first may add draft rows to it, with all results received.
    // The second says, before its own results are there, whether the next step is likely to get some.
    virtual void add_drafts(const Step& /*step*/) {}
    virtual bool expects_drafts(const Step& /*step*/) { return false; }
    // The last token need not be there yet.
    virtual ChunkInput input_of(const Chunk& chunk) = 0;
    // Each adds rows to the sampler. All that it held before has been received.
    virtual void score(const Chunk& /*chunk*/, int32_t /*first_row*/) {}
    virtual void choose(const Chunk& chunk, int32_t first_row) = 0;
    // At the end of a step in which the request had rows or results. The scratch arena is free again.
    virtual void settle(RequestId request) = 0;
  };

  // Allocates all that the capacity needs, loads the weights and warms up. The checkpoint alone need not outlive this
  // call.
  StepLoop(const ModelSpec& spec, const Capacity& capacity, kernels::Device& device, const Checkpoint* checkpoint,
           Sharing sharing, Requests& requests);

  // False if no request can go on. Prefill and the encoder take about `slice_seconds` at most, and are waited for if
  // that is finite.
  bool step(double slice_seconds = kUnsliced);
  // Of a step with no prefill, or 0 before the first sliced one.
  double decode_seconds() const { return times_.decode_seconds(); }
  // Ends a request in any state.
  void finish(RequestId request);

  bool runs_ahead() const { return runs_ahead_; }
  const HostLayout& host() const { return host_; }
  Executor& executor() { return executor_; }
  const Executor& executor() const { return executor_; }
  Scheduler& scheduler() { return scheduler_; }
  const Scheduler& scheduler() const { return scheduler_; }
  Sampler& sampler() { return sampler_; }
  MediaWorkers& workers() { return workers_; }

 private:
  bool try_step(double slice_seconds);
  const Step& next_step(int32_t prefill_rows);
  void encode(RequestId request, double slice_seconds);
  void decode(const Step& step, double slice_seconds);
  void list_inputs(const Step& step);
  void settle();
  void receive(const Sampler::Use& use, const kernels::Selection& selection, const kernels::Scores& scores) override;
  void touch(RequestId request);

  Requests& requests_;
  bool runs_ahead_;
  bool gives_text_;
  int64_t captured_rows_;
  int32_t owed_decoder_steps_ = 0;
  StepTimes times_;
  HostArena host_arena_;
  HostLayout host_;
  Executor executor_;
  Scheduler scheduler_;
  Sampler sampler_;
  MediaWorkers workers_;
  std::vector<ChunkInput> inputs_;
  std::vector<RequestId> to_settle_;
  std::vector<bool> is_unsettled_;  // By request.
};

}  // namespace plimsoll
