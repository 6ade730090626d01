// The integers that describe a step of the decoder, on their way to the device.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "core/memory/device_layout.hpp"
#include "core/memory/image_sizes.hpp"
#include "core/schedule/scheduler.hpp"
#include "kernels/device.hpp"

namespace plimsoll {

class PromptImages;

// What the decoder needs to know of one chunk of a step.
struct ChunkInput {
  Chunk chunk;
  std::span<const int32_t> tokens;  // One for each row.
  std::span<const PageId> pages;    // Of the full groups, as [place][group].
  bool keep_attention = false;
  bool is_long = false;                  // Its sequence is past ModelSpec::short_context.
  const PromptImages* images = nullptr;  // Its tokens then have their marks.
  int32_t unread_rows = 0;               // No logits will be asked of so many of the first rows.
  kernels::TokenRange memory_rows;       // Those that cross-attention sees, from the start of a page. If none, all.
  // Where the device has its last token, if the host has not.
  std::optional<int32_t> last_selection;
  SlotId state_slot = 0;
  int32_t adapter = 0;               // Counted from 1.
  kernels::TokenRange audio_tokens;  // The positions that spliced audio fills.
  SlidingPages sliding;
};

// After construction, nothing here allocates.
class StepTables {
 public:
  StepTables(const ModelSpec& spec, const Capacity& capacity, const DeviceLayout& layout);

  // The chunks of one request must be neighbours.
  void fill(std::span<const ChunkInput> chunks);
  // Adds rows that write no state and see none, and spans without rows, so that `fit` gives the same ops for every
  // step that is padded to this size. The capacity has at least so many sequences.
  void pad(int64_t rows);
  void upload(kernels::Device& device) const;

  int64_t rows() const { return std::ssize(tokens_); }
  int64_t block_table_entries() const { return std::ssize(block_table_); }
  int32_t first_row(size_t chunk) const { return sequence_spans_[chunk].first_row; }
  // It comes before the decoder's ops.
  kernels::ResolveTokens resolve_tokens() const {
    return {.ids = layout_.step.tokens, .count = rows(), .selections = layout_.select.selections};
  }
  // One of the decoder's ops, for this step's rows and spans.
  kernels::Op fit(const Instruction& instruction) const;

 private:
  void add_pages(const ChunkInput& input, int32_t first_row, int32_t group);
  int64_t span_count() const { return std::ssize(sequence_spans_) / capacity_.groups.count(); }
  void find_row_ends(std::span<const ChunkInput> chunks);

  const ModelSpec& spec_;
  const DeviceLayout& layout_;
  Capacity capacity_;
  std::vector<int32_t> tokens_;
  std::vector<int32_t> positions_;
  std::vector<GridPosition> grid_;
  std::vector<int32_t> slots_;  // [group][row]
  std::vector<int32_t> adapters_;
  std::vector<int32_t> row_ends_;  // Empty unless a row sees later ones.
  std::vector<int32_t> block_table_;
  std::vector<SlotId> state_slots_;
  std::vector<kernels::AttentionSpan> sequence_spans_;  // [group][chunk]
  std::vector<kernels::AttentionSpan> memory_spans_;
  kernels::SpanBounds sequence_bounds_;
  kernels::SpanBounds memory_bounds_;
};

}  // namespace plimsoll
