// Kernels for instruction sets that the processor need not have.
#pragma once

#include "kernels/cpu/instruction_set.hpp"

namespace plimsoll::kernels::cpu {

const MatmulKernels& emulated_avx512_matmul_kernels();
const DotKernels& emulated_avx512_dot_kernels();
const DotKernels& emulated_avx_vnni_dot_kernels();

}  // namespace plimsoll::kernels::cpu
