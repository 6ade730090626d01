#include "core/runtime/speculator.hpp"

#include <algorithm>
#include <utility>

#include "core/memory/draft_sizes.hpp"

namespace plimsoll {
namespace {

// A CPU's step of one row waits for the weights, and a further row costs its arithmetic. These are on the high side,
// which loses few good drafts and spares a slow processor the doubtful ones.
constexpr float kCpuRowCost = 0.2F;
constexpr float kCpuInt4RowCost = 0.3F;
constexpr float kGpuRowCost = 0.02F;
// A further row reads experts of its own.
constexpr float kCpuExpertsRowCost = 0.5F;
constexpr float kGpuExpertsRowCost = 0.2F;
// The GPU waits for the host twice; and without a graph, for the launch of each kernel.
constexpr float kGpuOverhead = 0.25F;
constexpr float kUncapturedGpuOverhead = 0.6F;
// A small model's step is not as short as its weights suggest; and one that was asked for is tried, whatever its size.
constexpr float kLeastDraftStepCost = 0.1F;
constexpr float kMostDraftStepCost = 0.5F;

constexpr float kLearningRate = 0.05F;
// A draft model that has been set aside is tried again in time.
constexpr float kRecoveryRate = 0.01F;

DraftCosts costs_of(const ModelSpec& spec, const Capacity& capacity, bool runs_ahead) {
  const bool has_experts = std::ranges::count(spec.decoder.nodes, NodeKind::experts, &Node::kind) > 0;
  if (runs_ahead) {
    return {.row = has_experts ? kGpuExpertsRowCost : kGpuRowCost,
            .overhead = capacity.captured_rows > capacity.draft_tokens ? kGpuOverhead : kUncapturedGpuOverhead};
  }
  if (has_experts) return {kCpuExpertsRowCost};
  return {capacity.quantization == Quantization::int4 ? kCpuInt4RowCost : kCpuRowCost};
}

}  // namespace

Speculator::Speculator(const ModelSpec& spec, const Capacity& capacity, kernels::Device& device, StepLoop& loop,
                       const Drafting& drafting)
    : scheduler_(loop.scheduler()),
      most_tokens_(static_cast<int32_t>(std::min(capacity.draft_tokens, capacity.sampled_rows() - 1))),
      most_sequences_(drafting.speculation.most_sequences),
      step_rows_(static_cast<int32_t>(capacity.step_rows)),
      costs_(costs_of(spec, capacity, loop.runs_ahead())) {
  static_assert(sizeof(Track) <= kDraftBytesPerAdmittedSequence);
  static_assert(sizeof(size_t) + sizeof(DraftWish) + sizeof(Draft) <= kDraftBytesPerSequence);
  if (!is_on()) return;
  const Speculation& speculation = drafting.speculation;
  if (spec.draft == nullptr) {
    lookup_.emplace(looked_up_tokens(capacity), speculation.lookup_min, speculation.lookup_max);
  } else {
    const Capacity own = draft_capacity(spec, speculation, capacity, device.is_asynchronous());
    model_ = std::make_unique<DraftModel>(spec, own, device, drafting.checkpoint);
    costs_.draft_step = std::clamp(model_->size_beside(loop.executor()), kLeastDraftStepCost, kMostDraftStepCost);
  }
  tracks_.resize(capacity.scheduler_limits().sequences);
  chunks_.reserve(capacity.sequences());
  wishes_.reserve(capacity.sequences());
  drafts_.reserve(capacity.sequences());
}

void Speculator::open(SequenceId sequence) {
  if (is_on()) tracks_[sequence] = {};
  if (model_) model_->forget(sequence);
}

bool Speculator::begin_step(const Step& step) {
  chunks_.clear();
  wishes_.clear();
  drafts_.clear();
  rows_ = 0;
  for (const Chunk& chunk : step.chunks) rows_ += chunk.rows;
  return is_on() && rows_ < step_rows_ && std::ssize(step.chunks) <= most_sequences_;
}

void Speculator::consider(size_t chunk, const TextRequest& request, const TextRequest::Choice& choice) {
  Track& track = tracks_[choice.sequence];
  const std::span<const int32_t> tokens = request.tokens_of(choice);
  DraftWish wish{.most = std::min(most_tokens_, request.room_tokens(choice) - 1)};
  if (lookup_) {
    lookup_->advance(track.cursor, choice.sequence, tokens, static_cast<int32_t>(request.prompt().size()));
    for (int32_t depth = 0; depth < wish.most; ++depth) wish.chances[depth] = track.cursor.chance(depth);
  } else {
    wish.most = request.images ? 0 : std::min(wish.most, model_->room_after(tokens));
    if (!std::exchange(track.was_checked, false)) track.model_chance += kRecoveryRate * (1 - track.model_chance);
    wish.chances.fill(track.model_chance);
  }
  if (wish.most <= 0) return;
  chunks_.push_back(chunk);
  wishes_.push_back(wish);
  drafts_.push_back({&request, &choice});
}

bool Speculator::size_drafts() { return plimsoll::size_drafts(wishes_, costs_, rows_, step_rows_ - rows_) > 0; }

// A copy may run into its own start, and then repeats. It ends at an image, whose marks are no tokens.
void Speculator::look_up(Draft& draft) const {
  const int32_t* from = draft.choice->tokens.data() + tracks_[draft.choice->sequence].cursor.source();
  for (int32_t& token : draft.room()) {
    if (*from < 0) return;
    token = *from++;
    ++draft.tokens;
  }
}

void Speculator::add_drafts() {
  for (size_t i = 0; i < drafts_.size(); ++i) {
    drafts_[i].wanted = wishes_[i].tokens;
    if (lookup_) look_up(drafts_[i]);
  }
  if (model_) model_->guess(drafts_);
  for (size_t i = 0; i < drafts_.size(); ++i) {
    if (drafts_[i].tokens == 0) continue;
    tracks_[drafts_[i].choice->sequence].drafted = scheduler_.add_draft_rows(chunks_[i], drafts_[i].tokens);
  }
}

bool Speculator::skips_row(SequenceId sequence) {
  if (!is_on() || tracks_[sequence].skipped_rows == 0) return false;
  --tracks_[sequence].skipped_rows;
  return true;
}

bool Speculator::accept(SequenceId sequence) {
  Track& track = tracks_[sequence];
  if (track.accepted == track.drafted) return false;
  ++counts_.accepted[track.accepted++];
  track.model_chance += kLearningRate * (1 - track.model_chance);
  return true;
}

void Speculator::end_check(SequenceId sequence) {
  Track& track = tracks_[sequence];
  scheduler_.accept_draft_rows(sequence, track.accepted);
  ++counts_.drafts;
  counts_.tokens += track.drafted;
  track.skipped_rows = track.drafted - track.accepted;
  if (track.skipped_rows > 0) track.model_chance -= kLearningRate * track.model_chance;
  track.drafted = track.accepted = 0;
  track.was_checked = true;
}

}  // namespace plimsoll
