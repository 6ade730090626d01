#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "core/schedule/prefix_cache.hpp"

namespace plimsoll {

using TableId = int32_t;
using SlotId = int32_t;

struct StateCopy {
  SlotId from = 0;
  SlotId to = 0;
};

// Where each running sequence has its recurrent state. Like a page, a slot is shared by forks and by the prefix cache,
// and is copied before it is written. A slot that the cache has is a snapshot: the state at the end of a cached page.
// Only a prefix that ends in one can be reused. Snapshots that no sequence holds go least recently used first.
//
// Prefill stops for a snapshot near the end of its prompt, where the next turn of a chat will resume, and where the
// prompt parts from the cached pages, as after a system prompt. Of the other borders that a sequence happens to stop
// at, it keeps the latest. Until it closes, that one counts as old as the sequence, so that decoding evicts no newer.
class StateSlots {
 public:
  struct Limits {
    int32_t slots = 0;  // No fewer than the tables; or 0, and then there must be no tables or pages either.
    int32_t tables = 0;
    int32_t pages = 0;  // 0 if nothing is cached.
    int32_t page_tokens = 0;
  };

  static int64_t memory_bytes(const Limits& limits);

  explicit StateSlots(const Limits& limits);

  bool is_used() const { return !slots_.empty(); }
  bool has_snapshot(PageId page) const { return !snapshots_.empty() && snapshots_[page] != kNoSlot; }

  // From the snapshot of `page`, or from nothing. The cache has pages for `cached_tokens` of the `prompt_tokens`.
  void open(TableId id, PageId page, int32_t cached_tokens, int32_t prompt_tokens);
  // The child must have been opened from nothing.
  void share(TableId parent, TableId child);
  void close(TableId id);

  // How many tokens the table may take before it has to stop for a snapshot.
  int32_t tokens_to_next_stop(TableId id, int32_t filled_tokens) const;
  // Gives the table a slot that is its own once the copy is made.
  std::optional<StateCopy> prepare_to_write(TableId id);
  SlotId slot(TableId id) const { return tables_[id].slot; }

  // The table's state is that at the end of this cached page.
  void snapshot(TableId id, PageId page, int32_t filled_tokens);
  // The page is leaving the cache.
  void forget(PageId page);
  void rename(PageMove move);

 private:
  static constexpr SlotId kNoSlot = -1;

  struct Slot {
    int32_t holders = 0;
    PageId page = kNoPage;
    int64_t used_at = 0;  // 0 unless it is a snapshot.
  };

  struct Table {
    SlotId slot = kNoSlot;
    int32_t parting_stop = 0;
    int32_t last_stop = 0;
    int64_t opened_at = 0;
  };

  void hold(TableId id, SlotId slot);
  SlotId oldest_free_slot() const;
  Slot* latest_border_of(const Table& table);

  int32_t page_tokens_;
  std::vector<Slot> slots_;
  std::vector<Table> tables_;
  std::vector<SlotId> snapshots_;  // By page.
  int64_t clock_ = 0;
};

}  // namespace plimsoll
