#include "kernels/cpu/integer_attention.hpp"

#include <cmath>
#include <cstring>
#include <limits>
#include <numbers>

namespace plimsoll::kernels::cpu {

float round_query(const VectorKernels& vectors, const float* query, int64_t width, float factor, int32_t* pairs) {
  const float scale = std::max(vectors.length(query, width), 0x1p-50F) / kMaxCodesLength;
  std::array<int16_t, kMaxHeadWidth> codes;
  vectors.round_to_int16(query, width, scale, codes.data());
  for (int64_t pair = 0; pair < width / 2; ++pair) std::memcpy(pairs + pair * kTileRows, &codes[2 * pair], 4);
  return scale * factor;
}

IntegerAttention::IntegerAttention(const Context& context, const BatchScratch& scratch, const Batch& batch,
                                   const Batch& next)
    : kernels_(context.dots.attention(batch.op.cache.format)),
      vectors_(context.vectors),
      cache_(batch.op.cache),
      scratch_(scratch),
      batch_(batch),
      upcoming_(batch, next),
      tiles_(divide_up(batch.queries, kTileRows)) {
  tile_.width = batch.op.cache.head_width;
  for (int64_t query = 0; query < batch.queries; ++query) {
    prefetch_floats(batch.place_in(batch.op.queries, query), tile_.width);
  }
  for (int64_t query = 0; query < batch.queries; ++query) {
    prefetch_floats(batch.place_in(batch.op.output, query), tile_.width);
    tokens_[query] = batch.tokens_seen_by(query);
    query_scales_[query] = round_query(vectors_, batch.place_in(batch.op.queries, query), tile_.width,
                                       score_factor(batch.op), queries_of(query / kTileRows) + query % kTileRows);
  }
}

void IntegerAttention::attend(Interval tokens) {
  std::fill_n(peaks_.begin(), batch_.queries, std::numeric_limits<float>::lowest());
  std::fill_n(totals_.begin(), batch_.queries, 0.0F);
  std::fill_n(scratch_.sums.words, batch_.queries * scratch_.sums.width, 0.0F);

  const Interval blocks = tokens.touched(kAttentionBlockTokens);
  for (int64_t block = blocks.begin; block < blocks.end; ++block) {
    enter_block(block, tokens.touched(kPageTokens).within(block * kBlockPages, kBlockPages));
    for (int64_t tile = 0; tile < tiles_; ++tile) attend_block(block, tile);
  }
}

PartialSoftmax IntegerAttention::result(int64_t query, float* sums) const {
  std::copy_n(scratch_.sums.words + query * scratch_.sums.width, tile_.width, sums);
  return {peaks_[query], totals_[query]};
}

void IntegerAttention::enter_block(int64_t block, Interval pages) {
  for (int64_t page = pages.begin; page < pages.end; ++page) {
    const Address address = cache_.page_at(batch_.kv_head, batch_.page_number(block * kBlockPages + page));
    // Another thread may have had the batch before.
    if (block * kAttentionBlockTokens <= tokens_[0].begin) prefetch(address, cache_.page_bytes());
    tile_.pages[page] = cache_.integers_at(address);
  }
  for (int64_t page = pages.begin; page < pages.end; ++page) kernels_.read_scales(tile_, page);
}

// The first tile fetches the next block. Where there are many, each takes a share, and none waits for memory.
void IntegerAttention::choose_upcoming(int64_t block, int64_t tile) {
  const int64_t next_page = (block + 1) * kBlockPages;
  const int64_t tiles_per_page = tiles_ / kBlockPages;
  if (tile < tiles_per_page * kBlockPages) {
    const int64_t share_bytes = round_up(divide_up(cache_.page_bytes(), tiles_per_page), kLineBytes);
    prefetch<CacheLevel::second>(upcoming_.at(next_page + tile % kBlockPages) + tile / kBlockPages * share_bytes,
                                 share_bytes);
  }
  // The other tiles' hints are of no use, but cost least where they are already in the cache.
  const bool fetches = tile == 0 && tiles_per_page == 0;
  tile_.upcoming_bytes = fetches && cache_.is_int8() ? 2 * kPageScaleBytes : 0;
  for (int64_t page = 0; page < kBlockPages; ++page) {
    tile_.upcoming[page] = fetches ? upcoming_.at(next_page + page) : address_of(&tile_);
    prefetch(tile_.upcoming[page], tile_.upcoming_bytes);
  }
}

void IntegerAttention::attend_block(int64_t block, int64_t tile) {
  const int64_t first = tile * kTileRows;
  tile_.rows = std::min(kTileRows, batch_.queries - first);
  for (int64_t row = 0; row < tile_.rows; ++row) {
    const Interval seen = tokens_[first + row].within(block * kAttentionBlockTokens, kAttentionBlockTokens);
    tile_.begins[row] = static_cast<int32_t>(seen.begin);
    tile_.ends[row] = static_cast<int32_t>(seen.end);
  }
  const Interval pages = Interval{tile_.begins[0], tile_.ends[tile_.rows - 1]}.touched(kPageTokens);
  if (pages.is_empty()) return;
  tile_.first_page = pages.begin;
  tile_.end_page = pages.end;
  tile_.queries = queries_of(tile);
  tile_.query_scales = &query_scales_[first];
  tile_.peaks = &peaks_[first];
  tile_.totals = &totals_[first];
  tile_.sums = scratch_.sums.tile(tile);
  choose_upcoming(block, tile);

  kernels_.score[tile_.rows - 1](tile_);
  for (int64_t row = 0; batch_.op.soft_cap > 0 && row < tile_.rows; ++row) {
    cap_scores(vectors_, batch_.op, &tile_.scores[row][pages.begin * kPageTokens], pages.size() * kPageTokens);
  }
  kernels_.weigh(tile_);
  kernels_.add_values[tile_.rows - 1](tile_);
}

}  // namespace plimsoll::kernels::cpu
