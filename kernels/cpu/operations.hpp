#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "kernels/cpu/cache_layout.hpp"
#include "kernels/cpu/dot_kernels.hpp"
#include "kernels/cpu/matmul_kernels.hpp"
#include "kernels/cpu/prefetch.hpp"
#include "kernels/cpu/thread_pool.hpp"
#include "kernels/cpu/vector_kernels.hpp"
#include "kernels/ops.hpp"

namespace plimsoll::kernels::cpu {

struct Context {
  ThreadPool& pool;
  const MatmulKernels& matmuls;
  const VectorKernels& vectors;
  const DotKernels& dots;
  std::byte* workspace;
};

// Cuts aligned arrays from one worker's part of the workspace. With no memory behind it, it only measures.
class Carver {
 public:
  explicit Carver(std::byte* memory = nullptr) : start_(address_of(memory)) {}

  template <typename T>
  T* take(int64_t count) {
    T* array = pointer_to<T>(start_ + used_bytes_);
    used_bytes_ += round_up(count * static_cast<int64_t>(sizeof(T)), kAlignmentBytes);
    return array;
  }

  int64_t used_bytes() const { return used_bytes_; }

 private:
  Address start_;
  int64_t used_bytes_ = 0;
};

// From so many rows on, it pays to prepare a piece of a strip once and keep it in the cache for all of them.
inline constexpr int64_t kManyRows = 4 * kTileRows + 1;

// The other ops need none.
int64_t workspace_bytes(const Linear& op, int threads);
int64_t workspace_bytes(const Experts& op, int threads);
int64_t workspace_bytes(const Attention& op, int threads);
int64_t workspace_bytes(const Select& op, int threads);
int64_t workspace_bytes(const MapRows& op, int threads);

void load_rows(const Context& context, const Matrix& matrix, int64_t first_row, std::span<const float> values);
void load_quantized_rows(const Context& context, const Matrix& matrix, int64_t first_row, const QuantizedRows& rows);

void run(const Context& context, const Linear& op);
void run(const Context& context, const Experts& op);
void run(const Context& context, const Embed& op);
void run(const Context& context, const LayerNorm& op);
void run(const Context& context, const RmsNorm& op);
void run(const Context& context, const RotaryAngles& op);
void run(const Context& context, const Rotate& op);
void run(const Context& context, const Add& op);
void run(const Context& context, const Activate& op);
void run(const Context& context, const MapRows& op);
void run(const Context& context, const GatherRows& op);
void run(const Context& context, const Clamp& op);
void run(const Context& context, const Unfold& op);
void run(const Context& context, const Pool& op);
void run(const Context& context, const StoreKv& op);
void run(const Context& context, const CopyPage& op);
void run(const Context& context, const CausalConv& op);
void run(const Context& context, const GatedDelta& op);
void run(const Context& context, const HeadColumns& op);
void run(const Context& context, const Attention& op);
void run(const Context& context, const AttentionWeights& op);
void run(const Context& context, const Select& op);
void run(const Context& context, const Score& op);
inline void run(const Context& /*context*/, const ResolveTokens& op) { resolve_tokens(op); }
inline void run(const Context& context, const SumShards& op) { run(context, GatherRows{op.input, {}, op.output}); }
inline void run(const Context& context, const JoinShards& op) { run(context, GatherRows{op.input, {}, op.output}); }

// Calls `body(row)` for each row, in tasks long enough to be worth another thread.
template <typename Body>
void for_each_row(const Context& context, const Rows& rows, const Body& body) {
  constexpr int64_t kTaskFloats = 16384;
  context.pool.for_each_range(rows.count, kTaskFloats / (rows.width + 1) + 1, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) body(row);
  });
}

}  // namespace plimsoll::kernels::cpu
