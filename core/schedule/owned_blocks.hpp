#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "core/schedule/block_pool.hpp"

namespace plimsoll {

// Page p lies in block `p / block_pages`.
using PageId = int32_t;

struct PageMove {
  PageId from = 0;
  PageId to = 0;
};

// The blocks that one member of a pool owns, and which of their pages are empty. After construction, nothing here
// allocates.
class OwnedBlocks {
 public:
  // `blocks` are all of the pool's. One that is alone is never vacated.
  static int64_t memory_bytes(int64_t blocks, int64_t block_pages);

  OwnedBlocks(int32_t blocks, int32_t block_pages);

  int32_t count() const { return count_; }
  int32_t block_pages() const { return block_pages_; }
  int32_t empty_pages() const { return empty_pages_; }

  void add(BlockId block);
  PageId take_page();
  void put_page(PageId page);

  struct Vacated {
    BlockId block = 0;
    std::span<const PageMove> moves;  // For the caller to make, in the order of `from`. They last until the next call.
  };
  // Gives up the emptiest block. There must be a block's worth of empty pages.
  Vacated vacate();

 private:
  static constexpr int32_t kEnd = -1;
  static constexpr PageId kInUse = -2;
  static constexpr int32_t kNotOwned = -1;

  struct Block {
    int32_t empty_pages = kNotOwned;
    PageId first_empty = kEnd;
    BlockId next_with_room = kEnd;
  };

  int32_t block_pages_;
  int32_t count_ = 0;
  int32_t empty_pages_ = 0;
  BlockId first_with_room_ = kEnd;
  std::vector<Block> blocks_;
  std::vector<PageId> next_empty_;  // In the same block.
  std::vector<PageMove> moves_;
};

}  // namespace plimsoll
