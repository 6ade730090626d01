#include "core/schedule/owned_blocks.hpp"

#include <algorithm>
#include <utility>

#include "core/support/error.hpp"

namespace plimsoll {

int64_t OwnedBlocks::memory_bytes(int64_t blocks, int64_t block_pages) {
  return blocks * (int64_t{sizeof(Block) + sizeof(BlockId)} + block_pages * int64_t{sizeof(PageId)}) +
         (blocks > 1 ? block_pages * int64_t{sizeof(PageMove)} : 0);
}

OwnedBlocks::OwnedBlocks(int32_t blocks, int32_t block_pages)
    : block_pages_(block_pages), blocks_(blocks), next_empty_(int64_t{blocks} * block_pages) {
  with_room_.reserve(blocks);
  if (blocks > 1) moves_.reserve(block_pages);
}

void OwnedBlocks::add(BlockId block) {
  PLIMSOLL_CHECK(blocks_[block].empty_pages == kNotOwned);
  blocks_[block] = {.empty_pages = 0};
  ++count_;
  for (PageId page = (block + 1) * block_pages_ - 1; page >= block * block_pages_; --page) put_page(page);
}

PageId OwnedBlocks::take_page() {
  PLIMSOLL_CHECK(!with_room_.empty());
  Block& block = blocks_[with_room_.back()];
  const PageId page = block.first_empty;
  block.first_empty = std::exchange(next_empty_[page], kInUse);
  if (--block.empty_pages == 0) with_room_.pop_back();
  --empty_pages_;
  return page;
}

void OwnedBlocks::put_page(PageId page) {
  Block& block = blocks_[page / block_pages_];
  next_empty_[page] = std::exchange(block.first_empty, page);
  if (block.empty_pages++ == 0) with_room_.push_back(page / block_pages_);
  ++empty_pages_;
}

OwnedBlocks::Vacated OwnedBlocks::vacate() {
  PLIMSOLL_CHECK(empty_pages_ >= block_pages_);
  // The search ends at a block that is wholly empty, so that giving many such up takes no longer for each.
  auto emptiest = with_room_.rbegin();
  for (auto id = emptiest; id != with_room_.rend() && blocks_[*emptiest].empty_pages < block_pages_; ++id) {
    if (blocks_[*id].empty_pages > blocks_[*emptiest].empty_pages) emptiest = id;
  }
  const BlockId block = *emptiest;
  with_room_.erase(emptiest.base() - 1);
  empty_pages_ -= std::exchange(blocks_[block], {}).empty_pages;
  --count_;
  moves_.clear();
  for (PageId page = block * block_pages_; page < (block + 1) * block_pages_; ++page) {
    if (next_empty_[page] == kInUse) moves_.push_back({page, take_page()});
  }
  return {block, moves_};
}

}  // namespace plimsoll
