#include "core/memory/pool_sizes.hpp"

#include <algorithm>
#include <utility>

#include "core/memory/image_sizes.hpp"
#include "core/memory/media_cache.hpp"
#include "core/memory/offload.hpp"
#include "core/schedule/scheduler.hpp"
#include "core/settings/gpu_keys.hpp"

namespace plimsoll {
namespace {

// Of the largest page. A head's keys and values are contiguous within a block. With fewer pages there, they would fall
// on only some of the sets of a CPU's cache.
constexpr int64_t kLeastBlockPages = 8;
constexpr int64_t kMostBlockPages = 12;

// A token's slot is a 32-bit number.
constexpr int64_t kMaxPageIds = (int64_t{1} << 30) / kernels::kPageTokens;

constexpr int64_t kMediaBytesPerHeadroomByte = 8;

// 0 for a model that keeps its KV cache to itself. A size that the user gave is a ceiling too.
int64_t shared_page_bytes(const Demand::Model& model, const Capacity& capacity, const Circumstances& circumstances) {
  const bool joins = model.spec->gives(OutputKind::text) && !model.spec->paged_layers.empty() &&
                     !model.settings->on_demand && !given_pool_bytes(*model.settings, !circumstances.gpus.empty()) &&
                     offloaded_paged_layers(*model.spec, capacity).empty();
  return joins ? page_bytes(*model.spec, capacity.kv_format, circumstances) : 0;
}

// The size of which the worst-off model wastes the least.
int64_t choose_block_bytes(const std::vector<int64_t>& page_sizes) {
  const auto waste_and_size = [&](int64_t bytes) {
    int64_t waste = 0;
    for (const int64_t page : page_sizes) waste = std::max(waste, bytes % page);
    return std::pair(static_cast<double>(waste) / static_cast<double>(bytes), bytes);
  };
  const int64_t largest = std::ranges::max(page_sizes);
  int64_t best = kLeastBlockPages * largest;
  for (int64_t pages = kLeastBlockPages; pages <= kMostBlockPages; ++pages) {
    for (const int64_t page : page_sizes) {
      best = std::ranges::min(best, round_up(pages * largest, page), {}, waste_and_size);
    }
  }
  return best;
}

// 0 on a GPU, where the media cache is in another memory, and if its size was given.
int64_t shared_media_bytes(const Demand& demand, const std::vector<Footprint>& models) {
  const auto gives_size = [](const Demand::Model& model) { return model.settings->media_cache_bytes.has_value(); };
  if (!demand.circumstances.gpus.empty() || std::ranges::any_of(demand.models, gives_size)) return 0;
  int64_t bytes = 0;
  for (const Footprint& model : models) bytes = std::max(bytes, model.capacity.media_cache_bytes);
  return bytes;
}

int64_t largest_embeddings_bytes(const Demand& demand, const std::vector<Footprint>& models) {
  int64_t bytes = 0;
  for (size_t i = 0; i < models.size(); ++i) {
    const ModelSpec& spec = *demand.models[i].spec;
    const int64_t item_tokens = models[i].capacity.item_tokens;
    if (item_tokens > 0) bytes = std::max(bytes, spec.image.max_items * item_tokens * embedding_bytes(spec));
  }
  return bytes;
}

// The most whose tables fit in the bytes too.
PoolPlan::Share media_share(const PoolPlan& pool, int64_t bytes) {
  PoolPlan::Share share{pool.block_bytes / MediaCache::kPageBytes, bytes / pool.block_bytes};
  const auto table_bytes = [&](int64_t floor) {
    return MediaCache::table_bytes(pool.blocks + floor, share.block_pages, floor);
  };
  if (share.floor_blocks <= 0 || share.block_pages == 0) return {};
  share.floor_blocks = (bytes - table_bytes(share.floor_blocks)) / pool.block_bytes;
  return share;
}

}  // namespace

PoolPlan plan_pool(const Demand& demand, const std::vector<Footprint>& models) {
  const int64_t media_bytes = shared_media_bytes(demand, models);
  if (models.size() == 1 && media_bytes == 0) return {};
  std::vector<int64_t> page_sizes;
  page_sizes.reserve(models.size());
  for (size_t i = 0; i < models.size(); ++i) {
    page_sizes.push_back(shared_page_bytes(demand.models[i], models[i].capacity, demand.circumstances));
  }
  std::vector<int64_t> members = page_sizes;
  std::erase(members, 0);
  if (members.empty()) return {};

  // The media cache numbers its pages straight through the pool, so no block may end in a part of one.
  const int64_t unit_bytes = demand.circumstances.gpus.empty() ? MediaCache::kPageBytes : 1;
  PoolPlan pool{.block_bytes = round_up(choose_block_bytes(members), unit_bytes),
                .models = std::vector<PoolPlan::Share>(models.size())};
  for (size_t i = 0; i < models.size(); ++i) {
    if (page_sizes[i] == 0) continue;
    const int64_t pages = models[i].capacity.pages();
    const int64_t block_pages = pool.block_bytes / page_sizes[i];
    pool.models[i] = {block_pages, divide_up(pages, block_pages)};
    pool.blocks += pool.models[i].floor_blocks;
    pool.rounding_bytes += pool.models[i].floor_blocks * pool.block_bytes - pages * page_sizes[i];
  }
  const int64_t most_blocks = pool.blocks + media_bytes / pool.block_bytes;
  for (size_t i = 0; i < models.size(); ++i) {
    const int64_t block_pages = pool.models[i].block_pages;
    if (most_blocks * block_pages > kMaxPageIds) return {};
    if (block_pages == 0) continue;
    const SchedulerLimits limits = models[i].capacity.scheduler_limits();
    pool.table_bytes += Scheduler::memory_bytes(limits, most_blocks, block_pages) - Scheduler::memory_bytes(limits);
  }

  // Beside one model, the media cache pays for the pool, so that the model loses no token to it.
  const bool is_alone = members.size() == 1;
  const int64_t paid_bytes = is_alone ? std::exchange(pool.rounding_bytes, 0) + std::exchange(pool.table_bytes, 0) : 0;
  const PoolPlan::Share media = media_share(pool, media_bytes - paid_bytes);
  // A cache of only a few blocks would lose more than it could borrow.
  const int64_t floor_bytes = media.floor_blocks * media.block_pages * MediaCache::kPageBytes;
  if (floor_bytes <= media_bytes / 4 * 3) return is_alone ? PoolPlan() : pool;
  pool.media = media;
  pool.blocks += media.floor_blocks;
  pool.media_headroom_bytes =
      std::clamp(largest_embeddings_bytes(demand, models), floor_bytes / kMediaBytesPerHeadroomByte, floor_bytes);
  return pool;
}

}  // namespace plimsoll
