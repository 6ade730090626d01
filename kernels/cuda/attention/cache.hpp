// A page holds a panel of keys for each head, and then one of values for each. A panel has a row for each of its 32
// tokens, in units of 16 bytes. At 16 bits that is the layout that cuDNN reads. int8 codes have 128 added, and their
// rows are followed by the tokens' scales. A stored value is always finite.
#pragma once

#include <cuda_runtime.h>

#include <cstddef>
#include <cstdint>

#include "kernels/cuda/launch.hpp"
#include "kernels/cuda/sizing/attention_sizes.hpp"
#include "kernels/host_access.hpp"

namespace plimsoll::kernels::cuda {

inline constexpr int kPanelTokens = kPageTokens;
static_assert(kPanelTokens == kWarpThreads);
inline constexpr int kCodeOffset = 128;

// The type of the numbers in a cache that is not of int8.
constexpr DataType type_of(KvFormat format) { return format == KvFormat::bf16 ? DataType::bf16 : DataType::f16; }

struct CacheView {
  explicit CacheView(const KvCache& cache)
      : data(pointer_to<uint4>(cache.data)),
        heads(static_cast<int>(cache.heads)),
        head_width(static_cast<int>(cache.head_width)),
        row_units(static_cast<int>(entry_units(cache))),
        panel_units(static_cast<int>(panel_bytes(cache) / kUnitBytes)),
        page_units(static_cast<int>((cache.page_stride > 0 ? cache.page_stride : page_bytes(cache)) / kUnitBytes)),
        block_pages(static_cast<int>(cache.block_pages)),
        block_units(static_cast<int>(cache.block_stride / kUnitBytes)),
        format(cache.format) {}

  // As KvCache::offset_of, in units.
  __device__ int64_t offset_of(int page) const {
    const int block = block_pages > 0 ? page / block_pages : 0;
    return int64_t{block} * block_units + int64_t{page - block * block_pages} * page_units;
  }
  __device__ uint4* keys(int page, int head) const { return data + (offset_of(page) + int64_t{head} * panel_units); }
  __device__ uint4* values(int page, int head) const { return keys(page, heads + head); }
  __device__ uint4* row(uint4* panel, int token) const { return panel + int64_t{token} * row_units; }
  __device__ float* scales(uint4* panel) const { return reinterpret_cast<float*>(row(panel, kPanelTokens)); }

  uint4* data;
  int heads;
  int head_width;
  int row_units;
  int panel_units;
  int page_units;
  int block_pages;
  int block_units;
  KvFormat format;
};

}  // namespace plimsoll::kernels::cuda
