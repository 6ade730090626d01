// The part of vector_kernels.cpp that serves attention: the running softmax in f32, and rounding for integers.
#if defined(PLIMSOLL_ATTENTION_KERNELS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef PLIMSOLL_ATTENTION_KERNELS_INL
#undef PLIMSOLL_ATTENTION_KERNELS_INL
#else
#define PLIMSOLL_ATTENTION_KERNELS_INL
#endif

#include <algorithm>
#include <bit>
#include <cmath>

#include "kernels/cpu/vector_kernels.hpp"
#include "kernels/cpu/vector_math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace plimsoll::kernels::cpu::HWY_NAMESPACE {

// Raises the peaks, and gives the factor by which that shrinks each row's earlier weights.
HWY_INLINE void raise_peaks(const float* scores, int64_t rows, int64_t groups, float* peaks, float* corrections) {
  std::copy_n(peaks, kGroupSteps, corrections);
  Floats largest[kTileRows];
  for (int64_t r = 0; r < rows; ++r) largest[r] = all(peaks[r]);
  for (int64_t word = 0; word < groups * kGroupSteps; word += kLanes) {
    for (int64_t r = 0; r < rows; ++r) {
      largest[r] = hn::Max(largest[r], hn::Load(kFloats, scores + tile_word_offset(word) + tile_row_offset(r)));
    }
  }
  for (int64_t r = 0; r < rows; ++r) peaks[r] = largest_of(largest[r]);
  for (int64_t r = 0; r < kGroupSteps; r += kLanes) {
    hn::StoreU(power_of_two(hn::LoadU(kFloats, corrections + r) - hn::Load(kFloats, peaks + r)), kFloats,
               corrections + r);
  }
}

// Replaces the scores of some groups with weights, and adds them to the total in order.
template <int kCount>
HWY_INLINE Floats weigh(float* scores, Floats peak, Floats total) {
  Floats x[kCount];
  for (int i = 0; i < kCount; ++i) x[i] = hn::Load(kFloats, scores + i * kTileGroupWords) - peak;
  apply_power_of_two(x);
  for (int i = 0; i < kCount; ++i) {
    hn::Store(x[i], kFloats, scores + i * kTileGroupWords);
    total = total + x[i];
  }
  return total;
}

inline void fold_scores(float* scores, int64_t rows, int64_t groups, RunningSoftmax& softmax, float* sums,
                        int64_t width) {
  float corrections[kGroupSteps];
  if (rows == kTileRows) {
    raise_peaks(scores, kTileRows, groups, softmax.peaks, corrections);
  } else {
    raise_peaks(scores, rows, groups, softmax.peaks, corrections);
  }
  for (int64_t r = 0; r < rows; ++r) {
    const Floats peak = all(softmax.peaks[r]);
    const Floats correction = all(corrections[r]);
    for (int64_t lane = 0; lane < kGroupSteps; lane += kLanes) {
      float* row = scores + tile_row_offset(r) + lane;
      Floats total = all(0);
      int64_t group = 0;
      for (; group + 4 <= groups; group += 4) total = weigh<4>(row + group * kTileGroupWords, peak, total);
      for (; group < groups; ++group) total = weigh<1>(row + group * kTileGroupWords, peak, total);
      float* totals = softmax.totals[r] + lane;
      hn::Store(hn::MulAdd(hn::Load(kFloats, totals), correction, total), kFloats, totals);
      for (int64_t i = tile_row_offset(r) + lane; i < width * kTileRows; i += kTileGroupWords) {
        hn::Store(hn::Load(kFloats, sums + i) * correction, kFloats, sums + i);
      }
    }
  }
}

inline float length(const float* values, int64_t count) {
  Floats squares = all(0);
  for (int64_t i = 0; i < count; i += kLanes) {
    const Floats x = load(values, i, count);
    squares = hn::MulAdd(x, x, squares);
  }
  return std::sqrt(sum_of(squares));
}

// The compiler vectorises this. See to_int8.
inline void round_to_int16(const float* values, int64_t count, float scale, int16_t* output) {
  const float inverse = 1 / scale;
  for (int64_t i = 0; i < count; ++i)
    output[i] = static_cast<int16_t>(std::bit_cast<int32_t>(values[i] * inverse + kRounder));
}

}  // namespace plimsoll::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
