#pragma once

#include <cstdint>
#include <vector>

#include "core/runtime/choice_masks.hpp"
#include "core/runtime/image_encoder.hpp"
#include "core/runtime/speculator.hpp"
#include "core/runtime/step_loop.hpp"
#include "core/runtime/text_request.hpp"

namespace plimsoll {

// Runs requests for text through the step loop. For one thread at a time. After construction, only the decoding of
// images allocates.
class TextEngine final : StepLoop::Requests {
 public:
  // See StepLoop.
  TextEngine(const ModelSpec& spec, const Capacity& capacity, kernels::Device& device, const Checkpoint* checkpoint,
             const ImageTools& image_tools, Sharing sharing = {}, const Drafting& drafting = {});

  // There must be room. The request stays where it is until it has finished or is removed. The prompts of one
  // client's request come back to back, and all but the first continue its batch.
  void submit(TextRequest& request, bool continues_batch = false);
  // If so, `remove` would wait for the media worker.
  bool is_decoding_image(const TextRequest& request) {
    return request.images && image_encoder_.is_decoding(*request.images);
  }
  // In any state.
  void remove(TextRequest& request);
  // Call it after taking an update, as the request may have paused for its reader.
  void pace(const TextRequest& request);

  // See StepLoop for both.
  bool step(double slice_seconds = kUnsliced);
  double decode_seconds() const { return loop_.decode_seconds(); }
  // Encodes the next items of images that are in no request, for a benchmark. Throws for a damaged image.
  void encode_unscheduled(PromptImages& images);

  int64_t uncaptured_rows() const { return loop_.executor().uncaptured_rows(); }
  // For a benchmark, which can time only the ops that are run one by one.
  void stop_replaying() { loop_.executor().stop_replaying(); }

  const PagePool& page_pool() const { return loop_.scheduler().page_pool(); }
  int64_t preemptions() const { return loop_.scheduler().preemptions(); }
  // Since the last call.
  DraftCounts take_draft_counts() { return speculator_.take_counts(); }
  ImageEncoder::Counters image_counters() const { return image_encoder_.counters(); }

 private:
  void queue_media() override;
  void encode(RequestId id) override;
  void add_drafts(const Step& step) override;
  bool expects_drafts(const Step& step) override { return size_drafts(step); }
  ChunkInput input_of(const Chunk& chunk) override;
  void score(const Chunk& chunk, int32_t first_row) override;
  void choose(const Chunk& chunk, int32_t first_row) override;
  void receive(const Sampler::Use& use, const kernels::Selection& selection, const kernels::Scores& scores) override;
  void settle(RequestId id) override;

  void start(TextRequest& request);
  void open(TextRequest::Choice& choice, SequenceId sequence);
  void leave_encoder_queue(const TextRequest& request);
  void choose_for(TextRequest& request, TextRequest::Choice& choice, int32_t row);
  // Whether any sequence of the step should have a draft.
  bool size_drafts(const Step& step);
  void check_draft(TextRequest& request, TextRequest::Choice& choice, const Chunk& chunk, int32_t first_row);
  void receive_checked(TextRequest& request, TextRequest::Choice& choice, int32_t token, const kernels::Scores& scores);
  static MaskWorkers::Task& task_of(const TextRequest& request, const TextRequest::Choice& choice);
  // False if the mask has failed the request.
  bool await_mask(TextRequest& request, const MaskWorkers::Task& task);
  // Whether any choice has ended.
  bool resume_parked(TextRequest& request, bool may_wait);

  int32_t vocabulary_;
  StepLoop loop_;
  Scheduler& scheduler_ = loop_.scheduler();
  ImageEncoder image_encoder_;
  Speculator speculator_;
  std::vector<TextRequest*> to_encode_;        // The first has the encoder, for one image.
  std::vector<TextRequest*> requests_;         // By id; null while the slot is free.
  std::vector<TextRequest::Choice*> choices_;  // By sequence.
  int32_t constrained_requests_ = 0;
  double step_seconds_ = 0;  // Of the last step, less its waits for masks.
  double waited_seconds_ = 0;
};

}  // namespace plimsoll
