#pragma once

#include <array>
#include <cstdint>
#include <mutex>
#include <span>
#include <vector>

#include "core/schedule/owned_blocks.hpp"
#include "core/support/error.hpp"

namespace plimsoll {

// Of keeping a page that nobody holds.
enum class Worth : uint8_t { none, low, high };

// Counts the holders of each of a model's KV cache pages. A page that has none is free, but keeps its contents until
// it is evicted. The pages are the model's own, or else cut from the blocks of a pool.
class PagePool final : BlockPool::Member {
 public:
  // What another member of the pool may cause, between this model's steps.
  class Owner {
   public:
    virtual ~Owner() = default;
    virtual void forget(PageId page) = 0;
    // Held or cached pages have new numbers, and their contents must follow. The moves empty one block.
    virtual void move(std::span<const PageMove> moves) = 0;
    virtual void preempt_last() = 0;
  };

  // Pages that are its own are one block.
  static int64_t memory_bytes(int64_t blocks, int64_t block_pages);

  // In a pool, `terms` say how many pages it has, and it needs an owner.
  explicit PagePool(int32_t pages, const PoolTerms& terms = {}, Owner* owner = nullptr);
  PagePool(const PagePool&) = delete;
  PagePool& operator=(const PagePool&) = delete;

  // Every page's number is below this.
  int32_t page_ids() const { return static_cast<int32_t>(pages_.size() - kRings); }

  // An empty page; or else the oldest of low worth, while those are over a quarter of the cached; or else the oldest.
  // What others have cached for longer goes first. The caller forgets what the page held.
  PageId take();
  // Of a page that is held or cached.
  void hold(PageId page);
  void release(PageId page, Worth worth);

  int32_t holders(PageId page) const { return pages_[page].holders; }
  int32_t held_pages() const { return held_pages_; }
  int32_t cached_pages() const { return ring_pages_[0] + ring_pages_[1]; }
  // How many more it could hold. Only under `keep_free_pages` is this more than an estimate.
  int32_t free_pages() const;
  std::unique_lock<std::recursive_mutex> keep_free_pages() const;

 private:
  static constexpr size_t kRings = 2;

  struct Page {
    int32_t holders = 0;
    PageId previous = 0;
    PageId next = 0;
    Worth worth = Worth::none;  // While it is cached.
    UseTime released_at = 0;
  };

  int32_t owned_blocks() const override { return blocks_.count(); }
  int32_t needed_blocks() const override;
  UseTime oldest_use() const override;
  void evict_oldest() override;
  bool has_spare_block() const override { return blocks_.empty_pages() >= blocks_.block_pages(); }
  BlockId give_spare_block() override;
  void preempt() override { owner_->preempt_last(); }

  static size_t ring_of(Worth worth) { return worth == Worth::high ? 1 : 0; }
  PageId head_of(Worth worth) const { return page_ids() + static_cast<PageId>(ring_of(worth)); }
  PageId next_to_evict() const;
  void unlink(PageId page);

  BlockPool* pool_;
  Owner* owner_;
  OwnedBlocks blocks_;
  std::vector<Page> pages_;  // And then the head of each ring of cached pages.
  std::array<int32_t, kRings> ring_pages_{};
  int32_t held_pages_ = 0;
};

}  // namespace plimsoll
