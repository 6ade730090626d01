#include "core/runtime/step_loop.hpp"

#include <utility>

#include "core/runtime/warm_up.hpp"

namespace plimsoll {
namespace {

// A CPU takes as long for one tile as for some fifty decode steps. With one step for each, an answer would wait for as
// many tiles of other requests as it has tokens.
constexpr int32_t kDecoderStepsPerTile = 8;

}  // namespace

StepLoop::StepLoop(const ModelSpec& spec, const Capacity& capacity, kernels::Device& device,
                   const Checkpoint* checkpoint, Sharing sharing, Requests& requests)
    : requests_(requests),
      runs_ahead_(device.is_asynchronous() && capacity.offloaded_parts == 0),
      gives_text_(spec.gives(OutputKind::text)),
      captured_rows_(capacity.captured_rows),
      host_arena_(lay_out_host(spec, capacity).arena.bytes()),
      host_(lay_out_host(spec, capacity, host_arena_.data())),
      executor_(spec, capacity, device, checkpoint, host_.staging, sharing.scratch, sharing.pool_blocks),
      scheduler_(capacity.scheduler_limits(spec.short_context), sharing.pool_terms,
                 [this](std::span<const PageMove> moves) { executor_.move_pages(moves); }),
      sampler_(capacity, spec.vocabulary(), host_, executor_, *this),
      workers_(capacity.media_workers, std::move(sharing.wake)),
      is_unsettled_(capacity.scheduler_limits().requests) {
  inputs_.reserve(capacity.sequences());
  to_settle_.reserve(is_unsettled_.size());
  warm_up(spec, capacity, host_, executor_);
}

bool StepLoop::step(double slice_seconds) { return try_step(slice_seconds) || workers_.wait(); }

bool StepLoop::try_step(double slice_seconds) {
  if (const std::optional<RequestId> request = requests_.unfinished_encode()) {
    encode(*request, slice_seconds);
    return true;
  }
  requests_.queue_media();
  const Step& step = next_step(times_.prefill_rows(slice_seconds));
  if (step.encode) {
    encode(*step.encode, slice_seconds);
    if (gives_text_ && !runs_ahead_ && slice_seconds == kUnsliced) owed_decoder_steps_ = kDecoderStepsPerTile;
    if (slice_seconds == kUnsliced || !gives_text_) return true;
    // Its own streams must not wait for other models too. The slice has been spent.
    const Step& next = scheduler_.next_decoder_step(times_.prefill_rows(0));
    if (!next.is_empty()) decode(next, slice_seconds);
  } else if (!step.is_empty()) {
    decode(step, slice_seconds);
  } else if (!sampler_.collect()) {
    return false;
  }
  settle();
  return true;
}

const Step& StepLoop::next_step(int32_t prefill_rows) {
  if (owed_decoder_steps_ > 0) {
    const Step& step = scheduler_.next_decoder_step(prefill_rows);
    owed_decoder_steps_ = step.is_empty() ? 0 : owed_decoder_steps_ - 1;
    if (!step.is_empty()) return step;
  }
  return scheduler_.next_step(prefill_rows);
}

void StepLoop::encode(RequestId request, double slice_seconds) {
  const bool is_sliced = slice_seconds != kUnsliced;
  if (is_sliced) executor_.encoder().set_deadline(deadline_after(slice_seconds));
  requests_.encode(request);
  executor_.encoder().set_deadline(Deadline::max());
  sampler_.collect();
  if (is_sliced) executor_.wait();
  settle();
}

void StepLoop::settle() {
  for (const RequestId request : to_settle_) {
    if (!is_unsettled_[request]) continue;
    is_unsettled_[request] = false;
    requests_.settle(request);
  }
  to_settle_.clear();
}

void StepLoop::list_inputs(const Step& step) {
  // A CUDA graph has one row for each sequence. A row of a draft can pass for a sequence of its own, as every row's
  // keys and values are stored before any attends.
  const bool is_by_rows = step.prefill_rows == 0 && std::ssize(step.chunks) + step.draft_rows <= captured_rows_;
  inputs_.clear();
  for (const Chunk& whole : step.chunks) {
    const int32_t parts = is_by_rows ? 1 + whole.draft_rows : 1;
    for (int32_t part = 0; part < parts; ++part) {
      const Chunk chunk = parts == 1 ? whole : Chunk{whole.request, whole.sequence, whole.first_position + part, 1};
      ChunkInput& input = inputs_.emplace_back(requests_.input_of(chunk));
      input.is_long = scheduler_.is_long(chunk.sequence);
      input.pages = scheduler_.pages(chunk.sequence);
      input.sliding = scheduler_.sliding_pages(chunk.sequence);
      input.state_slot = scheduler_.state_slot(chunk);
      if (scheduler_.is_at_end(chunk)) input.last_selection = sampler_.selection_of(chunk.sequence);
    }
    touch(whole.request);
  }
}

void StepLoop::decode(const Step& step, double slice_seconds) {
  // A device that runs ahead is timed only where it has to be, as that means waiting for it.
  const bool is_sliced = slice_seconds != kUnsliced;
  const bool is_timed = is_sliced && (!runs_ahead_ || step.prefill_rows > 0 || times_.is_timing_due());
  if (!is_sliced) times_.add_unsliced_step();
  if (is_timed) executor_.wait();
  const Deadline start = Clock::now();
  if (!sampler_.has_results_due()) requests_.add_drafts(step);
  list_inputs(step);
  executor_.copy_states(step.state_copies);
  executor_.decode(step.copies, inputs_);
  sampler_.collect();

  for (const auto add_rows : {&Requests::score, &Requests::choose}) {
    int32_t first_row = 0;
    for (const Chunk& chunk : step.chunks) {
      if (scheduler_.is_open(chunk)) (requests_.*add_rows)(chunk, first_row);
      first_row += chunk.rows;
    }
  }
  sampler_.launch();
  if (!runs_ahead_ || step.draft_rows > 0 || requests_.expects_drafts(step)) sampler_.collect();
  if (!is_timed) return;
  executor_.wait();
  times_.add_step(step.prefill_rows, std::chrono::duration<double>(Clock::now() - start).count());
}

void StepLoop::receive(const Sampler::Use& use, const kernels::Selection& selection, const kernels::Scores& scores) {
  touch(use.request);
  requests_.receive(use, selection, scores);
}

void StepLoop::touch(RequestId request) {
  if (!is_unsettled_[request]) to_settle_.push_back(request);
  is_unsettled_[request] = true;
}

void StepLoop::finish(RequestId request) {
  is_unsettled_[request] = false;
  sampler_.forget(request);
  scheduler_.finish(request);
}

}  // namespace plimsoll
