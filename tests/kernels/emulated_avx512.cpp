// AVX-512's micro-kernels through SIMDe, so that they are tested on any processor.
#define SIMDE_ENABLE_NATIVE_ALIASES
#define SIMDE_NO_NATIVE
#include <simde/x86/avx512.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

#include "kernels/number_formats.hpp"
#include "tests/kernels/emulated_sets.hpp"

#define PLIMSOLL_AVX512
#define PLIMSOLL_AVX512_NAMESPACE emulated

namespace plimsoll::kernels::cpu::emulated {

template <typename T>
using Lanes = std::array<T, kPanelOutputs>;

template <typename To, typename From, typename Vector, typename Convert>
To convert_lanes(Vector vector, Convert convert) {
  const auto from = std::bit_cast<Lanes<From>>(vector);
  Lanes<decltype(convert(from[0]))> to;
  std::transform(from.begin(), from.end(), to.begin(), convert);
  return std::bit_cast<To>(to);
}

// The conversions that SIMDe 0.7.4 lacks.
#if !defined(_mm512_cvtph_ps)
__m512 _mm512_cvtph_ps(__m256i x) { return convert_lanes<__m512, uint16_t>(x, from_f16); }
#endif
#if !defined(_mm512_cvtepu16_epi32)
__m512i _mm512_cvtepu16_epi32(__m256i x) {
  return convert_lanes<__m512i, uint16_t>(x, [](uint32_t lane) { return lane; });
}
#endif
#if !defined(_mm512_cvtepu8_epi32)
__m512i _mm512_cvtepu8_epi32(__m128i x) {
  return convert_lanes<__m512i, uint8_t>(x, [](uint32_t lane) { return lane; });
}
#endif
#if !defined(_mm512_cvtepi32_ps)
__m512 _mm512_cvtepi32_ps(__m512i x) {
  return convert_lanes<__m512, int32_t>(x, [](int32_t lane) { return static_cast<float>(lane); });
}
#endif

// SIMDe's own would round twice.
[[gnu::noinline]] __m512i add_products(__m512i sums, __m512i a, __m512i b) {
  auto lanes = std::bit_cast<Lanes<float>>(sums);
  const auto left = std::bit_cast<Lanes<float>>(a);
  const auto right = std::bit_cast<Lanes<float>>(b);
  for (int64_t i = 0; i < kPanelOutputs; ++i) lanes[i] = std::fma(left[i], right[i], lanes[i]);
  return std::bit_cast<__m512i>(lanes);
}

[[gnu::noinline]] __m512i add_pair_products(__m512i sums, __m512i a, __m512i b) {
  return _mm512_dpwssd_epi32(sums, a, b);
}

}  // namespace plimsoll::kernels::cpu::emulated

#include "kernels/cpu/matmul_kernels_avx512-inl.hpp"

const plimsoll::kernels::cpu::MatmulKernels& plimsoll::kernels::cpu::emulated_avx512_matmul_kernels() {
  return emulated::kKernels;
}
