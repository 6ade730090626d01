#pragma once

#include <cstdint>
#include <vector>

#include "core/memory/host_arena.hpp"
#include "core/memory/host_layout.hpp"
#include "core/runtime/executor.hpp"
#include "core/runtime/image_encoder.hpp"
#include "core/runtime/logit_edits.hpp"
#include "core/runtime/text_request.hpp"
#include "core/schedule/scheduler.hpp"

namespace plimsoll {

// Runs requests for text: asks the scheduler for a step, executes it, and chooses and scores tokens a tile of logits at
// a time. For one thread at a time. After construction, only the decoding of images allocates.
class TextEngine {
 public:
  // Allocates all that the capacity needs, loads the weights and warms up. The checkpoint alone need not outlive this
  // call.
  TextEngine(const ModelSpec& spec, const Capacity& capacity, kernels::Device& device, const Checkpoint* checkpoint,
             const ImageTools& image_tools, kernels::Address scratch = {});

  bool has_room(int32_t choices) const { return scheduler_.has_room(choices); }
  // There must be room. The request stays where it is until it has finished or is removed.
  void submit(TextRequest& request);
  // In any state.
  void remove(TextRequest& request);
  void remove_cancelled();
  // Call it after taking an update, as the request may have paused for its reader.
  void pace(const TextRequest& request);

  // False if no request can go on.
  bool step();
  // Encodes the next item of images that are in no request, for a benchmark. Throws for a damaged image.
  void encode_unscheduled(PromptImages& images);

  int64_t unrecorded_rows() const { return executor_.unrecorded_rows(); }
  // For a benchmark, which can time only the ops that are run one by one.
  void stop_replaying() { executor_.stop_replaying(); }

  int32_t free_pages() const { return scheduler_.free_pages(); }
  int64_t preemptions() const { return scheduler_.preemptions(); }
  ImageEncoder::Counters image_counters() const { return image_encoder_.counters(); }

 private:
  // A row of logits, and whose it is. A row of a prompt has no choice.
  struct TileRow {
    TextRequest* request = nullptr;
    TextRequest::Choice* choice = nullptr;
  };

  void start(TextRequest& request);
  void encode(TextRequest& request);
  void leave_encoder_queue(const TextRequest& request);
  void decode(const Step& step);
  void score_prompt(const Chunk& chunk, int32_t first_row);
  void score_tile();
  void continue_after(const Chunk& chunk, int32_t last_row);
  void choose(TextRequest& request, TextRequest::Choice& choice, int32_t row);
  void choose_tile();
  void settle(TextRequest& request);

  int32_t vocabulary_;
  HostArena host_arena_;
  HostLayout host_;
  Executor executor_;
  Scheduler scheduler_;
  LogitEdits edits_;
  ImageEncoder image_encoder_;
  std::vector<TextRequest*> to_encode_;        // Oldest first. Only the first has turns at the encoder.
  std::vector<TextRequest*> requests_;         // By id; null while the slot is free.
  std::vector<TextRequest::Choice*> choices_;  // By sequence.
  std::vector<ChunkInput> chunks_;

  std::vector<TileRow> tile_;
  std::vector<int32_t> tile_rows_;
  std::vector<kernels::SelectRule> rules_;
  std::vector<kernels::Selection> selections_;
  std::vector<kernels::ScoreQuery> queries_;
  std::vector<kernels::Scores> scores_;
};

}  // namespace plimsoll
