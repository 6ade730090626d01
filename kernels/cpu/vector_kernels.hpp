// The loops around the matmuls, written once with Highway. A result depends on the values and their count alone, never
// on an address.
#pragma once

#include <cstdint>

#include "kernels/cpu/layout.hpp"

namespace plimsoll::kernels::cpu {

// Turns one strip's sums for one tile into outputs. Pointers are to the first row and column; null means absent.
struct Epilogue {
  const void* sums = nullptr;
  int64_t rows = 0;
  int64_t columns = 0;
  const float* row_scales = nullptr;
  const float* column_scales = nullptr;  // With these, the sums are integers.
  int64_t column_scales_stride = 0;      // From one panel's to the next.
  const float* bias = nullptr;
  Activation activation = Activation::none;
  const float* residual = nullptr;
  int64_t residual_stride = 0;
  float* output = nullptr;
  int64_t output_stride = 0;
};

// The softmax of each row of a tile over the tokens seen so far. Scores are in powers of two.
struct alignas(kAlignmentBytes) RunningSoftmax {
  float totals[kTileRows][kGroupSteps];  // Of 2^(score - peak), by token modulo 8.
  float peaks[kGroupSteps];              // By row, padded to a whole vector.
};

// One token of the gated delta rule, for a multiple of 8 columns of a head.
struct DeltaStep {
  float* state = nullptr;  // [key][column]
  int64_t key_width = 0;
  int64_t columns = 0;
  float epsilon = 0;
  float decay = 0;
  float strength = 0;
  const float* query = nullptr;  // Neither has length 1 yet.
  const float* key = nullptr;
  const float* values = nullptr;
  float* output = nullptr;
};

struct VectorKernels {
  // Writes `values * factor` to a row of a tile, padded with zeros to a whole group.
  void (*pack_row)(const float* values, int64_t count, float factor, float* tile_row);
  // The least scale at which each value fits an int16, and their magnitudes add up to at most `max_sum`.
  float (*find_int16_scale)(const float* values, int64_t count, float max_sum);
  // As `pack_row`, in int16.
  void (*quantize_row)(const float* values, int64_t count, float scale, int16_t* tile_row);
  void (*finish_tile)(const Epilogue& epilogue);
  // Turns a tile's scores into weights, and rescales the tile of `width` sums of values to match.
  void (*fold_scores)(float* scores, int64_t rows, int64_t groups, RunningSoftmax& softmax, float* sums, int64_t width);
  void (*delta_step)(const DeltaStep& step);

  void (*layer_norm)(const float* input, int64_t count, const float* scale, const float* shift, float epsilon,
                     float* output);
  void (*rms_norm)(const float* input, int64_t count, const float* scale, float epsilon, float* output);
  // The first `2 * pairs` columns of a head. `angles` holds the cosines, then the sines.
  void (*rotate)(const float* input, int64_t pairs, const float* angles, float* output);
  void (*add)(const float* left, const float* right, int64_t count, float* output);
  // `factor` may be null.
  void (*activate)(const float* input, int64_t count, Activation activation, const float* factor, float* output);

  // Copies logits, with minus infinity for those that are not finite.
  void (*copy_finite)(const float* logits, int64_t count, float* output);
  // Minus infinity when there are none.
  float (*largest)(const float* values, int64_t count);
  // The sum of 2^((value - peak) * factor), where no value is above the peak.
  double (*sum_powers)(const float* values, int64_t count, float peak, float factor);
  // Replaces each value with such a power, times `scale`.
  void (*scale_powers)(float* values, int64_t count, float peak, float factor, float scale);
  int64_t (*count_at_least)(const float* values, int64_t count, float least);
  // Copies the values from `least` to `most`, in order, and counts them.
  int64_t (*copy_between)(const float* values, int64_t count, float least, float most, float* output);
  // Replaces the values below `least` with minus infinity.
  void (*drop_below)(float* values, int64_t count, float least);

  float (*length)(const float* values, int64_t count);
  // Each value, divided by the scale, must fit.
  void (*round_to_int16)(const float* values, int64_t count, float scale, int16_t* output);

  // As in number_formats.hpp.
  void (*round_to_f16)(const float* values, int64_t count, uint16_t* output);
  void (*round_to_bf16)(const float* values, int64_t count, uint16_t* output);
  float (*find_int8_scale)(const float* values, int64_t count);
  void (*round_to_int8)(const float* values, int64_t count, float scale, int8_t* output);
  void (*round_to_int4)(const float* values, int64_t stride, int64_t rows, int64_t inputs,
                        const Int4Lanes<float>& units, Int4Block& block);
};

const VectorKernels& portable_vector_kernels();
// Only on x86-64.
const VectorKernels& avx2_vector_kernels();
const VectorKernels& avx512_vector_kernels();

}  // namespace plimsoll::kernels::cpu
