#pragma once

#include <algorithm>
#include <cstdint>

#include "core/deployment/deployment.hpp"
#include "core/memory/media_cache.hpp"

namespace plimsoll {

// What the media cache can always have.
inline int64_t media_floor_bytes(const Deployment& deployment) {
  const PoolPlan::Share& media = deployment.pool.media;
  return media.block_pages > 0 ? media.floor_blocks * media.block_pages * MediaCache::kPageBytes
                               : deployment.media_cache_bytes;
}

// That the model's KV cache can hold while all else in the pool is idle.
inline int64_t most_kv_tokens(const Deployment& deployment, const PlannedModel& model) {
  const PoolPlan& pool = deployment.pool;
  const auto entry = std::ranges::find(deployment.models, &model, [](const auto& each) { return each.get(); });
  const int64_t block_pages = pool.share_of(entry - deployment.models.begin()).block_pages;
  Capacity most = model.plan.capacity;
  if (block_pages == 0) return most.kv_tokens();
  const int64_t headroom_pages = divide_up(pool.media_headroom_bytes, MediaCache::kPageBytes);
  const int64_t kept_blocks = headroom_pages > 0 ? divide_up(headroom_pages, pool.media.block_pages) : 0;
  most.pool_pages = (pool.blocks - kept_blocks) * block_pages;
  return most.kv_tokens();
}

}  // namespace plimsoll
