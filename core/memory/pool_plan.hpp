#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace plimsoll {

// How the KV caches of a process, and on the CPU its media cache, are cut from one pool of equal blocks.
struct PoolPlan {
  struct Share {
    int64_t block_pages = 0;  // 0: it has its memory to itself.
    int64_t floor_blocks = 0;
  };

  int64_t bytes() const { return blocks * block_bytes; }
  Share share_of(size_t model) const { return models.empty() ? Share() : models[model]; }

  int64_t blocks = 0;  // 0: there is no pool.
  int64_t block_bytes = 0;
  std::vector<Share> models;  // For each one, if there is a pool.
  Share media;
  int64_t media_headroom_bytes = 0;  // See MediaCache.
  // Beyond the members' own lines.
  int64_t rounding_bytes = 0;  // On the device.
  int64_t table_bytes = 0;     // On the host.
};

}  // namespace plimsoll
