#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "core/runtime/executor.hpp"
#include "core/runtime/logit_edits.hpp"

namespace plimsoll {

// Chooses and scores tokens from the rows of a step, on the device. Results are launched, and collected later; until
// then, the next step takes each chosen token from where it lies. After construction, nothing here allocates.
class Sampler {
 public:
  // Whose a row of logits is, and what it is for.
  struct Use {
    RequestId request = 0;
    SequenceId sequence = 0;
    bool chooses = false;  // Its selection is the sequence's next token.
    bool probes = false;
  };

  class Receiver {
   public:
    virtual ~Receiver() = default;
    // In the order in which the rows were added. What was not asked for is undefined.
    virtual void receive(const Use& use, const kernels::Selection& selection, const kernels::Scores& scores) = 0;
  };

  Sampler(const Capacity& capacity, int64_t vocabulary, const HostLayout& host, Executor& executor, Receiver& receiver);

  // Adding a row may launch and collect those before it. `row` is one of the last step's.
  void select(const Use& use, int32_t row, const kernels::SelectRule& rule);
  // With the penalties, biases and bans that follow `tokens`, and the scores of its token if the request wants them.
  // `mask` may be empty.
  void select(const Use& use, int32_t row, kernels::SelectRule rule, const TextRequest& request,
              std::span<const int32_t> tokens, std::span<const uint32_t> mask);
  void score(const Use& use, int32_t row, const kernels::ScoreQuery& query);
  // So many rows, which are at most Capacity::sampled_rows, can then be added with none being collected.
  void reserve(size_t rows);

  // Queues the work of the rows that were added.
  void launch();
  // Waits for that work alone, and hands over its results. False if there was none.
  bool collect();
  bool has_results_due() const { return !uses_.empty(); }
  // The request's results are not wanted any more.
  void forget(RequestId request);

  // The selection that holds the sequence's last token, if the host has not collected it.
  std::optional<int32_t> selection_of(SequenceId sequence) const;

 private:
  static constexpr int32_t kNone = -1;

  void make_room(bool selects);
  void add(const Use& use, int32_t row, const kernels::ScoreQuery& query);

  Executor& executor_;
  Receiver& receiver_;
  LogitEdits edits_;
  size_t table_words_;  // See Capacity::edit_table_bytes.
  size_t mask_words_ = 0;
  std::vector<Use> uses_;              // Of all rows that have not been collected.
  std::vector<int32_t> selection_of_;  // By sequence.
  std::vector<kernels::Selection> selections_;
  std::vector<kernels::Scores> scores_;
  bool has_scores_ = false;
  kernels::Fence fence_{};
  // Of the rows that have not been launched. All of them have a rule, or none has.
  std::vector<int32_t> rows_;
  std::vector<kernels::SelectRule> rules_;
  std::vector<kernels::ScoreQuery> queries_;
};

}  // namespace plimsoll
