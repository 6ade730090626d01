#include "tests/kernels/emulated_sets.hpp"
#include "tests/kernels/rig.hpp"

namespace plimsoll::kernels {

const std::vector<cpu::InstructionSet>& tested_instruction_sets() {
  static const std::vector<cpu::InstructionSet> kSets = [] {
    std::vector<cpu::InstructionSet> sets = cpu::instruction_sets();
#if defined(__x86_64__)
    const cpu::InstructionSet best = sets.back();
    sets.push_back(
        {"emulated_avx512", cpu::emulated_avx512_matmul_kernels(), best.vectors, cpu::emulated_avx512_dot_kernels()});
    if (std::ranges::none_of(sets, [](const auto& set) { return set.name == std::string_view("avx_vnni"); }))
      sets.push_back({"emulated_avx_vnni", best.matmuls, best.vectors, cpu::emulated_avx_vnni_dot_kernels()});
#endif
    return sets;
  }();
  return kSets;
}

}  // namespace plimsoll::kernels
