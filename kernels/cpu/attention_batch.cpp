#include "kernels/cpu/attention_batch.hpp"

#include <cstring>
#include <limits>
#include <numbers>
#include <numeric>

namespace plimsoll::kernels::cpu {
namespace {

constexpr int64_t kPageGroups = kPageTokens / kGroupSteps;
constexpr int64_t kPageScoreWords = kPageTokens * kTileRows;

int64_t max_batch_rows(const Attention& op) {
  return std::min(kBatchQueries, round_up(op.queries.count * heads_per_kv_head(op), kTileRows));
}

Tiles take_tiles(const Attention& op, int64_t width, Carver& carver) {
  return {carver.take<float>(max_batch_rows(op) * width), width};
}

int64_t gathered_bytes(const Attention& op) {
  if (op.cache.format != KvFormat::f16 || op.queries.count * heads_per_kv_head(op) < kManyRows) return 0;
  return kAttentionBlockTokens * round_up(op.cache.head_width, kPanelOutputs) * int64_t{sizeof(float)};
}

void advance_to_next_strip(Matmul& matmul) {
  matmul.panel = static_cast<const std::byte*>(matmul.panel) + matmul.panels * matmul.panel_stride_bytes;
  matmul.sums = static_cast<float*>(matmul.sums) + matmul.panels * kPanelSumWords;
}

void hide_scores(float* tile_row, Interval tokens) {
  for (int64_t token = tokens.begin; token < tokens.end; ++token) {
    tile_row[tile_word_offset(token)] = -std::numeric_limits<float>::infinity();
  }
}

}  // namespace

float score_factor(const Attention& op) {
  return op.scale * (op.soft_cap > 0 ? 1 / op.soft_cap : std::numbers::log2e_v<float>);
}

void cap_scores(const VectorKernels& vectors, const Attention& op, float* scores, int64_t count) {
  const float cap = op.soft_cap * std::numbers::log2e_v<float>;
  vectors.activate(scores, count, Activation::tanh, nullptr, scores);
  std::transform(scores, scores + count, scores, [cap](float score) { return score * cap; });
}

UpcomingPages::UpcomingPages(const Batch& batch, const Batch& next)
    : batch_(batch),
      end_page_(batch.tokens_seen().touched(kPageTokens).end),
      next_(next),
      next_pages_(next.tokens_seen().touched(kPageTokens)) {}

Address UpcomingPages::at(int64_t page) const {
  const PackedCache cache(batch_.op.cache);
  if (page < end_page_) return cache.page_at(batch_.kv_head, batch_.page_number(page));
  if (next_pages_.is_empty()) return cache.page_at(0, 0);
  return cache.page_at(next_.kv_head,
                       next_.page_number(std::min(next_pages_.begin + page - end_page_, next_pages_.end - 1)));
}

BatchScratch::BatchScratch(const Attention& op, Carver carver)
    : queries(take_tiles(op, op.cache.head_width, carver)),
      sums(take_tiles(op, round_up(op.cache.head_width, kPanelOutputs), carver)),
      softmaxes(carver.take<RunningSoftmax>(max_batch_rows(op) / kTileRows)),
      scores(carver.take<float>(kBlockPages * kPageScoreWords)),
      keys(carver.take<std::byte>(gathered_bytes(op))),
      values(carver.take<std::byte>(gathered_bytes(op))),
      bytes(carver.used_bytes()) {}

BatchAttention::BatchAttention(const Context& context, const BatchScratch& scratch, const Batch& batch,
                               const Batch& next)
    : matmuls_(context.matmuls),
      kernels_(context.matmuls[WeightFormat::f16]),
      vectors_(context.vectors),
      cache_(batch.op.cache),
      scratch_(scratch),
      batch_(batch),
      upcoming_(batch, next),
      width_(batch.op.cache.head_width),
      tiles_(divide_up(batch.queries, kTileRows)),
      gathers_(batch.queries >= kManyRows),
      gathered_weight_bytes_(kernels_.widens() ? sizeof(float) : sizeof(uint16_t)) {
  const float factor = score_factor(batch.op);
  for (int64_t query = 0; query < batch.queries; ++query) {
    prefetch_floats(batch.place_in(batch.op.queries, query), width_);
  }
  for (int64_t query = 0; query < batch.queries; ++query) {
    prefetch_floats(batch.place_in(batch.op.output, query), width_);
    tokens_[query] = batch.tokens_seen_by(query);
    vectors_.pack_row(batch.place_in(batch.op.queries, query), width_, factor, scratch_.queries.row(query));
  }
}

void BatchAttention::attend(Interval tokens) {
  RunningSoftmax empty = {};
  std::fill_n(empty.peaks, kGroupSteps, std::numeric_limits<float>::lowest());
  std::fill_n(scratch_.softmaxes, tiles_, empty);
  std::fill(scratch_.sums.tile(0), scratch_.sums.tile(tiles_), 0.0F);

  const Interval blocks = tokens.touched(kAttentionBlockTokens);
  for (int64_t block = blocks.begin; block < blocks.end; ++block) {
    block_start_ = block * kAttentionBlockTokens;
    if (gathers_) {
      gather_block();
    } else if (block_start_ <= tokens_[0].begin) {
      prefetch_block();  // Another thread may have had the batch before.
    }
    for (int64_t tile = 0; tile < tiles_; ++tile) {
      if (!seen_by_any(tile).is_empty()) attend_block(tile);
    }
  }
}

// A tile goes through a whole block at once, so that its scores never leave the first-level cache.
void BatchAttention::attend_block(int64_t tile) const {
  if (gathers_) prefetch_share_of_next_block(tile);
  gathers_ ? score_gathered(tile) : score_stored(tile);
  fold_scores(tile);
  add_leading_values(tile);
  gathers_ ? add_values_gathered(tile) : add_values_stored(tile);
  add_trailing_values(tile);
}

PartialSoftmax BatchAttention::result(int64_t query, float* sums) const {
  const float* row = scratch_.sums.row(query);
  for (int64_t column = 0; column < width_; column += kGroupSteps) {
    std::memcpy(sums + column, row + tile_word_offset(column), kGroupSteps * sizeof(float));
  }
  const RunningSoftmax& softmax = scratch_.softmaxes[query / kTileRows];
  const auto& totals = softmax.totals[query % kTileRows];
  return {softmax.peaks[query % kTileRows], std::accumulate(totals, totals + kGroupSteps, 0.0F)};
}

int64_t BatchAttention::page_number(int64_t page) const {
  return batch_.page_number(block_start_ / kPageTokens + page);
}

// A page of the next block.
Address BatchAttention::upcoming_page(int64_t page) const {
  return upcoming_.at(block_start_ / kPageTokens + kBlockPages + page);
}

const uint16_t* BatchAttention::key_panel(int64_t page, int64_t panel) const {
  return cache_.keys(batch_.kv_head, page_number(page)) + panel * cache_.key_panel_weights();
}

const uint16_t* BatchAttention::value_panel(int64_t page, int64_t panel) const {
  return cache_.values(batch_.kv_head, page_number(page)) + panel * kValuePanelWeights;
}

// Memory is read fastest in order, so the matmuls of a block fetch the next one from its start to its end.
const void* BatchAttention::upcoming_half_page(int64_t half) const {
  return pointer_to<void>(upcoming_page(half / 2) + half % 2 * cache_.page_bytes() / 2);
}

void BatchAttention::prefetch_block() const {
  const Interval pages = seen_by_batch().touched(kPageTokens);
  for (int64_t page = pages.begin; page < pages.end; ++page) {
    prefetch(cache_.page_at(batch_.kv_head, page_number(page)), cache_.page_bytes());
  }
}

void BatchAttention::gather(const uint16_t* panel, int64_t groups, std::byte* to) const {
  if (kernels_.widens()) return kernels_.widen(panel, groups, to);
  std::memcpy(to, panel, groups * kPanelGroupWeights * sizeof(uint16_t));
}

void BatchAttention::gather_block() const {
  const Interval pages = seen_by_batch().touched(kPageTokens);
  for (int64_t page = pages.begin; page < pages.end; ++page) {
    gather(key_panel(page, 0), kPageKeyPanels * width_ / kGroupSteps,
           scratch_.keys + page * kPageTokens * width_ * gathered_weight_bytes_);
    for (int64_t panel = 0; panel < cache_.value_panels(); ++panel) {
      gather(value_panel(page, panel), kPageGroups,
             scratch_.values + (panel * kBlockPages + page) * kValuePanelWeights * gathered_weight_bytes_);
    }
  }
}

void BatchAttention::prefetch_share_of_next_block(int64_t tile) const {
  const int64_t tiles_per_page = tiles_ / kBlockPages;
  if (tile >= tiles_per_page * kBlockPages) return;
  const int64_t share_bytes = round_up(divide_up(cache_.page_bytes(), tiles_per_page), kLineBytes);
  prefetch<CacheLevel::second>(upcoming_page(tile % kBlockPages) + tile / kBlockPages * share_bytes, share_bytes);
}

// These two take a strip at a time. `matmul` describes the first panel.
void BatchAttention::multiply_stored(Matmul matmul, int64_t rows, int64_t panels) const {
  for (; panels > 0; panels -= matmul.panels) {
    matmul.panels = std::min(panels, kernels_.stored_strip_panels[rows - 1]);
    kernels_.stored[rows - 1](matmul);
    matmul.upcoming = static_cast<const std::byte*>(matmul.upcoming) + matmul.panels * matmul.panel_stride_bytes;
    advance_to_next_strip(matmul);
  }
}

void BatchAttention::multiply_gathered(Matmul matmul, int64_t rows, int64_t panels) const {
  for (; panels > 0; panels -= matmul.panels) {
    matmul.panels = std::min(panels, matmuls_.many_rows_strip_panels);
    kernels_.many_rows[rows - 1](matmul);
    advance_to_next_strip(matmul);
  }
}

// Scores of unseen tokens may be anything. Each has a lane to itself, and fold_scores overwrites it.
void BatchAttention::score_stored(int64_t tile) const {
  const Interval pages = seen_by_any(tile).touched(kPageTokens);
  for (int64_t page = pages.begin; page < pages.end; ++page) {
    multiply_stored({.tile = scratch_.queries.tile(tile),
                     .panel = key_panel(page, 0),
                     .panel_stride_bytes = cache_.key_panel_weights() * 2,
                     .groups = width_ / kGroupSteps,
                     .sums = scratch_.scores + page * kPageScoreWords,
                     .upcoming = upcoming_half_page(page)},
                    rows_in(tile), kPageKeyPanels);
  }
}

void BatchAttention::score_gathered(int64_t tile) const {
  const Interval panels = seen_by_any(tile).touched(kPanelOutputs);
  const int64_t panel_bytes = cache_.key_panel_weights() * gathered_weight_bytes_;
  multiply_gathered({.tile = scratch_.queries.tile(tile),
                     .panel = scratch_.keys + panels.begin * panel_bytes,
                     .panel_stride_bytes = panel_bytes,
                     .groups = width_ / kGroupSteps,
                     .sums = scratch_.scores + panels.begin * kPanelSumWords,
                     .upcoming = scratch_.sums.tile(tile)},
                    rows_in(tile), panels.size());
}

// A score of minus infinity leaves every bit of a softmax as it was.
void BatchAttention::fold_scores(int64_t tile) const {
  const Interval groups = seen_by_any(tile).touched(kGroupSteps);
  if (batch_.op.soft_cap > 0) {
    cap_scores(vectors_, batch_.op, scratch_.scores + groups.begin * kTileGroupWords, groups.size() * kTileGroupWords);
  }
  const bool hides_some = groups_seen_by_all(tile).size() < groups.size();
  for (int64_t query = tile * kTileRows; hides_some && query <= last_in(tile); ++query) {
    const Interval seen = seen_by(query);
    hide_scores(scores_of(query), {groups.begin * kGroupSteps, seen.begin});
    hide_scores(scores_of(query), {seen.end, groups.end * kGroupSteps});
  }
  vectors_.fold_scores(scratch_.scores + groups.begin * kTileGroupWords, rows_in(tile), groups.size(),
                       scratch_.softmaxes[tile], scratch_.sums.tile(tile), width_);
}

void BatchAttention::add_values_stored(int64_t tile) const {
  const Interval groups = groups_seen_by_all(tile);
  const Interval pages = groups.touched(kPageGroups);
  for (int64_t page = pages.begin; page < pages.end; ++page) {
    const Interval in_page = groups.within(page * kPageGroups, kPageGroups);
    multiply_stored({.tile = scratch_.scores + page * kPageScoreWords + in_page.begin * kTileGroupWords,
                     .panel = value_panel(page, 0) + in_page.begin * kPanelGroupWeights,
                     .panel_stride_bytes = kValuePanelWeights * 2,
                     .groups = in_page.size(),
                     .sums = scratch_.sums.tile(tile),
                     .resume = true,
                     .upcoming = upcoming_half_page(pages.end + page)},
                    rows_in(tile), cache_.value_panels());
  }
}

void BatchAttention::add_values_gathered(int64_t tile) const {
  const Interval groups = groups_seen_by_all(tile);
  multiply_gathered({.tile = scratch_.scores + groups.begin * kTileGroupWords,
                     .panel = scratch_.values + groups.begin * kPanelGroupWeights * gathered_weight_bytes_,
                     .panel_stride_bytes = kBlockPages * kValuePanelWeights * gathered_weight_bytes_,
                     .groups = groups.size(),
                     .sums = scratch_.sums.tile(tile),
                     .resume = true,
                     .upcoming = scratch_.queries.tile(tile + 1 < tiles_ ? tile + 1 : 0)},
                    rows_in(tile), cache_.value_panels());
}

// A weight of zero would not hide a NaN. So the tokens before and after the groups that a whole tile sees are
// added for just the queries that see them.
void BatchAttention::add_values_of(int64_t query, Interval tokens) const {
  const Interval pages = tokens.touched(kPageTokens);
  for (int64_t page = pages.begin; page < pages.end; ++page) {
    const Interval steps = tokens.within(page * kPageTokens, kPageTokens);
    for (int64_t panel = 0; panel < cache_.value_panels(); ++panel) {
      matmuls_.add_f16_steps(scores_of(query) + page * kPageScoreWords, value_panel(page, panel), steps.begin,
                             steps.end, scratch_.sums.row(query) + panel * kPanelSumWords);
    }
  }
}

void BatchAttention::add_leading_values(int64_t tile) const {
  const int64_t shared_begin = groups_seen_by_all(tile).begin * kGroupSteps;
  if (seen_by_any(tile).begin >= shared_begin) return;
  for (int64_t query = tile * kTileRows; query <= last_in(tile); ++query) {
    add_values_of(query, {seen_by(query).begin, shared_begin});
  }
}

void BatchAttention::add_trailing_values(int64_t tile) const {
  const int64_t shared_end = groups_seen_by_all(tile).end * kGroupSteps;
  if (seen_by_any(tile).end <= shared_end) return;
  for (int64_t query = tile * kTileRows; query <= last_in(tile); ++query) {
    const Interval seen = seen_by(query);
    add_values_of(query, {std::max(seen.begin, shared_end), seen.end});
  }
}

}  // namespace plimsoll::kernels::cpu
