#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "core/schedule/page_pool.hpp"
#include "core/schedule/prefix_cache.hpp"
#include "core/schedule/state_slots.hpp"

namespace plimsoll {

struct PageCopy {
  PageId from = 0;
  PageId to = 0;
};

// The pages of each running sequence, shared through forks and through the prefix cache.
//
// A table that holds a cached page holds all of its ancestors, and gives its last page back first. So the pool, which
// takes the cached page that has been free the longest, never takes one that has children.
class BlockTables {
 public:
  struct Limits {
    int32_t tables = 0;
    int32_t table_pages = 0;
    int32_t pages = 0;
    int32_t page_tokens = 0;
    bool caching = false;
    int32_t state_slots = 0;
  };

  static int64_t memory_bytes(const Limits& limits);

  explicit BlockTables(const Limits& limits);

  bool can_open() const { return !closed_.empty(); }
  // A table that starts with as many whole pages of `prefix` as the cache has under `root`; with state, up to the last
  // that has a snapshot. `prompt_tokens` are all that it has to compute, or 0 if they are not to be cached.
  TableId open(Parent root, std::span<const int32_t> prefix, int32_t prompt_tokens = 0);
  // How many of those pages are held already, and so would not come out of the free ones.
  int32_t held_pages_of(Parent root, std::span<const int32_t> prefix) const;
  TableId fork(TableId parent);
  void close(TableId id);

  // How many more tokens the table could take, given all the free pages.
  int64_t room_tokens(TableId id) const;
  // Makes places for `count` more tokens, which are the table's alone once the copy is made. `tokens` are all of the
  // sequence's. If they are null, they must be so from then on, in the table's forks too.
  std::optional<PageCopy> extend(TableId id, int32_t count, const int32_t* tokens);
  // Enters the pages that have been filled in the cache, or swaps them for their equals there. They, and their
  // tokens, must have been written by now. `fork` and `close` do this too.
  void publish(TableId id);

  // These three are for a model with state, whose table needs its own slot to be extended.
  int32_t tokens_to_next_stop(TableId id) const { return states_.tokens_to_next_stop(id, filled_tokens(id)); }
  std::optional<StateCopy> prepare_state(TableId id) { return states_.prepare_to_write(id); }
  SlotId state_slot(TableId id) const { return states_.slot(id); }

  int32_t filled_tokens(TableId id) const { return tables_[id].filled_tokens; }
  std::span<const PageId> pages(TableId id) const { return tables_[id].pages; }
  int32_t free_pages() const { return pool_.free_pages(); }

 private:
  struct Table {
    std::span<PageId> pages;  // The start of its part of `entries_`.
    const int32_t* tokens = nullptr;
    Parent root = kNoPage;
    int32_t filled_tokens = 0;
    int32_t published_pages = 0;

    void push(PageId page) {
      pages = {pages.data(), pages.size() + 1};
      pages.back() = page;
    }
  };

  template <class Visit>
  void for_each_cached_page(Parent root, std::span<const int32_t> prefix, Visit visit) const;
  std::span<const int32_t> reusable_part(Parent root, std::span<const int32_t> prefix) const;
  bool must_copy(const Table& table) const;
  PageId take_page();
  void release_page(PageId page) { pool_.release(page, cache_.contains(page) ? Worth::high : Worth::none); }

  Limits limits_;
  PagePool pool_;
  PrefixCache cache_;
  StateSlots states_;
  std::vector<PageId> entries_;
  std::vector<Table> tables_;
  std::vector<TableId> closed_;
};

}  // namespace plimsoll
