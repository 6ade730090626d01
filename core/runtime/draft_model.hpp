#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "core/memory/host_arena.hpp"
#include "core/memory/host_layout.hpp"
#include "core/runtime/draft.hpp"
#include "core/runtime/executor.hpp"
#include "core/runtime/logit_edits.hpp"
#include "core/schedule/block_tables.hpp"

namespace plimsoll {

// A small model that guesses a larger one's next tokens. It has its own KV cache and prefix cache, which keep only
// tokens that the larger has chosen. After construction, nothing here allocates.
class DraftModel {
 public:
  // `spec` is the larger model's. The checkpoint need not outlive this call.
  DraftModel(const ModelSpec& spec, const Capacity& capacity, kernels::Device& device, const Checkpoint* checkpoint);

  // The ratio of their weights.
  float size_beside(const Executor& larger) const;
  // How many tokens it could guess after these.
  int32_t room_after(std::span<const int32_t> tokens) const {
    return static_cast<int32_t>(capacity_.context - std::ssize(tokens));
  }

  // A sequence gets none while the KV cache has no room for it, or has yet to catch up with its prompt.
  void guess(std::span<Draft> drafts);
  // The number is another sequence's now.
  void forget(SequenceId sequence);

 private:
  struct Holder {
    SequenceId sequence = 0;
    TableId table = 0;
  };

  struct Guesser {
    Draft* draft = nullptr;
    TableId table = 0;
    Random random;
    int32_t row = 0;  // Its last, in the step.
  };

  std::optional<TableId> table_for(const Draft& draft, std::span<const Draft> all);
  void catch_up(std::span<Draft> drafts);
  void add_chunk(const Draft& draft, TableId table, int32_t first, int32_t rows);
  void run_step();

  Capacity capacity_;
  int32_t vocabulary_;  // That both models have. One may be padded further than the other.
  HostArena host_arena_;
  HostLayout host_;
  Executor executor_;
  BlockTables tables_;
  LogitEdits edits_;
  std::vector<Holder> holders_;
  std::vector<Guesser> guessers_;
  // Of one step.
  std::vector<int32_t> tokens_;
  std::vector<ChunkInput> inputs_;
  std::vector<int32_t> rows_;
  std::vector<kernels::SelectRule> rules_;
  std::vector<kernels::Selection> selections_;
};

}  // namespace plimsoll
