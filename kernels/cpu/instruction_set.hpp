// All that depends on the processor is in three tables of functions. To support another one, fill them and detect it.
#pragma once

#include <vector>

#include "kernels/cpu/dot_kernels.hpp"
#include "kernels/cpu/matmul_kernels.hpp"
#include "kernels/cpu/vector_kernels.hpp"

namespace plimsoll::kernels::cpu {

struct InstructionSet {
  const char* name;
  const MatmulKernels& matmuls;
  const VectorKernels& vectors;
  const DotKernels& dots;
};

// Those that this processor has, from the portable one to the best.
std::vector<InstructionSet> instruction_sets();

}  // namespace plimsoll::kernels::cpu
