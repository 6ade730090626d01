// AVX-VNNI's dot kernels in an emulator.
#include <cstdint>

#define PLIMSOLL_DOT_NAMESPACE emulated_avx_vnni_dots

namespace plimsoll::kernels::cpu::emulated_avx_vnni_dots {
constexpr int64_t kLanes = 8;
constexpr int kStripPanels = 1;
constexpr int kStreamPanels = 2;
}  // namespace plimsoll::kernels::cpu::emulated_avx_vnni_dots

#include "tests/kernels/emulated_dots-inl.hpp"
#include "tests/kernels/emulated_sets.hpp"

const plimsoll::kernels::cpu::DotKernels& plimsoll::kernels::cpu::emulated_avx_vnni_dot_kernels() {
  return emulated_avx_vnni_dots::kDotKernels;
}
