// Prints what this processor can do at best, as JSON: its rates of arithmetic in registers, and of reading memory.
//   bench_ceilings THREADS
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <string_view>
#include <thread>
#include <vector>

#include "kernels/cpu/instruction_set.hpp"
#include "kernels/cpu/resident_memory.hpp"

namespace plimsoll::kernels::cpu {
namespace {

#if defined(__x86_64__)

constexpr int kTrials = 9;
constexpr int64_t kRounds = 10'000'000;
constexpr int64_t kChains = 12;  // Independent sums: enough to hide the latency of any of these instructions.
constexpr int64_t kReadBytes = int64_t{1} << 30;

// `step` is assembly, in which \s is the number of the register that holds a chain's sum.
#define PLIMSOLL_REPEAT(step)                                                                                        \
  [](int) {                                                                                                          \
    int64_t rounds = kRounds;                                                                                        \
    asm volatile("vzeroall\n1:\n.irp s,0,1,2,3,4,5,6,7,8,9,10,11\n" step "\n.endr\ndec %0\njnz 1b\nvzeroupper"       \
                 : "+r"(rounds)                                                                                      \
                 :                                                                                                   \
                 : "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", "xmm8", "xmm9", "xmm10", "xmm11", \
                   "xmm12", "xmm13", "xmm14", "xmm15", "cc");                                                        \
  }

template <typename Work>
double least_seconds(int threads, const Work& work) {
  std::chrono::duration<double> least = std::chrono::hours(1);
  for (int trial = 0; trial < kTrials; ++trial) {
    const auto start = std::chrono::steady_clock::now();
    {
      std::vector<std::jthread> workers;
      for (int i = 1; i < threads; ++i) workers.emplace_back(work, i);
      work(0);
    }
    least = std::min<std::chrono::duration<double>>(least, std::chrono::steady_clock::now() - start);
  }
  return least.count();
}

template <typename Work>
double ops_per_second(int threads, int64_t matmuls_per_step, const Work& work) {
  return static_cast<double>(2 * matmuls_per_step * kChains * kRounds * threads) / least_seconds(threads, work);
}

struct Arithmetic {
  double f32;
  double int16;
  double int8;
};

Arithmetic measure_avx2(int threads) {
  return {ops_per_second(threads, 8, PLIMSOLL_REPEAT("vfmadd231ps %%ymm14, %%ymm15, %%ymm\\s")),
          ops_per_second(threads, 16,
                         PLIMSOLL_REPEAT("vpmaddwd %%ymm14, %%ymm15, %%ymm13\nvpaddd %%ymm13, %%ymm\\s, %%ymm\\s")),
          ops_per_second(threads, 32,
                         PLIMSOLL_REPEAT("vpmaddubsw %%ymm14, %%ymm15, %%ymm13\nvpaddw %%ymm13, %%ymm\\s, %%ymm\\s"))};
}

Arithmetic measure_avx512(int threads) {
  return {ops_per_second(threads, 16, PLIMSOLL_REPEAT("vfmadd231ps %%zmm14, %%zmm15, %%zmm\\s")),
          ops_per_second(threads, 32, PLIMSOLL_REPEAT("vpdpwssd %%zmm14, %%zmm15, %%zmm\\s")),
          ops_per_second(threads, 64, PLIMSOLL_REPEAT("vpdpbusd %%zmm14, %%zmm15, %%zmm\\s"))};
}

Arithmetic measure_avx_vnni(int threads) {
  return {measure_avx2(threads).f32,
          ops_per_second(threads, 16, PLIMSOLL_REPEAT("%{vex%} vpdpwssd %%ymm14, %%ymm15, %%ymm\\s")),
          ops_per_second(threads, 32, PLIMSOLL_REPEAT("%{vex%} vpdpbusd %%ymm14, %%ymm15, %%ymm\\s"))};
}

Arithmetic measure(std::string_view name, int threads) {
  if (name == "avx2") return measure_avx2(threads);
  return name == "avx_vnni" ? measure_avx_vnni(threads) : measure_avx512(threads);
}

// One word of each cache line, from some places at once.
void read_lines(const volatile uint64_t* words, int64_t count, int64_t streams) {
  constexpr int64_t kLineWords = kAlignmentBytes / sizeof(uint64_t);
  const int64_t stream_words = count / streams;
  for (int64_t i = 0; i < stream_words; i += kLineWords) {
    for (int64_t stream = 0; stream < streams; ++stream) static_cast<void>(uint64_t{words[stream * stream_words + i]});
  }
}

// Processors differ in how many streams they read fastest.
double read_bytes_per_second(int threads) {
  ThreadPool pool(1);
  const ResidentMemory memory = map_resident(kReadBytes, pool);
  const auto* words = reinterpret_cast<const uint64_t*>(memory.get());
  const int64_t share = kReadBytes / static_cast<int64_t>(sizeof(uint64_t)) / threads;
  double best = 0;
  for (const int64_t streams : {1, 2, 3, 5, 7}) {
    const auto read_share = [&](int thread) { read_lines(words + thread * share, share, streams); };
    best = std::max(best, kReadBytes / least_seconds(threads, read_share));
  }
  return best;
}

bool print_ceilings(int threads) {
  const char* name = instruction_sets().back().name;
  if (std::string_view(name) == "portable") return false;
  const Arithmetic rates = measure(name, threads);
  std::printf(R"({"instruction_set": "%s", "f32_ops_per_second": %.4g, "int16_ops_per_second": %.4g, )"
              R"("int8_ops_per_second": %.4g, "read_bytes_per_second": %.4g})"
              "\n",
              name, rates.f32, rates.int16, rates.int8, read_bytes_per_second(threads));
  return true;
}

#else

bool print_ceilings(int /*threads*/) { return false; }

#endif

}  // namespace
}  // namespace plimsoll::kernels::cpu

int main(int count, char** arguments) {
  const int threads = count == 2 ? std::atoi(arguments[1]) : 0;
  if (threads < 1) {
    std::fputs("usage: bench_ceilings THREADS\n", stderr);
    return 2;
  }
  if (plimsoll::kernels::cpu::print_ceilings(threads)) return 0;
  std::fputs("bench_ceilings: only x86-64 processors with AVX2 can be measured\n", stderr);
  return 1;
}
