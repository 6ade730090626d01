#include "kernels/cpu/instruction_set.hpp"

#if defined(__x86_64__)
#include <cpuid.h>
#elif defined(__aarch64__)
#include <sys/auxv.h>
#endif

namespace plimsoll::kernels::cpu {
namespace {

#if defined(__x86_64__)
// Older compilers' __builtin_cpu_supports does not know F16C.
bool has_f16c() {
  unsigned eax = 0;
  unsigned ebx = 0;
  unsigned ecx = 0;
  unsigned edx = 0;
  return __get_cpuid(1, &eax, &ebx, &ecx, &edx) != 0 && (ecx & bit_F16C) != 0;
}

// Nor does it know AVX-VNNI.
bool has_avx_vnni() {
  constexpr unsigned kAvxVnni = 1U << 4U;
  unsigned eax = 0;
  unsigned ebx = 0;
  unsigned ecx = 0;
  unsigned edx = 0;
  return __get_cpuid_count(7, 1, &eax, &ebx, &ecx, &edx) != 0 && (eax & kAvxVnni) != 0;
}

// Highway's AVX2 target includes BMI2.
bool has_avx2() {
  return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && __builtin_cpu_supports("bmi2") &&
         has_f16c();
}

bool has_avx512_with_vnni() {
  return __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
         __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl") &&
         __builtin_cpu_supports("avx512vnni");
}
#endif

}  // namespace

std::vector<InstructionSet> instruction_sets() {
  std::vector<InstructionSet> sets = {
      {"portable", portable_matmul_kernels(), portable_vector_kernels(), portable_dot_kernels()}};
#if defined(__x86_64__)
  if (!has_avx2()) return sets;
  sets.push_back({"avx2", avx2_matmul_kernels(), avx2_vector_kernels(), avx2_dot_kernels()});
  if (has_avx_vnni())
    sets.push_back({"avx_vnni", avx2_matmul_kernels(), avx2_vector_kernels(), avx_vnni_dot_kernels()});
  if (has_avx512_with_vnni())
    sets.push_back({"avx512", avx512_matmul_kernels(), avx512_vector_kernels(), avx512_dot_kernels()});
#elif defined(__aarch64__)
  // The portable tables are compiled for NEON already.
  if ((getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0)
    sets.push_back({"neon", portable_matmul_kernels(), portable_vector_kernels(), neon_dot_kernels()});
#endif
  return sets;
}

}  // namespace plimsoll::kernels::cpu
