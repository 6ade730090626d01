// cuDNN reads whole tiles of tokens, and multiplies the values of those that it masks by zero. So every entry of a
// table must lead to a page, and every number on that page must be finite, whether or not it was ever written.
#include "kernels/cuda/attention/spans.hpp"
#include "kernels/cuda/cudnn/batch.hpp"

namespace plimsoll::kernels::cuda {
namespace {

constexpr int kThreads = 128;
constexpr int kSequenceRows = kSdpaRows;

struct Batch {
  Spans spans;
  CacheView cache;
  BatchChoice choice;
  SdpaOperands operands;
  int size;
  int table_length;
  int rows;
  int query_stride;
  int output_stride;
};

// Only what is not finite changes, so another span that does see these places gets the same values.
__device__ void clear_unseen(const CacheView& cache, uint4* panel, const Interval& seen) {
  const uint32_t exponent = cache.format == KvFormat::bf16 ? 0x7F80 : 0x7C00;
  const auto finite = [exponent](uint32_t pair) {
    const uint32_t low = (pair & exponent) == exponent ? 0 : 0xFFFFU;
    return pair & ((pair >> 16 & exponent) == exponent ? low : low | 0xFFFF0000U);
  };
  for (auto i = static_cast<int>(threadIdx.x); i < cache.panel_units; i += static_cast<int>(blockDim.x)) {
    if (seen.holds(i / cache.row_units)) continue;
    const uint4 words = panel[i];
    panel[i] = {finite(words.x), finite(words.y), finite(words.z), finite(words.w)};
  }
}

// A block for each KV head of each sequence, and one more sequence for the last offsets.
__global__ void __launch_bounds__(kThreads) describe_sequences(const Batch batch) {
  const Spans& spans = batch.spans;
  const SdpaOperands& to = batch.operands;
  const auto index = static_cast<int>(blockIdx.x);
  const auto head = static_cast<int>(blockIdx.y);
  const int sequence = batch.choice.first_sequence + index;
  const FoundPart found = spans.find(sequence, [&](const AttentionSpan& span) {
    return Counts{span.rows >= batch.choice.least_rows ? (span.rows + kSequenceRows - 1) / kSequenceRows : 0, 0};
  });
  const AttentionSpan& span = found.span;
  const bool is_empty = span.rows == 0;
  const int first_row = (sequence - found.before.parts) * kSequenceRows;
  const Interval rows = is_empty ? Interval() : Interval{first_row, min(first_row + kSequenceRows, span.rows)};
  const Interval tokens = is_empty ? Interval() : spans.seen_by(span, rows);
  const Interval pages = pages_of(tokens);

  if (head == 0 && threadIdx.x == 0) {
    const int start = is_empty ? batch.rows : span.first_row + rows.begin;
    to.query_offsets[index] = start * batch.query_stride;
    to.output_offsets[index] = start * batch.output_stride;
    if (index < batch.size) {
      to.row_counts[index] = rows.size();
      // Masks count back from the last token, so the pages before a sliding window can be left out.
      to.token_counts[index] = tokens.end - pages.begin * kPanelTokens;
    }
  }
  if (index == batch.size) return;
  int32_t* table = to.block_table + int64_t{index} * batch.table_length;
  for (auto i = static_cast<int>(blockIdx.y * blockDim.x + threadIdx.x); i < batch.table_length;
       i += static_cast<int>(gridDim.y * blockDim.x)) {
    const int page = pages.size() > 0 ? spans.stored_page(span, min(pages.begin + i, pages.end - 1)) : 0;
    table[i] =
        static_cast<int32_t>(batch.cache.offset_of(page) / (int64_t{batch.cache.heads} * batch.cache.panel_units));
  }

  if (pages.size() == 0) return;
  const auto clear = [&](int page) {
    const Interval seen = spans.seen_by(span, {0, span.rows}) - page * kPanelTokens;
    if (seen.begin <= 0 && seen.end >= kPanelTokens) return;
    clear_unseen(batch.cache, batch.cache.keys(spans.stored_page(span, page), head), seen);
    clear_unseen(batch.cache, batch.cache.values(spans.stored_page(span, page), head), seen);
  };
  clear(pages.begin);
  if (pages.size() > 1) clear(pages.end - 1);
}

}  // namespace

SdpaOperands describe_batch(const Context& context, const Attention& op, const SdpaShape& shape,
                            const BatchChoice& choice) {
  const SdpaRoom room = sdpa_room(shape.batch, shape.table_length);
  const auto integers = [&](int64_t offset) { return reinterpret_cast<int32_t*>(context.workspace + offset); };
  const int64_t aligned_start =
      round_up(static_cast<int64_t>(address_of(context.workspace).value), kSdpaAlignmentBytes);
  const SdpaOperands operands = {.queries = pointer_to<void>(op.queries.data),
                                 .keys = pointer_to<void>(op.cache.data),
                                 .values = pointer_to<void>(op.cache.data + page_bytes(op.cache) / kBlocksPerPage),
                                 .output = pointer_to<void>(op.output.data),
                                 .query_offsets = integers(room.query_offsets),
                                 .output_offsets = integers(room.output_offsets),
                                 .row_counts = integers(room.row_counts),
                                 .token_counts = integers(room.token_counts),
                                 .block_table = integers(room.block_table),
                                 .workspace = pointer_to<void>({static_cast<uintptr_t>(aligned_start)})};
  launch<describe_sequences>(context, {{blocks_for(shape.batch + 1), blocks_for(op.cache.heads)}, kThreads},
                             Batch{Spans(op), CacheView(op.cache), choice, operands, static_cast<int>(shape.batch),
                                   static_cast<int>(shape.table_length), static_cast<int>(op.queries.count),
                                   static_cast<int>(op.queries.stride), static_cast<int>(op.output.stride)});
  return operands;
}

}  // namespace plimsoll::kernels::cuda
