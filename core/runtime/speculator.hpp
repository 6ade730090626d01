// Speculative decoding. A step checks a draft of a sequence's next tokens in rows of its own, and the draft is accepted
// for as long as each row's sample equals it. So an answer is what it would have been without, in fewer steps.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "core/runtime/draft_model.hpp"
#include "core/runtime/step_loop.hpp"
#include "core/runtime/text_request.hpp"
#include "core/schedule/draft_policy.hpp"
#include "core/schedule/prompt_lookup.hpp"
#include "core/settings/speculation.hpp"
#include "core/support/draft_counts.hpp"

namespace plimsoll {

struct Drafting {
  Speculation speculation;
  const Checkpoint* checkpoint = nullptr;  // The draft model's. Null for random weights.
};

// A draft lies in its choice's room for tokens. After construction, nothing here allocates.
class Speculator {
 public:
  Speculator(const ModelSpec& spec, const Capacity& capacity, kernels::Device& device, StepLoop& loop,
             const Drafting& drafting);

  // For each new sequence.
  void open(SequenceId sequence);

  // These four go in order, for the step in hand. After a false there is no more to do.
  bool begin_step(const Step& step);
  // The chunk is the one row of the choice's last token.
  void consider(size_t chunk, const TextRequest& request, const TextRequest::Choice& choice);
  bool size_drafts();
  void add_drafts();

  // The rest is for the samples of a sequence's rows, in order. True for each that comes after the end of its check.
  bool skips_row(SequenceId sequence);
  bool is_checking(SequenceId sequence) const { return is_on() && tracks_[sequence].drafted > 0; }
  // The sample equals the draft. False if it is that of the last row, which has no token to equal.
  bool accept(SequenceId sequence);
  // The sequence keeps the rows that were accepted.
  void end_check(SequenceId sequence);

  DraftCounts take_counts() { return std::exchange(counts_, {}); }

 private:
  static constexpr float kFirstModelChance = 0.8F;

  struct Track {
    PromptLookup::Cursor cursor;
    float model_chance = kFirstModelChance;  // That the draft model's next token is right.
    int32_t drafted = 0;
    int32_t accepted = 0;
    int32_t skipped_rows = 0;
    bool was_checked = false;  // In its last step.
  };

  bool is_on() const { return most_tokens_ > 0; }
  void look_up(Draft& draft) const;

  Scheduler& scheduler_;
  int32_t most_tokens_;
  int32_t most_sequences_;
  int32_t step_rows_;
  std::optional<PromptLookup> lookup_;
  std::unique_ptr<DraftModel> model_;
  DraftCosts costs_;
  std::vector<Track> tracks_;  // By sequence.
  DraftCounts counts_;
  // Of the step in hand. The lists are side by side.
  int32_t rows_ = 0;
  std::vector<size_t> chunks_;
  std::vector<DraftWish> wishes_;
  std::vector<Draft> drafts_;
};

}  // namespace plimsoll
