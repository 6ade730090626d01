// Attention's two matmuls on pairs of int16, and the softmax between them. See IntegerPage for the cache.
#pragma once

#include <algorithm>
#include <limits>

#include "kernels/cpu/dot_math-inl.hpp"

namespace plimsoll::kernels::cpu::PLIMSOLL_DOT_NAMESPACE {

// Outputs are taken two vectors at a time, which with a whole tile hides the latency of adding.
inline constexpr int64_t kTakenOutputs = 2 * kLanes;

// A vector of outputs in some panels.
struct Outputs {
  int64_t offset_bytes;  // Of its first step.
  int64_t step_bytes;
};

template <typename Codes>
inline Outputs outputs_at(int64_t output, int64_t steps, int64_t panel_outputs = kPanelOutputs) {
  const int64_t lane = output & (kPanelOutputs - 1);
  return {((output - lane) * steps + lane) * Codes::kPairBytes, panel_outputs * Codes::kPairBytes};
}

struct ShortCodes {
  static constexpr int64_t kPairBytes = 4;
  PLIMSOLL_DOT_INLINE static Ints read(const int8_t* pairs) { return load<Ints>(pairs); }

  PLIMSOLL_DOT_INLINE static Floats scales_in(const int8_t* pairs) {
    const Ints words = read(pairs);
    const Ints codes = (words & kScaleBitsMask) | (words >> (16 - kScaleBits) & kScaleBitsMask << kScaleBits);
    return as<Floats>((codes + kLeastScaleExponent + 127) << 23 | (codes == kNanScaleCode));
  }

  PLIMSOLL_DOT_TARGET static void read_scales(AttentionTile& tile, int64_t page) {
    const int8_t* keys = tile.pages[page].keys;
    for (int64_t token = 0; token < kPageTokens; token += kLanes) {
      const auto [offset_bytes, step_bytes] = outputs_at<ShortCodes>(token, tile.width / 2);
      store(tile.key_scales + page * kPageTokens + token, scales_in(keys + offset_bytes));
      store(tile.value_scales + page * kPageTokens + token, scales_in(keys + offset_bytes + step_bytes));
    }
  }
};

struct ByteCodes {
  static constexpr int64_t kPairBytes = 2;
  PLIMSOLL_DOT_INLINE static Ints read(const int8_t* pairs) { return widen_pairs(pairs); }

  PLIMSOLL_DOT_TARGET static void read_scales(AttentionTile& tile, int64_t page) {
    std::memcpy(tile.key_scales + page * kPageTokens, tile.pages[page].scales, kPageScaleBytes);
    std::memcpy(tile.value_scales + page * kPageTokens, tile.pages[page].scales + kPageTokens, kPageScaleBytes);
  }
};

// The steps are a multiple of 4.
template <typename Codes, int64_t kRowWords, int64_t kStepWords, int kRows>
PLIMSOLL_DOT_INLINE void add_pair_steps(const int32_t* words, const int8_t* pairs, const Outputs (&outputs)[2],
                                        int64_t steps, AttentionTile& tile, Ints (&sums)[kRows][2]) {
  constexpr int64_t kUnrolledSteps = 4;
  constexpr int64_t kVectorBytes = kLanes * Codes::kPairBytes;
  constexpr int64_t kShareBytes = kUnrolledSteps * 2 * kVectorBytes / kBlockPages;
  const std::array<Address, kBlockPages> upcoming = tile.upcoming;
  const int8_t* first_pairs = pairs + outputs[0].offset_bytes;
  const int8_t* second_pairs = pairs + outputs[1].offset_bytes;
  int64_t offset = tile.upcoming_bytes;
  tile.upcoming_bytes += steps / kUnrolledSteps * kShareBytes;
  for (; steps > 0; steps -= kUnrolledSteps, offset += kShareBytes) {
#pragma GCC unroll 4
    for (const Address page : upcoming) prefetch(page + offset, kShareBytes);
#pragma GCC unroll 4
    for (int step = 0; step < kUnrolledSteps; ++step, words += kStepWords) {
      const Ints first = Codes::read(first_pairs);
      const Ints second = Codes::read(kLanes < kPanelOutputs ? first_pairs + kVectorBytes : second_pairs);
      first_pairs += outputs[0].step_bytes;
      second_pairs += outputs[1].step_bytes;
#pragma GCC unroll 6
      for (int row = 0; row < kRows; ++row) {
        const Ints word = all(words[row * kRowWords]);
        sums[row][0] = add_pairs(sums[row][0], word, first);
        sums[row][1] = add_pairs(sums[row][1], word, second);
      }
    }
  }
}

// Scores of unseen tokens may be anything.
template <typename Codes, int kRows>
PLIMSOLL_DOT_TARGET void score(AttentionTile& tile) {
  const int64_t steps = tile.width / 2;
  for (int64_t token = tile.first_page * kPageTokens; token < tile.end_page * kPageTokens; token += kTakenOutputs) {
    const int64_t page = token / kPageTokens;
    const Outputs outputs[] = {outputs_at<Codes>(token % kPageTokens, steps),
                               outputs_at<Codes>(token % kPageTokens + kLanes, steps)};
    Ints sums[kRows][2];
    clear(sums);
    add_pair_steps<Codes, 1, kTileRows>(tile.queries, tile.pages[page].keys, outputs, steps, tile, sums);
#pragma GCC unroll 12
    for (int i = 0; i < 2 * kRows; ++i) {
      const int64_t first = token + i % 2 * kLanes;
      store(&tile.scores[i / 2][first],
            to_floats(sums[i / 2][i % 2]) * load<Floats>(tile.key_scales + first) * tile.query_scales[i / 2]);
    }
  }
}

// 2^x for x up to 0, to 3 parts in 10^6. It is exactly 1 at 0, and 0 below -64, which keeps subnormal numbers away.
template <int kCount>
PLIMSOLL_DOT_INLINE void apply_power_of_two(Floats (&x)[kCount]) {
  static constexpr float kNearZero[] = {0.00958295224F, 0.0559067858F, 0.240240990F, 0.693124154F, 1};
  constexpr size_t kTerms = std::size(kNearZero);
  Floats fractions[kCount];
  Floats sums[kCount];
#pragma GCC unroll 8
  for (int i = 0; i < kCount; ++i) {
    const Floats exponent = x[i] + (kRounder + 127);
    const Ints is_zero = x[i] < -64;
    fractions[i] = as<Floats>(as<Ints>(x[i] - (exponent - (kRounder + 127))) & ~is_zero);
    x[i] = as<Floats>(as<Ints>(as<Bits>(exponent) << 23) & ~is_zero);
    sums[i] = all(kNearZero[0]);
  }
#pragma GCC unroll 4
  for (size_t term = 1; term < kTerms; ++term) {
#pragma GCC unroll 8
    for (int i = 0; i < kCount; ++i) sums[i] = multiply_add(sums[i], fractions[i], all(kNearZero[term]));
  }
#pragma GCC unroll 8
  for (int i = 0; i < kCount; ++i) x[i] *= sums[i];
}

// A score of minus infinity leaves every bit of a softmax as it was, if its value's scale is finite. Returns the
// scales.
PLIMSOLL_DOT_INLINE const float* hide_unseen(AttentionTile& tile, int64_t row, float* own_scales) {
  const int64_t begin = tile.first_page * kPageTokens;
  const int64_t end = tile.end_page * kPageTokens;
  if (tile.begins[row] <= begin && tile.ends[row] >= end) return tile.value_scales;
  for (int64_t token = begin; token < end; token += kLanes) {
    const Ints tokens = lane_numbers() + static_cast<int32_t>(token);
    const Ints is_unseen = ((tokens - tile.begins[row]) | (tile.ends[row] - 1 - tokens)) >> 31;
    const Ints score = load<Ints>(&tile.scores[row][token]) & ~is_unseen;
    store(&tile.scores[row][token], score | (as<Ints>(all(-std::numeric_limits<float>::infinity())) & is_unseen));
    store(own_scales + token, load<Ints>(tile.value_scales + token) & ~is_unseen);
  }
  return own_scales;
}

inline constexpr int kPageVectors = kPageTokens / kLanes;

PLIMSOLL_DOT_INLINE void raise_peak(AttentionTile& tile, int64_t row) {
  Floats peaks[kPageVectors];
#pragma GCC unroll 8
  for (Floats& peak : peaks) peak = all(tile.peaks[row]);
  for (int64_t page = tile.first_page; page < tile.end_page; ++page) {
#pragma GCC unroll 8
    for (int i = 0; i < kPageVectors; ++i) {
      peaks[i] = Larger::of(peaks[i], load<Floats>(&tile.scores[row][page * kPageTokens + i * kLanes]));
    }
  }
  const float peak = reduce_all<Larger>(peaks)[0];
  tile.corrections[row] = tile.peaks[row] - peak;
  tile.peaks[row] = peak;
}

// Replaces scores with weights, each times its value's scale. The weights' scale makes them add up to an int16, so
// no sum of values overflows.
PLIMSOLL_DOT_INLINE void exponentiate(AttentionTile& tile, int64_t row, const float* value_scales) {
  const float peak = tile.peaks[row];
  Floats totals[kPanelVectors] = {};
  Floats scaled_totals[kPanelVectors] = {};
  for (int64_t token = tile.first_page * kPageTokens; token < tile.end_page * kPageTokens; token += kPageTokens) {
    float* scores = &tile.scores[row][token];
    Floats x[kPageVectors];
#pragma GCC unroll 8
    for (int i = 0; i < kPageVectors; ++i) x[i] = load<Floats>(scores + i * kLanes) - peak;
    apply_power_of_two(x);
#pragma GCC unroll 8
    for (int i = 0; i < kPageVectors; ++i) {
      const Floats scaled = x[i] * load<Floats>(value_scales + token + i * kLanes);
      totals[i % kPanelVectors] += x[i];
      scaled_totals[i % kPanelVectors] += scaled;
      store(scores + i * kLanes, scaled);
    }
  }
  tile.totals[row] = tile.totals[row] * tile.corrections[row] + reduce_all<Sum>(totals)[0];
  tile.weight_scales[row] = std::max(reduce_all<Sum>(scaled_totals)[0], 0x1p-100F) * (1.0F / 32767);
}

PLIMSOLL_DOT_INLINE void round_to_pairs(AttentionTile& tile, int64_t row) {
  const Floats factor = all(1 / tile.weight_scales[row]);
  for (int64_t page = tile.first_page; page < tile.end_page; ++page) {
#pragma GCC unroll 4
    for (int64_t step = 0; step < kPageSteps; step += kLanes) {
      const float* weights = &tile.scores[row][page * kPageTokens + step];
      const auto first = as<Bits>(multiply_add(load<Floats>(weights), factor, all(kRounder)));
      const auto second = as<Bits>(multiply_add(load<Floats>(weights + kPageSteps), factor, all(kRounder)));
      store(&tile.weights[row][page * kPageSteps + step], pair_of(first, second));
    }
  }
}

// Each stage takes all the rows, so that one row's chain of dependent instructions overlaps the next one's.
PLIMSOLL_DOT_TARGET inline void weigh(AttentionTile& tile) {
  alignas(kAlignmentBytes) float own_scales[kTileRows][kAttentionBlockTokens];
  const float* value_scales[kTileRows];
  for (int64_t row = 0; row < tile.rows; ++row) {
    value_scales[row] = hide_unseen(tile, row, own_scales[row]);
    raise_peak(tile, row);
  }
  for (int64_t row = 0; row < tile.rows; ++row) {
    Floats correction[] = {all(tile.corrections[row])};
    apply_power_of_two(correction);
    tile.corrections[row] = correction[0][0];
  }
  for (int64_t row = 0; row < tile.rows; ++row) exponentiate(tile, row, value_scales[row]);
  for (int64_t row = 0; row < tile.rows; ++row) round_to_pairs(tile, row);
}

// Lanes past the last column read something else in the page, and their sums are never used.
template <typename Codes>
inline Outputs columns_at(int64_t column, int64_t width) {
  if (column >= width) column = 0;
  return outputs_at<Codes>(column, kPageSteps, std::min(kPanelOutputs, width - (column & -kPanelOutputs)));
}

template <typename Codes, int kRows>
PLIMSOLL_DOT_TARGET void add_values(AttentionTile& tile) {
  const int64_t width = tile.width;
  const int64_t stride = round_up(width, kPanelOutputs);
  for (int64_t column = 0; column < width; column += kTakenOutputs) {
    const Outputs outputs[] = {columns_at<Codes>(column, width), columns_at<Codes>(column + kLanes, width)};
    Ints sums[kRows][2];
    clear(sums);
    for (int64_t page = tile.first_page; page < tile.end_page; ++page) {
      add_pair_steps<Codes, kBlockPages * kPageSteps, 1>(&tile.weights[0][page * kPageSteps], tile.pages[page].values,
                                                         outputs, kPageSteps, tile, sums);
    }
    float* const output = tile.sums + column;
#pragma GCC unroll 12
    for (int i = 0; i < 2 * kRows; ++i) {
      if (i % 2 == 1 && kTakenOutputs > kPanelOutputs && column + kLanes >= width) continue;
      float* place = output + i / 2 * stride + i % 2 * kLanes;
      const Floats earlier = load<Floats>(place) * tile.corrections[i / 2];
      store(place, multiply_add(to_floats(sums[i / 2][i % 2]), all(tile.weight_scales[i / 2]), earlier));
    }
  }
}

}  // namespace plimsoll::kernels::cpu::PLIMSOLL_DOT_NAMESPACE
