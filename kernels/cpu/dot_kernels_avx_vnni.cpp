#include "kernels/cpu/dot_kernels.hpp"

#if defined(__x86_64__)

#include <immintrin.h>

#include "kernels/cpu/dot_primitives.hpp"

#define PLIMSOLL_DOT_TARGET [[gnu::target("avx2,fma,avxvnni")]]
#define PLIMSOLL_DOT_NAMESPACE avx_vnni_dots

namespace plimsoll::kernels::cpu::avx_vnni_dots {

constexpr int64_t kLanes = 8;
constexpr int kStripPanels = 1;
constexpr int kStreamPanels = 2;
constexpr Quads kQuads = Quads::unsigned_weights;
using Ints = Vector<int32_t, kLanes>;
using Floats = Vector<float, kLanes>;

PLIMSOLL_DOT_INLINE Floats multiply_add(Floats a, Floats b, Floats sums) { return _mm256_fmadd_ps(a, b, sums); }

PLIMSOLL_DOT_INLINE Ints pair_products(Ints a, Ints b) {
  return reinterpret_cast<Ints>(_mm256_madd_epi16(reinterpret_cast<__m256i>(a), reinterpret_cast<__m256i>(b)));
}

// Assembly keeps each sum in its register. Given intrinsics, GCC copies the sums around.
PLIMSOLL_DOT_INLINE Ints add_pairs(Ints sums, Ints a, Ints b) {
  asm("%{vex%} vpdpwssd %2, %1, %0" : "+x"(sums) : "x"(a), "x"(b));
  return sums;
}

PLIMSOLL_DOT_INLINE Ints add_quads(Ints sums, Ints weights, Ints inputs) {
  asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sums) : "x"(weights), "x"(inputs));
  return sums;
}

PLIMSOLL_DOT_INLINE Ints widen_bytes(const uint8_t* from) {
  return reinterpret_cast<Ints>(_mm256_cvtepu8_epi32(_mm_loadl_epi64(reinterpret_cast<const __m128i*>(from))));
}

PLIMSOLL_DOT_INLINE Ints widen_pairs(const int8_t* from) {
  return reinterpret_cast<Ints>(_mm256_cvtepi8_epi16(_mm_loadu_si128(reinterpret_cast<const __m128i*>(from))));
}

}  // namespace plimsoll::kernels::cpu::avx_vnni_dots

#include "kernels/cpu/dot_kernels-inl.hpp"

const plimsoll::kernels::cpu::DotKernels& plimsoll::kernels::cpu::avx_vnni_dot_kernels() {
  return avx_vnni_dots::kDotKernels;
}

#endif
