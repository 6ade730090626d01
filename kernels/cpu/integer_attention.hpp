// BatchAttention's counterpart for a cache of integers. Queries and softmax weights are rounded to 16 bits.
#pragma once

#include "kernels/cpu/attention_batch.hpp"

namespace plimsoll::kernels::cpu {

// Writes a row of AttentionTile::queries, and returns its scale. No score then overflows.
float round_query(const VectorKernels& vectors, const float* query, int64_t width, float factor, int32_t* pairs);

class IntegerAttention {
 public:
  IntegerAttention(const Context& context, const BatchScratch& scratch, const Batch& batch, const Batch& next);

  void attend(Interval tokens);
  PartialSoftmax result(int64_t query, float* sums) const;

 private:
  int32_t* queries_of(int64_t tile) const { return reinterpret_cast<int32_t*>(scratch_.queries.tile(tile)); }
  void enter_block(int64_t block, Interval pages);
  void choose_upcoming(int64_t block, int64_t tile);
  void attend_block(int64_t block, int64_t tile);

  const AttentionKernels& kernels_;
  const VectorKernels& vectors_;
  PackedCache cache_;
  BatchScratch scratch_;
  Batch batch_;
  UpcomingPages upcoming_;
  int64_t tiles_;
  // By query.
  std::array<Interval, kBatchQueries> tokens_;
  std::array<float, kBatchQueries> query_scales_;
  std::array<float, kBatchQueries> peaks_;
  std::array<float, kBatchQueries> totals_;
  AttentionTile tile_;
};

}  // namespace plimsoll::kernels::cpu
