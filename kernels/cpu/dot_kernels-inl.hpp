// Fills the table of dot_kernels.hpp from the primitives that dot_primitives.hpp lists.
#pragma once

#include "kernels/cpu/byte_matmul-inl.hpp"
#include "kernels/cpu/integer_attention-inl.hpp"

namespace plimsoll::kernels::cpu::PLIMSOLL_DOT_NAMESPACE {

template <typename W>
constexpr ByteKernels byte_kernels(decltype(ByteKernels::round_row) round_row) {
  return {round_row,
          {multiply_bytes<W, 1>, multiply_bytes<W, 2>, multiply_bytes<W, 3>, multiply_bytes<W, 4>, multiply_bytes<W, 5>,
           multiply_bytes<W, 6>}};
}

template <typename C>
inline constexpr AttentionKernels kAttention = {
    .read_scales = C::read_scales,
    .score = {score<C, 1>, score<C, 2>, score<C, 3>, score<C, 4>, score<C, 5>, score<C, 6>},
    .weigh = weigh,
    .add_values = {add_values<C, 1>, add_values<C, 2>, add_values<C, 3>, add_values<C, 4>, add_values<C, 5>,
                   add_values<C, 6>}};

inline constexpr DotKernels kDotKernels = {.strip_panels = {strip_panels(1), strip_panels(2), strip_panels(3),
                                                            strip_panels(4), strip_panels(5), strip_panels(6)},
                                           .int8 = byte_kernels<RotatedWeights>(round_rotated_row),
                                           .int4 = byte_kernels<Int4Weights>(round_plain_row),
                                           .round_weights = round_weights,
                                           .restore_weights = restore_weights,
                                           .short_cache = kAttention<ShortCodes>,
                                           .byte_cache = kAttention<ByteCodes>};

}  // namespace plimsoll::kernels::cpu::PLIMSOLL_DOT_NAMESPACE
