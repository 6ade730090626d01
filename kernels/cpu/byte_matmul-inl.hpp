// Matmuls with 8-bit activations. Every loop over a tile's sums is unrolled, so that they stay in registers.
#pragma once

#include "kernels/cpu/byte_rounding-inl.hpp"

namespace plimsoll::kernels::cpu::PLIMSOLL_DOT_NAMESPACE {

inline constexpr int64_t kStepBytes = kPanelOutputs * sizeof(int32_t);
// With narrow vectors a step is long already, and eight would take minutes to compile.
inline constexpr int kUnrolledByteSteps = kLanes > 4 ? kHalfBlockSteps : 2;

// A place in each panel of a strip.
struct StripPlace {
  // Of the outputs of one vector, in an array with so many bytes for each.
  const uint8_t* at(int vector, int64_t offset_bytes, int64_t output_bytes) const {
    return first + vector / kPanelVectors * stride_bytes + offset_bytes +
           vector % kPanelVectors * kLanes * output_bytes;
  }

  const uint8_t* first;
  int64_t stride_bytes;
};

// With few rows, a matmul waits only for memory.
constexpr int strip_panels(int rows) { return rows <= 3 ? kStreamPanels : kStripPanels; }

// Each panel prefetches its counterpart in the next strip, evenly over its steps.
struct Prefetcher {
  Address next;
  int64_t step_bytes;
};

// Adds half a block.
template <typename Weights, int kRows, int kVectors>
PLIMSOLL_DOT_INLINE void add_steps(const ByteBlock& block, int half, StripPlace place, Prefetcher& prefetcher,
                                   Ints (&sums)[kRows][kVectors]) {
#pragma GCC unroll kUnrolledByteSteps
  for (int index = 0; index < kHalfBlockSteps; ++index) {
    const int step = half * kHalfBlockSteps + index;
    Ints weights[kVectors];
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) {
      if (v % kPanelVectors == 0) prefetch(prefetcher.next + v / kPanelVectors * place.stride_bytes, kLineBytes);
      weights[v] = Weights::read(place, v, step);
    }
    prefetcher.next = prefetcher.next + prefetcher.step_bytes;
#pragma GCC unroll 6
    for (int row = 0; row < kRows; ++row) {
      const Ints inputs = all(block.words[row][step]);
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v) sums[row][v] = add_quads(sums[row][v], weights[v], inputs);
    }
  }
}

// Adds what add_quads has summed, times a small number, to sums of 32 bits.
PLIMSOLL_DOT_INLINE Ints add_multiple(Ints wide, Ints sums, Ints factors) {
  if constexpr (kQuads == Quads::short_sums) return add_pairs(wide, sums, factors | factors << 16);
  return wide + sums * factors;
}

struct RotatedWeights {
  static constexpr int64_t kBlockBytes = kByteBlockSteps * kStepBytes;

  PLIMSOLL_DOT_INLINE static Ints read(StripPlace place, int vector, int step) {
    const auto weights = load<Bits>(place.at(vector, step * kStepBytes, 4));
    return as<Ints>(kQuads == Quads::signed_weights ? weights ^ 0x80808080U : weights);
  }

  PLIMSOLL_DOT_INLINE static Floats scales(StripPlace place, int vector) {
    return load<Floats>(place.at(vector, 0, 4));
  }

  template <int kRows, int kVectors>
  PLIMSOLL_DOT_INLINE static void sum(const ByteBlock& block, StripPlace weights, StripPlace /*details*/,
                                      Prefetcher& prefetcher, Ints (&wide)[kRows][kVectors]) {
    Ints sums[kRows][kVectors];
#pragma GCC unroll 2
    for (int half = 0; half < 2; ++half) {
#pragma GCC unroll 24
      for (int i = 0; i < kRows * kVectors; ++i) {
        if (half == 0 || kQuads == Quads::short_sums)
          sums[i / kVectors][i % kVectors] = all(block.corrections[i / kVectors][half]);
      }
      add_steps<RotatedWeights>(block, half, weights, prefetcher, sums);
#pragma GCC unroll 24
      for (int i = 0; i < kRows * kVectors; ++i) {
        const Ints part = sums[i / kVectors][i % kVectors];
        Ints& whole = wide[i / kVectors][i % kVectors];
        if constexpr (kQuads == Quads::short_sums) {
          whole = half == 0 ? pair_products(part, all(0x10001)) : add_pairs(whole, part, all(0x10001));
        } else {
          whole = part;
        }
      }
    }
  }
};

// See code_panel.hpp. A block here is two of its blocks.
struct Int4Weights {
  static constexpr int64_t kBlockBytes = kByteBlockSteps * kStepBytes / 2;

  PLIMSOLL_DOT_INLINE static Ints read(StripPlace place, int vector, int step) {
    return as<Ints>(load<Bits>(place.at(vector, step / 2 * kStepBytes, 4)) >> step % 2 * 4 & 0x0F0F0F0FU);
  }

  PLIMSOLL_DOT_INLINE static Floats scales(StripPlace place, int vector) {
    return as<Floats>(__builtin_convertvector(load<Vector<uint16_t, kLanes>>(place.at(vector, 0, 2)), Bits) << 16);
  }

  PLIMSOLL_DOT_INLINE static Ints steps(StripPlace details, int vector, int half) {
    return widen_bytes(details.at(vector, 2 * kPanelOutputs * half, 1));
  }

  PLIMSOLL_DOT_INLINE static Bits offsets(StripPlace details, int vector, int half) {
    const Ints zeros = widen_bytes(details.at(vector, (half * 2 + 1) * kPanelOutputs, 1));
    return as<Bits>(steps(details, vector, half) * zeros) >> kInt4ZeroFractionBits;
  }

  template <int kRows, int kVectors>
  PLIMSOLL_DOT_INLINE static void sum(const ByteBlock& block, StripPlace weights, StripPlace details,
                                      Prefetcher& prefetcher, Ints (&wide)[kRows][kVectors]) {
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) {
      const Ints both = pair_of(offsets(details, v, 0), offsets(details, v, 1));
#pragma GCC unroll 6
      for (int row = 0; row < kRows; ++row) wide[row][v] = pair_products(both, all(block.corrections[row][0]));
    }
#pragma GCC unroll 2
    for (int half = 0; half < 2; ++half) {
      Ints sums[kRows][kVectors];
      clear(sums);
      add_steps<Int4Weights>(block, half, weights, prefetcher, sums);
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v) {
        const Ints factors = steps(details, v, half);
#pragma GCC unroll 6
        for (int row = 0; row < kRows; ++row) wide[row][v] = add_multiple(wide[row][v], sums[row][v], factors);
      }
    }
  }
};

// A tile holds a row's sums in groups of 8.
template <typename Lanes>
PLIMSOLL_DOT_INLINE void store_in_tile(float* tile_row, int64_t column, Lanes sums) {
  float* words = tile_row + tile_word_offset(column);
  if constexpr (sizeof(Lanes) <= kGroupSteps * sizeof(float)) {
    store(words, sums);
  } else {
    store(words, __builtin_shufflevector(sums, sums, 0, 1, 2, 3, 4, 5, 6, 7));
    store(words + kTileGroupWords, __builtin_shufflevector(sums, sums, 8, 9, 10, 11, 12, 13, 14, 15));
  }
}

// `panel` counts from the strip's first.
template <typename Weights, int kRows, int kPanels>
PLIMSOLL_DOT_TARGET void multiply_panels(const ByteMatmul& matmul, int64_t panel) {
  constexpr int kVectors = kPanels * kPanelVectors;
  const int64_t stride_bytes = matmul.panel_stride_bytes;
  StripPlace weights = {pointer_to<uint8_t>(matmul.weights + panel * stride_bytes), stride_bytes};
  StripPlace details = {pointer_to<uint8_t>(matmul.details + panel * stride_bytes), stride_bytes};
  const StripPlace scales = {pointer_to<uint8_t>(matmul.scales + panel * stride_bytes), stride_bytes};
  Prefetcher prefetcher = {matmul.upcoming + panel * stride_bytes, matmul.upcoming_step_bytes};

  Floats totals[kRows][kVectors];
  clear(totals);
  for (const ByteBlock* block = matmul.tile; block < matmul.tile + matmul.blocks; ++block) {
    Ints sums[kRows][kVectors];
    Weights::sum(*block, weights, details, prefetcher, sums);
#pragma GCC unroll 24
    for (int i = 0; i < kRows * kVectors; ++i) {
      Floats& total = totals[i / kVectors][i % kVectors];
      total = multiply_add(to_floats(sums[i / kVectors][i % kVectors]), all(block->scales[i / kVectors]), total);
    }
    weights.first += Weights::kBlockBytes;
    details.first += 4 * kPanelOutputs;
  }

  float* const earlier = matmul.earlier + panel * kPanelSumWords;
  float* const sums = matmul.sums;
  const bool is_first = matmul.is_first;
#pragma GCC unroll 4
  for (int v = 0; v < kVectors; ++v) {
    const Floats scale = Weights::scales(scales, v);
#pragma GCC unroll 6
    for (int row = 0; row < kRows; ++row) {
      float* place = earlier + (v * kTileRows + row) * kLanes;
      const Floats sum = multiply_add(totals[row][v], scale, is_first ? Floats{} : load<Floats>(place));
      if (sums == nullptr) {
        store(place, sum);
      } else {
        store_in_tile(sums + tile_row_offset(row), panel * kPanelOutputs + v * kLanes, sum);
      }
    }
  }
}

template <typename Weights, int kRows>
PLIMSOLL_DOT_TARGET void multiply_bytes(const ByteMatmul& matmul) {
  if (matmul.panels == strip_panels(kRows)) return multiply_panels<Weights, kRows, strip_panels(kRows)>(matmul, 0);
  for (int64_t panel = 0; panel < matmul.panels; ++panel) multiply_panels<Weights, kRows, 1>(matmul, panel);
}

}  // namespace plimsoll::kernels::cpu::PLIMSOLL_DOT_NAMESPACE
