#include "core/memory/plan_lines.hpp"

#include <algorithm>
#include <string>
#include <utility>

#include "core/memory/library_kernels.hpp"
#include "core/memory/pool_sizes.hpp"
#include "core/support/small_thread.hpp"
#include "kernels/group/device_group.hpp"

namespace plimsoll {
namespace {

// The kernel charges a container 8 bytes for each page of 4 KiB, and something for each mapping.
constexpr int64_t kBytesPerPageTableByte = 512;
constexpr int64_t kKernelBytes = 512 * kKiB;

template <class Size>
const Footprint& largest(const std::vector<Footprint>& models, const Size& size) {
  return *std::max_element(models.begin(), models.end(),
                           [&](const Footprint& a, const Footprint& b) { return size(a) < size(b); });
}

const Footprint& with_most_scratch(const std::vector<Footprint>& models) {
  return largest(models, [](const Footprint& each) { return each.scratch.bytes(); });
}

// Models take turns, so of these lines only the largest counts. Null for a line that is a model's own.
const Footprint* stands_for_all(const std::vector<Footprint>& models, const Footprint& model, std::string_view item) {
  if (model.is_scratch(item)) return &with_most_scratch(models);
  if (item != kPromptPreparation && item != kMediaCache) return nullptr;
  return &largest(models, [item](const Footprint& each) { return each.bytes_of(item); });
}

struct Lines {
  int64_t bytes() const { return sum_of(own) + common.bytes(); }
  std::vector<PlanItem> joined() && {
    own.insert(own.end(), common.items().begin(), common.items().end());
    return std::move(own);
  }

  std::vector<PlanItem> own;  // Each is named for its model.
  Carver common;
};

Lines lines_of_models(const Demand& demand, const std::vector<Footprint>& models, Carver Footprint::*side) {
  Lines lines;
  for (size_t i = 0; i < models.size(); ++i) {
    for (const PlanItem& item : (models[i].*side).items()) {
      const Footprint* counted = stands_for_all(models, models[i], item.name);
      if (counted == &models[i] || models.size() == 1) {
        lines.common.take(item.name, item.bytes);
      } else if (counted == nullptr) {
        lines.own.push_back({item.name, item.bytes, std::string(demand.models[i].name)});
      }
    }
  }
  return lines;
}

void add_cuda_lines(const Demand& demand, Carver& all) {
  const Circumstances& circumstances = demand.circumstances;
  const bool is_absent = !circumstances.gpus.empty() && circumstances.gpus.front().is_absent;
  if (circumstances.cuda_host_bytes > 0) {
    all.take(is_absent ? "CUDA (estimate)" : "CUDA (measured)", circumstances.cuda_host_bytes);
  }
  if (circumstances.gpus.empty()) return;
  all.take(kLibraryKernels, circumstances.library_host_bytes);
}

int64_t padding_bytes(int64_t allocated_bytes) { return round_up(allocated_bytes, kGpuPageBytes) - allocated_bytes; }

// Several models have the scratch, the region, the pool and each other arena allocated apart. One has both at once, and
// a benchmark the marker that it waits on too.
int64_t padding_bytes(const Demand& demand, const std::vector<Footprint>& models, int64_t region_bytes,
                      const PoolPlan& pool) {
  const int64_t scratch_bytes = with_most_scratch(models).scratch.bytes();
  if (models.size() == 1 && region_bytes == 0) {
    return padding_bytes(models.front().arena_bytes + scratch_bytes) +
           (demand.circumstances.bench_sequences > 0 ? kGpuPageBytes : 0);
  }
  int64_t bytes = padding_bytes(scratch_bytes) + padding_bytes(region_bytes) + padding_bytes(pool.bytes());
  for (size_t i = 0; i < models.size(); ++i) {
    if (demand.models[i].settings->on_demand) continue;
    const Capacity& capacity = models[i].capacity;
    const int64_t pooled_pages = pool.share_of(i).block_pages > 0 ? capacity.pages() : 0;
    bytes += padding_bytes(models[i].arena_bytes -
                           pooled_pages * page_bytes(*demand.models[i].spec, capacity.kv_format, demand.circumstances));
  }
  return bytes;
}

}  // namespace

std::vector<PlanItem> host_lines(const Demand& demand, const std::vector<Footprint>& models, const Carver& server,
                                 int64_t region_bytes, const PoolPlan& pool) {
  const Circumstances& circumstances = demand.circumstances;
  Lines lines = lines_of_models(demand, models, &Footprint::lines);
  Carver& common = lines.common;
  if (region_bytes > 0 && circumstances.gpus.empty()) common.take(kRegionLine, region_bytes);
  if (region_bytes > 0) common.take("threads", kEngineStackBytes);  // The loader's.
  const int64_t pool_bytes = pool.table_bytes + (circumstances.gpus.empty() ? pool.rounding_bytes : 0);
  if (pool_bytes > 0) common.take(kKvPool, pool_bytes);
  common.take("program", kProgramBytes);
  for (const PlanItem& item : server.items()) common.take(item.name, item.bytes);
  const auto gpus = static_cast<int>(circumstances.gpus.size());
  common.take(gpus == 0 ? "threads" : "pinned buffers", sizing_for(circumstances)->host_overhead_bytes());
  if (gpus > 1) common.take("threads", kernels::group_host_bytes(gpus));
  add_cuda_lines(demand, common);
  common.take("page tables", kKernelBytes + lines.bytes() / kBytesPerPageTableByte);
  return std::move(lines).joined();
}

std::vector<PlanItem> gpu_lines(const Demand& demand, const std::vector<Footprint>& models, int64_t region_bytes,
                                const PoolPlan& pool) {
  Lines lines = lines_of_models(demand, models, &Footprint::gpu_lines);
  if (region_bytes > 0) lines.common.take(kRegionLine, region_bytes);
  if (pool.rounding_bytes > 0) lines.common.take(kKvPool, pool.rounding_bytes);
  lines.common.take("rounding to pages", padding_bytes(demand, models, region_bytes, pool));
  return std::move(lines).joined();
}

}  // namespace plimsoll
