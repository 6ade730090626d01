// A query is one head of one row. A batch of the queries that share a KV head goes through the tokens together, so
// that each key and value comes from memory once.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "kernels/cpu/operations.hpp"

namespace plimsoll::kernels::cpu {

inline constexpr int64_t kBatchQueries = 16 * kTileRows;

inline int64_t heads_per_kv_head(const Attention& op) { return op.heads / op.cache.heads; }

// From `begin` up to, but without, `end`.
struct Interval {
  int64_t begin = 0;
  int64_t end = 0;

  int64_t size() const { return end - begin; }
  bool is_empty() const { return begin >= end; }
  // The part that lies in the `length` items from `start`, counted from there.
  Interval within(int64_t start, int64_t length) const {
    return {std::clamp<int64_t>(begin - start, 0, length), std::clamp<int64_t>(end - start, 0, length)};
  }
  // The pieces of this length that it reaches into, and those that it fills.
  Interval touched(int64_t piece) const {
    return is_empty() ? Interval{} : Interval{begin / piece, divide_up(end, piece)};
  }
  Interval filled(int64_t piece) const {
    const Interval pieces = {divide_up(begin, piece), end / piece};
    return pieces.is_empty() ? Interval{} : pieces;
  }
};

struct Batch {
  const Attention& op;
  AttentionSpan span;
  int64_t kv_head = 0;
  int64_t first_query = 0;  // A span's queries are numbered by row, then by head.
  int64_t queries = 0;

  int64_t row(int64_t query) const { return span.first_row + (first_query + query) / heads_per_kv_head(op); }
  int64_t head(int64_t query) const {
    return kv_head * heads_per_kv_head(op) + (first_query + query) % heads_per_kv_head(op);
  }
  float* place_in(const Rows& rows, int64_t query) const {
    return row_of(rows, row(query)) + head(query) * op.cache.head_width;
  }

  int64_t page_number(int64_t page) const { return pointer_to<int32_t>(op.block_table)[span.first_page + page]; }

  // Neither end ever falls from one query to the next.
  Interval tokens_seen_by(int64_t query) const {
    if (!op.causal) return {0, span.tokens};
    const int64_t end = row(query) - span.first_row + span.tokens - span.rows + 1;
    return {op.sliding_window > 0 ? std::max<int64_t>(0, end - op.sliding_window) : 0,
            op.row_ends ? pointer_to<int32_t>(op.row_ends)[row(query)] : end};
  }
  Interval tokens_seen() const { return {tokens_seen_by(0).begin, tokens_seen_by(queries - 1).end}; }
};

// What a query is multiplied by, so that its scores are in powers of two, or ready for `cap_scores`.
float score_factor(const Attention& op);
void cap_scores(const VectorKernels& vectors, const Attention& op, float* scores, int64_t count);

// The pages to prefetch: after a batch's last come the first of the batch that its thread is likely to take next.
class UpcomingPages {
 public:
  UpcomingPages(const Batch& batch, const Batch& next);
  Address at(int64_t page) const;

 private:
  Batch batch_;
  int64_t end_page_;
  Batch next_;
  Interval next_pages_;
};

// Tiles of equal width, one after another.
struct Tiles {
  float* words;
  int64_t width;

  float* tile(int64_t index) const { return words + index * kTileRows * width; }
  float* row(int64_t index) const { return tile(index / kTileRows) + tile_row_offset(index % kTileRows); }
};

struct BatchScratch {
  BatchScratch(const Attention& op, Carver carver);

  Tiles queries;
  Tiles sums;
  RunningSoftmax* softmaxes;
  float* scores;  // Of one tile, for one block.
  // A block's keys and values, each as one run of panels.
  std::byte* keys;
  std::byte* values;
  int64_t bytes;
};

// Some tokens' share of one query's softmax: the sum of 2^(score - peak), which is zero if there are none.
struct PartialSoftmax {
  float peak = 0;
  float total = 0;
};

// Takes tokens a block at a time, with a running softmax. Blocks start at fixed positions, so each query meets the same
// arithmetic whichever batch it is in.
class BatchAttention {
 public:
  BatchAttention(const Context& context, const BatchScratch& scratch, const Batch& batch, const Batch& next);

  // Starts afresh, and goes through the blocks that hold these tokens.
  void attend(Interval tokens);
  // Also writes the sum of the values, each times 2^(score - peak).
  PartialSoftmax result(int64_t query, float* sums) const;

 private:
  int64_t rows_in(int64_t tile) const { return std::min(kTileRows, batch_.queries - tile * kTileRows); }
  int64_t last_in(int64_t tile) const { return tile * kTileRows + rows_in(tile) - 1; }

  // Tokens, groups and pages are counted from the block's first.
  Interval seen_by(int64_t query) const { return tokens_[query].within(block_start_, kAttentionBlockTokens); }
  float* scores_of(int64_t query) const { return scratch_.scores + tile_row_offset(query % kTileRows); }
  Interval seen_by_batch() const { return {seen_by(0).begin, seen_by(batch_.queries - 1).end}; }
  Interval seen_by_any(int64_t tile) const { return {seen_by(tile * kTileRows).begin, seen_by(last_in(tile)).end}; }
  Interval groups_seen_by_all(int64_t tile) const {
    return Interval{seen_by(last_in(tile)).begin, seen_by(tile * kTileRows).end}.filled(kGroupSteps);
  }

  int64_t page_number(int64_t page) const;
  const uint16_t* key_panel(int64_t page, int64_t panel) const;
  const uint16_t* value_panel(int64_t page, int64_t panel) const;
  Address upcoming_page(int64_t page) const;
  const void* upcoming_half_page(int64_t half) const;

  void prefetch_block() const;
  void gather(const uint16_t* panel, int64_t groups, std::byte* to) const;
  void gather_block() const;
  void prefetch_share_of_next_block(int64_t tile) const;
  void multiply_stored(Matmul matmul, int64_t rows, int64_t panels) const;
  void multiply_gathered(Matmul matmul, int64_t rows, int64_t panels) const;

  void attend_block(int64_t tile) const;
  void score_stored(int64_t tile) const;
  void score_gathered(int64_t tile) const;
  void fold_scores(int64_t tile) const;
  void add_values_stored(int64_t tile) const;
  void add_values_gathered(int64_t tile) const;
  void add_values_of(int64_t query, Interval tokens) const;
  void add_leading_values(int64_t tile) const;
  void add_trailing_values(int64_t tile) const;

  const MatmulKernels& matmuls_;
  const FormatKernels& kernels_;
  const VectorKernels& vectors_;
  PackedCache cache_;
  BatchScratch scratch_;
  Batch batch_;
  UpcomingPages upcoming_;
  int64_t width_;
  int64_t tiles_;
  bool gathers_;  // Many queries are worth a copy of each block, in the order and form that the kernels like best.
  int64_t gathered_weight_bytes_;
  std::array<Interval, kBatchQueries> tokens_;
  int64_t block_start_ = 0;
};

}  // namespace plimsoll::kernels::cpu
