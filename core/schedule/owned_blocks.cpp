#include "core/schedule/owned_blocks.hpp"

#include <utility>

#include "core/support/bytes.hpp"
#include "core/support/error.hpp"

namespace plimsoll {

int64_t OwnedBlocks::memory_bytes(int64_t blocks, int64_t block_pages) {
  return blocks * (int64_t{sizeof(Block)} + block_pages * int64_t{sizeof(PageId)}) +
         (blocks > 1 ? block_pages * int64_t{sizeof(PageMove)} + 4 * kKiB : 0);  // Malloc may round those up.
}

OwnedBlocks::OwnedBlocks(int32_t blocks, int32_t block_pages)
    : block_pages_(block_pages), blocks_(blocks), next_empty_(int64_t{blocks} * block_pages) {
  if (blocks > 1) moves_.reserve(block_pages);
}

void OwnedBlocks::add(BlockId block) {
  PLIMSOLL_CHECK(blocks_[block].empty_pages == kNotOwned);
  blocks_[block] = {.empty_pages = 0};
  ++count_;
  for (PageId page = (block + 1) * block_pages_ - 1; page >= block * block_pages_; --page) put_page(page);
}

PageId OwnedBlocks::take_page() {
  PLIMSOLL_CHECK(empty_pages_ > 0);
  Block& block = blocks_[first_with_room_];
  const PageId page = block.first_empty;
  block.first_empty = std::exchange(next_empty_[page], kInUse);
  if (--block.empty_pages == 0) first_with_room_ = block.next_with_room;
  --empty_pages_;
  return page;
}

void OwnedBlocks::put_page(PageId page) {
  Block& block = blocks_[page / block_pages_];
  next_empty_[page] = std::exchange(block.first_empty, page);
  if (block.empty_pages++ == 0) block.next_with_room = std::exchange(first_with_room_, page / block_pages_);
  ++empty_pages_;
}

OwnedBlocks::Vacated OwnedBlocks::vacate() {
  PLIMSOLL_CHECK(empty_pages_ >= block_pages_);
  // The search ends at a block that is wholly empty, so that giving many such up takes no longer for each.
  BlockId* emptiest = &first_with_room_;
  for (BlockId* link = emptiest; *link != kEnd && blocks_[*emptiest].empty_pages < block_pages_;
       link = &blocks_[*link].next_with_room) {
    if (blocks_[*link].empty_pages > blocks_[*emptiest].empty_pages) emptiest = link;
  }
  const BlockId block = *emptiest;
  *emptiest = blocks_[block].next_with_room;
  empty_pages_ -= std::exchange(blocks_[block], {}).empty_pages;
  --count_;
  moves_.clear();
  for (PageId page = block * block_pages_; page < (block + 1) * block_pages_; ++page) {
    if (next_empty_[page] == kInUse) moves_.push_back({page, take_page()});
  }
  return {block, moves_};
}

}  // namespace plimsoll
