#include "core/schedule/state_slots.hpp"

#include <algorithm>
#include <limits>
#include <utility>

#include "core/support/bytes.hpp"

namespace plimsoll {
namespace {

// There are 3 blocks, and the step's copies. Malloc may round each up to a page of memory.
constexpr int64_t kAllocatorBytes = 4 * (4 * kKiB);

}  // namespace

int64_t StateSlots::memory_bytes(const Limits& limits) {
  if (limits.slots == 0) return 0;
  return limits.slots * int64_t{sizeof(Slot)} + limits.tables * int64_t{sizeof(Table) + sizeof(StateCopy)} +
         limits.pages * int64_t{sizeof(SlotId)} + kAllocatorBytes;
}

StateSlots::StateSlots(const Limits& limits)
    : page_tokens_(limits.page_tokens),
      slots_(limits.slots),
      tables_(limits.tables),
      snapshots_(limits.pages, kNoSlot) {
  PLIMSOLL_CHECK(limits.slots >= limits.tables);
}

void StateSlots::open(TableId id, PageId page, int32_t cached_tokens, int32_t prompt_tokens) {
  // A chat's next turn may lack the last few tokens of this prompt, such as those that open the thoughts.
  const int32_t lasting_tokens = std::max(0, prompt_tokens - 1 - page_tokens_ / 4);
  tables_[id] = {.parting_stop = cached_tokens,
                 .last_stop = snapshots_.empty() ? 0 : lasting_tokens / page_tokens_ * page_tokens_,
                 .opened_at = ++clock_};
  if (page == kNoPage) return;
  hold(id, snapshots_[page]);
  slots_[snapshots_[page]].used_at = ++clock_;
}

void StateSlots::share(TableId parent, TableId child) { hold(child, tables_[parent].slot); }

void StateSlots::close(TableId id) {
  hold(id, kNoSlot);
  if (Slot* latest = latest_border_of(tables_[id])) latest->used_at = ++clock_;
}

int32_t StateSlots::tokens_to_next_stop(TableId id, int32_t filled_tokens) const {
  int32_t tokens = std::numeric_limits<int32_t>::max();
  for (const int32_t stop : {tables_[id].parting_stop, tables_[id].last_stop}) {
    if (stop > filled_tokens) tokens = std::min(tokens, stop - filled_tokens);
  }
  return tokens;
}

std::optional<StateCopy> StateSlots::prepare_to_write(TableId id) {
  const SlotId own = tables_[id].slot;
  const bool is_alone = own != kNoSlot && slots_[own].holders == 1;
  if (is_alone && slots_[own].page == kNoPage) return std::nullopt;
  const SlotId oldest = oldest_free_slot();
  if (is_alone && (oldest == kNoSlot || slots_[oldest].used_at > slots_[own].used_at)) {
    forget(slots_[own].page);
    return std::nullopt;
  }
  PLIMSOLL_CHECK(oldest != kNoSlot);
  if (slots_[oldest].page != kNoPage) forget(slots_[oldest].page);
  hold(id, oldest);
  return own == kNoSlot ? std::nullopt : std::optional(StateCopy{own, oldest});
}

void StateSlots::snapshot(TableId id, PageId page, int32_t filled_tokens) {
  const Table& table = tables_[id];
  const bool is_stop = filled_tokens == table.parting_stop || filled_tokens == table.last_stop;
  if (!has_snapshot(page)) {
    if (const Slot* earlier = is_stop ? nullptr : latest_border_of(table)) forget(earlier->page);
    Slot& own = slots_[table.slot];
    PLIMSOLL_CHECK(own.page == kNoPage);
    own.page = page;
    own.used_at = table.opened_at;
    snapshots_[page] = table.slot;
  }
  if (is_stop) slots_[snapshots_[page]].used_at = ++clock_;
}

void StateSlots::forget(PageId page) {
  if (!has_snapshot(page)) return;
  Slot& slot = slots_[snapshots_[page]];
  slot = {.holders = slot.holders};
  snapshots_[page] = kNoSlot;
}

void StateSlots::rename(PageMove move) {
  if (!has_snapshot(move.from)) return;
  snapshots_[move.to] = std::exchange(snapshots_[move.from], kNoSlot);
  slots_[snapshots_[move.to]].page = move.to;
}

void StateSlots::hold(TableId id, SlotId slot) {
  SlotId& own = tables_[id].slot;
  if (own != kNoSlot) --slots_[own].holders;
  own = slot;
  if (own != kNoSlot) ++slots_[own].holders;
}

SlotId StateSlots::oldest_free_slot() const {
  SlotId oldest = kNoSlot;
  for (SlotId id = 0; id < std::ssize(slots_); ++id) {
    if (slots_[id].holders == 0 && (oldest == kNoSlot || slots_[id].used_at < slots_[oldest].used_at)) oldest = id;
  }
  return oldest;
}

StateSlots::Slot* StateSlots::latest_border_of(const Table& table) {
  const auto found = std::ranges::find(slots_, table.opened_at, &Slot::used_at);
  return found == slots_.end() ? nullptr : &*found;
}

}  // namespace plimsoll
