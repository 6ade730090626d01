#include "core/schedule/page_pool.hpp"

#include <optional>
#include <utility>

namespace plimsoll {

int64_t PagePool::memory_bytes(int64_t blocks, int64_t block_pages) {
  return (blocks * block_pages + int64_t{kRings}) * int64_t{sizeof(Page)} +
         OwnedBlocks::memory_bytes(blocks, block_pages);
}

PagePool::PagePool(int32_t pages, const PoolTerms& terms, Owner* owner)
    : pool_(terms.pool),
      owner_(owner),
      blocks_(pool_ != nullptr ? OwnedBlocks(pool_->blocks(), terms.block_pages) : OwnedBlocks(1, pages)),
      pages_((pool_ != nullptr ? pool_->blocks() * terms.block_pages : pages) + kRings) {
  for (const PageId head : {head_of(Worth::low), head_of(Worth::high)}) pages_[head] = {.previous = head, .next = head};
  if (pool_ == nullptr) {
    blocks_.add(0);
    return;
  }
  PLIMSOLL_CHECK(owner != nullptr && terms.floor_blocks * terms.block_pages >= pages);
  pool_->join(*this, terms.floor_blocks);
}

PageId PagePool::take() {
  if (pool_ != nullptr && blocks_.empty_pages() == 0) {
    if (const std::optional<BlockId> block = pool_->take(*this, oldest_use())) blocks_.add(*block);
  }
  const bool has_empty = blocks_.empty_pages() > 0;
  const PageId page = has_empty ? blocks_.take_page() : next_to_evict();
  if (!has_empty) unlink(page);
  pages_[page].holders = 1;
  ++held_pages_;
  return page;
}

void PagePool::hold(PageId page) {
  if (pages_[page].holders++ > 0) return;
  unlink(page);
  ++held_pages_;
}

void PagePool::release(PageId page, Worth worth) {
  PLIMSOLL_CHECK(pages_[page].holders > 0);
  if (--pages_[page].holders > 0) return;
  --held_pages_;
  if (worth == Worth::none) return blocks_.put_page(page);
  const PageId head = head_of(worth);
  const PageId previous = std::exchange(pages_[head].previous, page);
  pages_[previous].next = page;
  pages_[page] = {.previous = previous, .next = head, .worth = worth, .released_at = pool_ ? pool_->now() : 0};
  ++ring_pages_[ring_of(worth)];
}

int32_t PagePool::free_pages() const {
  return (pool_ != nullptr ? pool_->limit_of(*this) : 1) * blocks_.block_pages() - held_pages_;
}

std::unique_lock<std::recursive_mutex> PagePool::keep_free_pages() const {
  return pool_ != nullptr ? std::unique_lock(pool_->mutex()) : std::unique_lock<std::recursive_mutex>();
}

int32_t PagePool::needed_blocks() const { return (held_pages_ + blocks_.block_pages() - 1) / blocks_.block_pages(); }

UseTime PagePool::oldest_use() const {
  return cached_pages() > 0 ? pages_[next_to_evict()].released_at : kNothingCached;
}

void PagePool::evict_oldest() {
  const PageId page = next_to_evict();
  unlink(page);
  owner_->forget(page);
  blocks_.put_page(page);
}

BlockId PagePool::give_spare_block() {
  const auto [block, moves] = blocks_.vacate();
  for (const auto& [from, to] : moves) {
    const Page& moved = pages_[to] = std::exchange(pages_[from], {});
    if (moved.holders == 0) pages_[moved.previous].next = pages_[moved.next].previous = to;
  }
  if (!moves.empty()) owner_->move(moves);
  return block;
}

PageId PagePool::next_to_evict() const {
  PLIMSOLL_CHECK(cached_pages() > 0);
  const bool takes_low = 3 * ring_pages_[ring_of(Worth::low)] > ring_pages_[ring_of(Worth::high)];
  return pages_[head_of(takes_low ? Worth::low : Worth::high)].next;
}

void PagePool::unlink(PageId page) {
  Page& cached = pages_[page];
  PLIMSOLL_CHECK(cached.worth != Worth::none);
  pages_[cached.previous].next = cached.next;
  pages_[cached.next].previous = cached.previous;
  --ring_pages_[ring_of(std::exchange(cached.worth, Worth::none))];
}

}  // namespace plimsoll
