#pragma once

#include <cstddef>
#include <memory>

#include "core/memory/media_cache.hpp"
#include "core/memory/pool_plan.hpp"
#include "core/runtime/step_loop.hpp"
#include "kernels/host_access.hpp"

namespace plimsoll {

// The pool that a plan has, if it has one, on the device. It outlives its members.
class SharedPool {
 public:
  SharedPool(const PoolPlan& plan, kernels::Device& device)
      : plan_(plan),
        blocks_(static_cast<int32_t>(plan.blocks)),
        data_(plan.blocks > 0 ? device.allocate(plan.bytes()) : kernels::Address()) {}

  // `bytes` are for one that is not in the pool.
  std::unique_ptr<MediaCache> make_media_cache(int64_t bytes) {
    if (plan_.media.block_pages == 0) return std::make_unique<MediaCache>(bytes);
    return std::make_unique<MediaCache>(terms(plan_.media), kernels::pointer_to<std::byte>(data_),
                                        plan_.media_headroom_bytes);
  }

  // With the model's place in the pool, if it has one.
  Sharing sharing_for(size_t model, Sharing sharing) {
    const PoolPlan::Share share = plan_.share_of(model);
    if (share.block_pages == 0) return sharing;
    sharing.pool_terms = terms(share);
    sharing.pool_blocks = {data_, plan_.blocks, plan_.block_bytes, share.block_pages};
    return sharing;
  }

 private:
  PoolTerms terms(const PoolPlan::Share& share) {
    return {&blocks_, static_cast<int32_t>(share.block_pages), static_cast<int32_t>(share.floor_blocks)};
  }

  PoolPlan plan_;
  BlockPool blocks_;
  kernels::Address data_;
};

}  // namespace plimsoll
