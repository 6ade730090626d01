// A thread takes a chunk of one head: of a key and its value, or of a query.
#include <algorithm>
#include <bit>
#include <cmath>

#include "kernels/cuda/attention/cache.hpp"
#include "kernels/cuda/attention/numbers.hpp"
#include "kernels/cuda/operations.hpp"

namespace plimsoll::kernels::cuda {
namespace {

constexpr int kThreads = 128;
constexpr float kLargestBf16 = 0x1.FEp127F;

struct Store {
  NumberRows keys;
  NumberRows values;
  NumberRows queries;
  NumberRows rotated_queries;
  NumberRows angles;
  const int32_t* slots;
  CacheView cache;
  int query_heads;
  int turned_pairs;
  int head_lanes;  // A power of two: one for each chunk, and some that idle.
};

// A head's chunk from `column` on, as Rotate gives it.
__device__ Chunk load_turned(Numbers head, int column, Numbers angles, int pairs) {
  const ChunkBits own_bits = (head + column).fetch_chunk();
  if (column >= 2 * pairs) return head.widen(own_bits);
  if (pairs % kChunkColumns == 0) {
    const bool is_first = column < pairs;
    const int angle = is_first ? column : column - pairs;
    const ChunkBits other_bits = (head + (is_first ? column + pairs : angle)).fetch_chunk();
    const ChunkBits cosine_bits = (angles + angle).fetch_chunk();
    const ChunkBits sine_bits = (angles + (pairs + angle)).fetch_chunk();
    const Chunk other = head.widen(other_bits);
    const Chunk cosines = widen_pack(cosine_bits, DataType::f32);
    const Chunk sines = widen_pack(sine_bits, DataType::f32);
    Chunk chunk = head.widen(own_bits);
#pragma unroll
    for (int i = 0; i < kChunkColumns; ++i) {
      chunk[i] = chunk[i] * cosines[i] + (is_first ? -other[i] : other[i]) * sines[i];
    }
    return chunk;
  }
  Chunk chunk = head.widen(own_bits);
#pragma unroll
  for (int i = 0; i < kChunkColumns; ++i) {
    const int own = column + i;
    if (own >= 2 * pairs) continue;
    const int angle = own < pairs ? own : own - pairs;
    const float other = own < pairs ? -head[own + pairs] : head[angle];
    chunk[i] = chunk[i] * angles[angle] + other * angles[pairs + angle];
  }
  return chunk;
}

// A row that does not see a token still multiplies its value by zero. So a NaN moves to the key, which is masked.
__device__ void make_storable(Chunk& key, Chunk& value, KvFormat format) {
  const float largest = format == KvFormat::bf16 ? kLargestBf16 : kLargestF16;
  const auto within = [&](float number) { return fabsf(number) > largest ? copysignf(largest, number) : number; };
#pragma unroll
  for (int i = 0; i < kChunkColumns; ++i) {
    const bool is_nan = std::isnan(value[i]);
    key[i] = is_nan ? value[i] : within(key[i]);
    value[i] = is_nan ? 0 : within(value[i]);
  }
}

// The same number as `int8_scale`. The bits of magnitudes order as the magnitudes do, with NaN above all.
__device__ float scale_of_head(const Chunk& chunk, int head_lanes) {
  unsigned largest = __float_as_uint(0x1p-100F);
#pragma unroll
  for (const float value : chunk.values) largest = max(largest, __float_as_uint(value) & 0x7FFFFFFFU);
  for (int step = 1; step < min(head_lanes, kWarpThreads); step *= 2) {
    largest = max(largest, __shfl_xor_sync(kWholeWarp, largest, step));
  }
  if (head_lanes > kWarpThreads) {  // The head has two warps.
    unsigned* of_threads = shared_memory<unsigned>();
    of_threads[threadIdx.x] = largest;
    __syncthreads();
    largest = max(largest, of_threads[threadIdx.x ^ kWarpThreads]);
    __syncthreads();
  }
  return __uint_as_float(largest) / 127;
}

__device__ uint2 as_codes(const Chunk& chunk, float scale) {
  const float inverse = 1 / scale;
  uint2 codes = {0, 0};
#pragma unroll
  for (int i = 0; i < kChunkColumns; ++i) {
    const auto code = static_cast<unsigned>(__float2int_rn(chunk[i] * inverse) + kCodeOffset) & 0xFFU;
    (i < 4 ? codes.x : codes.y) |= code << (i % 4 * 8);
  }
  return codes;
}

__device__ void store_chunk(const CacheView& cache, uint4* panel, int token, int index, const Chunk& chunk,
                            float scale) {
  if (cache.format == KvFormat::int8) {
    reinterpret_cast<uint2*>(cache.row(panel, token))[index] = as_codes(chunk, scale);
    if (index == 0) cache.scales(panel)[token] = scale;
  } else {
    Numbers(cache.row(panel, token) + index, type_of(cache.format)).store_chunk(chunk);
  }
}

__global__ void __launch_bounds__(kThreads) rotate_and_store(const Store op) {
  const CacheView& cache = op.cache;
  const int64_t row = blockIdx.x;
  const int slot = op.slots[row];
  const int thread = static_cast<int>(blockIdx.y * blockDim.x + threadIdx.x);
  const int index = thread % op.head_lanes;
  const int column = index * kChunkColumns;
  const bool is_key = thread / op.head_lanes < cache.heads;
  const int head = thread / op.head_lanes - (is_key ? 0 : cache.heads);
  const bool has_chunk = column < cache.head_width && (is_key || head < op.query_heads);
  const int head_start = head * cache.head_width;

  Chunk turned = {};
  ChunkBits value_bits = {};
  if (has_chunk) {
    if (is_key) value_bits = (op.values[row] + (head_start + column)).fetch_chunk();
    turned =
        load_turned((is_key ? op.keys[row] : op.queries[row]) + head_start, column, op.angles[row], op.turned_pairs);
  }
  // Queries may be turned in place, and a head's lanes are of one block.
  if (op.query_heads > 0) op.head_lanes > kWarpThreads ? __syncthreads() : __syncwarp();
  if (has_chunk && !is_key) (op.rotated_queries[row] + (head_start + column)).store_chunk(turned);
  if (slot < 0) return;

  Chunk value = op.values.first.widen(value_bits);
  make_storable(turned, value, cache.format);
  const float key_scale = cache.format == KvFormat::int8 ? scale_of_head(turned, op.head_lanes) : 1;
  const float value_scale = cache.format == KvFormat::int8 ? scale_of_head(value, op.head_lanes) : 1;
  if (!has_chunk || !is_key) return;
  const int page = slot / kPanelTokens;
  store_chunk(cache, cache.keys(page, head), slot % kPanelTokens, index, turned, key_scale);
  store_chunk(cache, cache.values(page, head), slot % kPanelTokens, index, value, value_scale);
}

}  // namespace

void run(const Context& context, const StoreKv& op) {
  const bool turns = static_cast<bool>(op.angles.data);
  const Store store = {
      .keys = NumberRows(op.keys),
      .values = NumberRows(op.values),
      .queries = NumberRows(op.queries),
      .rotated_queries = NumberRows(op.rotated_queries),
      .angles = NumberRows(op.angles),
      .slots = pointer_to<int32_t>(op.slots),
      .cache = CacheView(op.cache),
      .query_heads = turns ? static_cast<int>(op.queries.width / op.cache.head_width) : 0,
      .turned_pairs = turns ? static_cast<int>(op.angles.width / 2) : 0,
      .head_lanes = static_cast<int>(std::bit_ceil(static_cast<unsigned>(op.cache.head_width / kChunkColumns)))};
  const int64_t row_threads = round_up((op.cache.heads + store.query_heads) * store.head_lanes, kWarpThreads);
  const auto threads = static_cast<unsigned>(std::min<int64_t>(row_threads, kThreads));
  launch<rotate_and_store>(
      context, {{blocks_for(op.keys.count), blocks_for(row_threads, threads)}, threads, threads * sizeof(unsigned)},
      store);
}

void run(const Context& context, const CopyPage& op) {
  if (op.from == op.to) return;
  auto* pages = pointer_to<std::byte>(op.cache.data);
  const int64_t bytes = page_bytes(op.cache);
  check(cudaMemcpyAsync(pages + op.cache.offset_of(op.to, bytes), pages + op.cache.offset_of(op.from, bytes), bytes,
                        cudaMemcpyDeviceToDevice, context.stream),
        "a page's copy");
}

}  // namespace plimsoll::kernels::cuda
