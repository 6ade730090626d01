#include <algorithm>
#include <array>
#include <numbers>

#include "kernels/cpu/integer_attention.hpp"

namespace plimsoll::kernels::cpu {
namespace {

void score_page(const Context& context, const AttentionWeights& op, const float* queries, int64_t rows, int64_t page,
                float* scores) {
  const PackedCache cache(op.cache);
  for (int64_t panel = 0; panel < kPageKeyPanels; ++panel) {
    context.matmuls[WeightFormat::f16].stored[rows - 1](
        {.tile = queries,
         .panel = cache.keys(op.head, page) + panel * cache.key_panel_weights(),
         .groups = op.cache.head_width / kGroupSteps,
         .sums = scores + panel * kPanelSumWords,
         .upcoming = cache.keys(op.head, page) + (panel + 1) * cache.key_panel_weights()});
  }
}

// Writes one tile's scores, in powers of two, to the output.
void score(const Context& context, const AttentionWeights& op, int64_t first_row, int64_t rows) {
  alignas(kAlignmentBytes) std::array<float, kTileRows * kMaxHeadWidth> queries;
  alignas(kAlignmentBytes) std::array<float, kPageKeyPanels * kPanelSumWords> sums;
  for (int64_t r = 0; r < rows; ++r) {
    context.vectors.pack_row(row_of(op.queries, first_row + r), op.cache.head_width,
                             op.scale * std::numbers::log2e_v<float>, queries.data() + tile_row_offset(r));
  }

  for (int64_t token = 0; token < op.output.width; token += kPanelOutputs) {
    if (token % kPageTokens == 0)
      score_page(context, op, queries.data(), rows, op.first_page + token / kPageTokens, sums.data());
    context.vectors.finish_tile({.sums = sums.data() + tile_word_offset(token % kPageTokens),
                                 .rows = rows,
                                 .columns = std::min(kPanelOutputs, op.output.width - token),
                                 .output = row_of(op.output, first_row) + token,
                                 .output_stride = op.output.stride});
  }
}

void score_integers(const Context& context, const AttentionWeights& op, int64_t first_row, int64_t rows) {
  std::array<int32_t, kTileRows * kMaxHeadWidth / 2> queries;
  std::array<float, kTileRows> scales;
  for (int64_t r = 0; r < rows; ++r) {
    scales[r] = round_query(context.vectors, row_of(op.queries, first_row + r), op.cache.head_width,
                            op.scale * std::numbers::log2e_v<float>, &queries[r]);
  }

  const PackedCache cache(op.cache);
  const AttentionKernels& kernels = context.dots.attention(op.cache.format);
  AttentionTile tile = {
      .width = op.cache.head_width, .end_page = 1, .queries = queries.data(), .query_scales = scales.data()};
  for (int64_t token = 0; token < op.output.width; token += kPageTokens) {
    const int64_t page = op.first_page + token / kPageTokens;
    tile.pages[0] = cache.integers_at(cache.page_at(op.head, page));
    const Address next_keys = address_of(cache.integers_at(cache.page_at(op.head, page + 1)).keys);
    for (int64_t i = 0; i < kBlockPages; ++i) tile.upcoming[i] = next_keys + i * cache.page_bytes() / (2 * kBlockPages);
    tile.upcoming_bytes = 0;
    kernels.read_scales(tile, 0);
    kernels.score[rows - 1](tile);
    for (int64_t r = 0; r < rows; ++r) {
      std::copy_n(tile.scores[r], std::min(kPageTokens, op.output.width - token),
                  row_of(op.output, first_row + r) + token);
    }
  }
}

void softmax(const VectorKernels& vectors, float* scores, int64_t count) {
  const float peak = vectors.largest(scores, count);
  vectors.scale_powers(scores, count, peak, 1, static_cast<float>(1 / vectors.sum_powers(scores, count, peak, 1)));
}

}  // namespace

void run(const Context& context, const AttentionWeights& op) {
  context.pool.for_each_range(op.output.count, kTileRows, [&](int64_t begin, int64_t end) {
    (PackedCache(op.cache).has_integers() ? score_integers : score)(context, op, begin, end - begin);
    for (int64_t row = begin; row < end; ++row) softmax(context.vectors, row_of(op.output, row), op.output.width);
  });
}

}  // namespace plimsoll::kernels::cpu
