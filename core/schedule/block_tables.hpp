#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "core/schedule/page_groups.hpp"
#include "core/schedule/page_pool.hpp"
#include "core/schedule/prefix_cache.hpp"
#include "core/schedule/state_slots.hpp"

namespace plimsoll {

struct PageCopy {
  PageId from = 0;
  PageId to = 0;
  int32_t group = 0;
};

// A sequence's pages of the sliding groups, as [place - first_place][group]. Token t has the place t / page_tokens.
struct SlidingPages {
  std::span<const PageId> pages;
  int32_t first_place = 0;
};

// The pages of each running sequence, shared through forks and through the prefix cache.
//
// A prefix can be reused if the cache has all of it in the full groups, and its last window in the sliding ones. A page
// that slides out of a window stays cached, but is worth little unless a later prompt is likely to resume in sight of
// it: within the first window, where this prompt resumed or parted from the cached ones, or near its end.
class BlockTables {
 public:
  struct Limits {
    int32_t tables = 0;
    int32_t context = 0;
    int32_t step_rows = 0;  // The most that a table grows by between two calls of `slide`.
    int32_t pages = 0;
    int32_t page_tokens = 0;
    PageGroups groups;
    bool caching = false;
    int32_t state_slots = 0;
  };

  // In a pool of so many blocks, if it is in one.
  static int64_t memory_bytes(const Limits& limits, int64_t blocks = 0, int64_t block_pages = 0);

  explicit BlockTables(const Limits& limits, const PoolTerms& terms = {}, PagePool::Owner* owner = nullptr);

  bool can_open() const { return !closed_.empty(); }
  // A table that starts with as many whole pages of `prefix` as can be reused under `root`; with state, up to the last
  // that has a snapshot. `prompt_tokens` are all that it has to compute, or 0 if they are not to be cached.
  TableId open(const PrefixDigest& root, std::span<const int32_t> prefix, int32_t prompt_tokens = 0);
  // How many of those pages it would keep that are held already, and so would not come out of the free ones.
  int32_t held_pages_of(const PrefixDigest& root, std::span<const int32_t> prefix) const;
  TableId fork(TableId parent);
  void close(TableId id);

  // How many more tokens the table could take, given all the free pages.
  int64_t room_tokens(TableId id) const;
  // Makes places for `count` more tokens, which are the table's alone once the copies that it adds are made. `tokens`
  // are all of the sequence's. If they are null, they must be so from then on, in the table's forks too.
  void extend(TableId id, int32_t count, const int32_t* tokens, std::vector<PageCopy>& copies);
  // After `extend`: makes places for up to `count` tokens past the filled ones, out of the free pages, and returns for
  // how many. The cache never sees them. Nothing but `accept` or `close` may change the table next.
  int32_t reserve(TableId id, int32_t count);
  // The first `count` of those are filled, and the places of the rest go back.
  void accept(TableId id, int32_t count);
  // Enters the pages that have been filled in the cache, or swaps them for their equals there. They, and their
  // tokens, must have been written by now. `fork` and `close` do this too.
  void publish(TableId id);
  // Gives back the pages that no later row will see. It follows `publish`.
  void slide(TableId id);

  // These three are for PagePool::Owner. Pages are renamed in the cache, and in each open table.
  void forget(PageId page);
  void rename_cached(std::span<const PageMove> moves);
  void rename(TableId id, std::span<const PageMove> moves);

  // These three are for a model with state, whose table needs its own slot to be extended.
  int32_t tokens_to_next_stop(TableId id) const { return states_.tokens_to_next_stop(id, filled_tokens(id)); }
  std::optional<StateCopy> prepare_state(TableId id) { return states_.prepare_to_write(id); }
  SlotId state_slot(TableId id) const { return states_.slot(id); }

  int32_t filled_tokens(TableId id) const { return tables_[id].filled_tokens; }
  // Those of the full groups, as [place][group].
  std::span<const PageId> pages(TableId id) const;
  SlidingPages sliding_pages(TableId id) const;
  int64_t page_count(TableId id) const { return std::ssize(pages(id)) + std::ssize(sliding_pages(id).pages); }
  const PagePool& pool() const { return pool_; }

 private:
  struct Table {
    PageId* full = nullptr;  // Both are in `entries_`.
    PageId* sliding = nullptr;
    const int32_t* tokens = nullptr;
    PrefixDigest digest{};  // Of the published places.
    int32_t filled_tokens = 0;
    int32_t places = 0;
    int32_t published_places = 0;
    int32_t first_sliding_place = 0;
    std::array<int32_t, 3> likely_resumptions{};  // In places.
  };

  // In places.
  struct Match {
    int32_t reusable = 0;
    int32_t cached = 0;  // Where the prefix parts from what the cache has any trace of.
  };

  // Leaves the digest of each place up to `cached` in `digests_`.
  Match match(const PrefixDigest& root, std::span<const int32_t> prefix) const;
  bool is_cached(const PrefixDigest& prefix, int32_t first_group, int32_t end_group) const;
  TableId take_table();
  int32_t first_in_window(int32_t tokens) const { return limits_.groups.first_in_window(tokens, limits_.page_tokens); }
  // How many groups have a page at that place, which are the first so many.
  int32_t groups_at(int32_t place, int32_t first_sliding_place) const {
    return place < first_sliding_place ? limits_.groups.full : limits_.groups.count();
  }
  PageId& entry(const Table& table, int32_t place, int32_t group) const;
  bool must_copy(const Table& table) const;
  void grow(Table& table, int32_t tokens);
  bool may_resume_in_sight_of(const Table& table, int32_t place) const;
  PageId take_page();
  void release_page(PageId page, Worth worth = Worth::high) {
    pool_.release(page, cache_.contains(page) ? worth : Worth::none);
  }

  Limits limits_;
  PagePool pool_;
  PrefixCache cache_;
  StateSlots states_;
  std::vector<PageId> entries_;
  std::vector<Table> tables_;
  std::vector<TableId> closed_;
  mutable std::vector<PrefixDigest> digests_;
};

}  // namespace plimsoll
