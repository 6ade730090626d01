// Highway includes this file once for each instruction set.
#include "kernels/cpu/vector_kernels.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <numbers>

#define HWY_TARGET_INCLUDE "kernels/cpu/vector_kernels.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/cpu/attention_kernels-inl.hpp"
#include "kernels/cpu/delta_kernels-inl.hpp"
#include "kernels/cpu/lane_kernels-inl.hpp"
#include "kernels/cpu/logit_kernels-inl.hpp"
#include "kernels/cpu/vector_math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace plimsoll::kernels::cpu::HWY_NAMESPACE {
namespace {

void pack_row(const float* values, int64_t count, float factor, float* tile_row) {
  for (int64_t i = 0; i < round_up(count, kGroupSteps); i += kLanes) {
    hn::Store(load(values, i, count) * all(factor), kFloats, tile_row + tile_word_offset(i));
  }
}

float find_int16_scale(const float* values, int64_t count, float max_sum) {
  Floats peak = all(0);
  Floats even_share = all(0);
  Floats odd_share = all(0);
  for (int64_t i = 0; i < count; i += 2 * kLanes) {
    const Floats even = hn::Abs(load(values, i, count));
    const Floats odd = hn::Abs(load(values, i + kLanes, count));
    peak = hn::Max(peak, hn::Max(even, odd));
    even_share = hn::MulAdd(even, all(1 / max_sum), even_share);
    odd_share = hn::MulAdd(odd, all(1 / max_sum), odd_share);
  }
  // The sum comes first so that a NaN survives, and reaches the outputs.
  return std::max({sum_of(even_share + odd_share), largest_of(peak) / 32767, std::numeric_limits<float>::min()});
}

void layer_norm(const float* input, int64_t count, const float* scale, const float* shift, float epsilon,
                float* output) {
  Floats sums = all(0);
  for (int64_t i = 0; i < count; i += kLanes) sums = sums + load(input, i, count);
  const float mean = sum_of(sums) / static_cast<float>(count);

  Floats squares = all(0);
  for (int64_t i = 0; i < count; i += kLanes) {
    const Floats centered = load(input, i, count, mean) - all(mean);
    squares = squares + centered * centered;
  }
  const Floats inverse_deviation = all(1 / std::sqrt(sum_of(squares) / static_cast<float>(count) + epsilon));

  for (int64_t i = 0; i < count; i += kLanes) {
    const Floats normalized = (load(input, i, count) - all(mean)) * inverse_deviation;
    store(hn::MulAdd(normalized, load(scale, i, count), load(shift, i, count)), output, i, count);
  }
}

void rms_norm(const float* input, int64_t count, const float* scale, float epsilon, float* output) {
  Floats even_squares = all(0);
  Floats odd_squares = all(0);
  for (int64_t i = 0; i < count; i += 2 * kLanes) {
    const Floats even = load(input, i, count);
    const Floats odd = load(input, i + kLanes, count);
    even_squares = hn::MulAdd(even, even, even_squares);
    odd_squares = hn::MulAdd(odd, odd, odd_squares);
  }
  const Floats inverse = all(1 / std::sqrt(sum_of(even_squares + odd_squares) / static_cast<float>(count) + epsilon));
  for (int64_t i = 0; i < count; i += kLanes) {
    store(load(input, i, count) * inverse * load(scale, i, count), output, i, count);
  }
}

constexpr VectorKernels kKernels = {
    .pack_row = pack_row,
    .find_int16_scale = find_int16_scale,
    .quantize_row = quantize_row,
    .finish_tile = finish_tile,
    .fold_scores = fold_scores,
    .delta_step = delta_step,
    .layer_norm = layer_norm,
    .rms_norm = rms_norm,
    .rotate = rotate,
    .add = add,
    .activate = activate,
    .copy_finite = copy_finite,
    .largest = largest,
    .sum_powers = sum_powers,
    .scale_powers = scale_powers,
    .count_at_least = count_at_least,
    .copy_between = copy_between,
    .drop_below = drop_below,
    .length = length,
    .round_to_int16 = round_to_int16,
    .round_to_f16 = round_to_f16,
    .round_to_bf16 = round_to_bf16,
    .find_int8_scale = find_int8_scale,
    .round_to_int8 = round_to_int8,
    .round_to_int4 = round_to_int4,
};

}  // namespace
}  // namespace plimsoll::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace plimsoll::kernels::cpu {

const VectorKernels& portable_vector_kernels() { return HWY_STATIC_DISPATCH(kKernels); }

#if defined(__x86_64__)
const VectorKernels& avx2_vector_kernels() { return N_AVX2::kKernels; }
#endif

}  // namespace plimsoll::kernels::cpu
#endif
