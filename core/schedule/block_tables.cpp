#include "core/schedule/block_tables.hpp"

#include <algorithm>

namespace plimsoll {
namespace {

int32_t cached_pages(const BlockTables::Limits& limits, int32_t page_ids) { return limits.caching ? page_ids : 0; }
int64_t most_places(const BlockTables::Limits& limits) { return divide_up(limits.context, limits.page_tokens); }
int64_t table_entries(const BlockTables::Limits& limits) {
  return limits.groups.pages_for(limits.context, limits.step_rows, limits.page_tokens);
}

StateSlots::Limits state_limits(const BlockTables::Limits& limits, int32_t page_ids) {
  if (limits.state_slots == 0) return {};
  return {limits.state_slots, limits.tables, cached_pages(limits, page_ids), limits.page_tokens};
}

}  // namespace

int64_t BlockTables::memory_bytes(const Limits& limits, int64_t blocks, int64_t block_pages) {
  if (blocks == 0) return memory_bytes(limits, 1, limits.pages);
  const auto page_ids = static_cast<int32_t>(blocks * block_pages);
  const int64_t table_bytes =
      int64_t{sizeof(Table) + sizeof(TableId)} + table_entries(limits) * int64_t{sizeof(PageId)};
  return limits.tables * table_bytes + PagePool::memory_bytes(blocks, block_pages) +
         PrefixCache::memory_bytes(cached_pages(limits, page_ids)) +
         StateSlots::memory_bytes(state_limits(limits, page_ids)) +
         (limits.caching ? most_places(limits) * int64_t{sizeof(PrefixDigest)} : 0);
}

BlockTables::BlockTables(const Limits& limits, const PoolTerms& terms, PagePool::Owner* owner)
    : limits_(limits),
      pool_(limits.pages, terms, owner),
      cache_(cached_pages(limits, pool_.page_ids())),
      states_(state_limits(limits, pool_.page_ids())),
      entries_(limits.tables * table_entries(limits)),
      tables_(limits.tables),
      digests_(limits.caching ? most_places(limits) : 0) {
  PLIMSOLL_CHECK(limits.pages >= table_entries(limits));
  closed_.reserve(limits.tables);
  for (TableId id = limits.tables - 1; id >= 0; --id) closed_.push_back(id);
}

bool BlockTables::is_cached(const PrefixDigest& prefix, int32_t first_group, int32_t end_group) const {
  for (int32_t group = first_group; group < end_group; ++group) {
    if (cache_.find(prefix, group) == kNoPage) return false;
  }
  return true;
}

BlockTables::Match BlockTables::match(const PrefixDigest& root, std::span<const int32_t> prefix) const {
  const PageGroups& groups = limits_.groups;
  const int32_t page_tokens = limits_.page_tokens;
  const int64_t places = limits_.caching ? std::ssize(prefix) / page_tokens : 0;
  Match found;
  int32_t run_start = 0;  // The sliding groups have every place from here on.
  for (int32_t place = 0; place < places; ++place) {
    const std::span<const int32_t> page = prefix.subspan(int64_t{place} * page_tokens, page_tokens);
    const PrefixDigest& digest = digests_[place] = next_digest(place == 0 ? root : digests_[place - 1], page);
    if (!is_cached(digest, 0, groups.full)) break;
    if (!is_cached(digest, groups.full, groups.count())) run_start = place + 1;
    if (groups.full > 0 || run_start <= place) found.cached = place + 1;
    if (run_start > first_in_window((place + 1) * page_tokens)) continue;
    if (!states_.is_used() || states_.has_snapshot(cache_.find(digest, 0))) found.reusable = place + 1;
  }
  return found;
}

TableId BlockTables::take_table() {
  PLIMSOLL_CHECK(can_open());
  const TableId id = closed_.back();
  closed_.pop_back();
  PageId* entries = entries_.data() + id * table_entries(limits_);
  tables_[id] = {.full = entries, .sliding = entries + limits_.groups.full * most_places(limits_)};
  return id;
}

TableId BlockTables::open(const PrefixDigest& root, std::span<const int32_t> prefix, int32_t prompt_tokens) {
  const Match found = match(root, prefix);
  const TableId id = take_table();
  Table& table = tables_[id];
  table.digest = found.reusable == 0 ? root : digests_[found.reusable - 1];
  table.places = table.published_places = found.reusable;
  table.filled_tokens = found.reusable * limits_.page_tokens;
  table.first_sliding_place = first_in_window(table.filled_tokens);
  table.likely_resumptions = {found.reusable, found.cached, prompt_tokens / limits_.page_tokens};
  for (int32_t place = 0; place < table.places; ++place) {
    for (int32_t group = 0; group < groups_at(place, table.first_sliding_place); ++group) {
      entry(table, place, group) = cache_.find(digests_[place], group);
      pool_.hold(entry(table, place, group));
    }
  }
  if (states_.is_used()) {
    const PageId last = table.places == 0 ? kNoPage : entry(table, table.places - 1, 0);
    states_.open(id, last, found.cached * limits_.page_tokens, prompt_tokens);
  }
  return id;
}

int32_t BlockTables::held_pages_of(const PrefixDigest& root, std::span<const int32_t> prefix) const {
  const int32_t places = match(root, prefix).reusable;
  const int32_t first_kept = first_in_window(static_cast<int32_t>(prefix.size()));
  int32_t held = 0;
  for (int32_t place = 0; place < places; ++place) {
    for (int32_t group = 0; group < groups_at(place, first_kept); ++group) {
      held += pool_.holders(cache_.find(digests_[place], group)) > 0 ? 1 : 0;
    }
  }
  return held;
}

TableId BlockTables::fork(TableId parent) {
  publish(parent);
  const TableId id = take_table();
  Table child = tables_[parent];
  child.full = tables_[id].full;
  child.sliding = tables_[id].sliding;
  child.tokens = nullptr;
  tables_[id] = child;
  std::ranges::copy(pages(parent), child.full);
  std::ranges::copy(sliding_pages(parent).pages, child.sliding);
  for (const PageId page : pages(id)) pool_.hold(page);
  for (const PageId page : sliding_pages(id).pages) pool_.hold(page);
  if (states_.is_used()) {
    states_.open(id, kNoPage, 0, 0);
    states_.share(parent, id);
  }
  return id;
}

// The last page goes first, so that what the cache keeps longest is still a prefix.
void BlockTables::close(TableId id) {
  publish(id);
  const Table& table = tables_[id];
  for (int32_t place = table.places - 1; place >= 0; --place) {
    for (int32_t group = groups_at(place, table.first_sliding_place) - 1; group >= 0; --group) {
      release_page(entry(table, place, group));
    }
  }
  if (states_.is_used()) states_.close(id);
  closed_.push_back(id);
}

std::span<const PageId> BlockTables::pages(TableId id) const {
  const Table& table = tables_[id];
  return {table.full, table.full + int64_t{table.places} * limits_.groups.full};
}

SlidingPages BlockTables::sliding_pages(TableId id) const {
  const Table& table = tables_[id];
  const int64_t count = int64_t{table.places - table.first_sliding_place} * limits_.groups.sliding;
  return {{table.sliding, table.sliding + count}, table.first_sliding_place};
}

PageId& BlockTables::entry(const Table& table, int32_t place, int32_t group) const {
  const PageGroups& groups = limits_.groups;
  if (group < groups.full) return table.full[int64_t{place} * groups.full + group];
  return table.sliding[int64_t{place - table.first_sliding_place} * groups.sliding + group - groups.full];
}

// A place that is partly filled is shared in all groups or in none.
bool BlockTables::must_copy(const Table& table) const {
  return table.filled_tokens % limits_.page_tokens != 0 && pool_.holders(entry(table, table.places - 1, 0)) > 1;
}

int64_t BlockTables::room_tokens(TableId id) const {
  const Table& table = tables_[id];
  const int64_t spare_places = pool_.free_pages() / limits_.groups.count() - (must_copy(table) ? 1 : 0);
  return spare_places < 0 ? 0 : (table.places + spare_places) * limits_.page_tokens - table.filled_tokens;
}

PageId BlockTables::take_page() {
  const PageId page = pool_.take();
  forget(page);
  return page;
}

void BlockTables::forget(PageId page) {
  cache_.forget(page);
  states_.forget(page);
}

void BlockTables::rename_cached(std::span<const PageMove> moves) {
  for (const PageMove& move : moves) {
    cache_.rename(move);
    states_.rename(move);
  }
}

void BlockTables::rename(TableId id, std::span<const PageMove> moves) {
  const Table& table = tables_[id];
  for (const std::span<PageId> entries :
       {std::span(table.full, pages(id).size()), std::span(table.sliding, sliding_pages(id).pages.size())}) {
    for (PageId& page : entries) {
      if (page < moves.front().from || page > moves.back().from) continue;
      page = std::ranges::lower_bound(moves, page, {}, &PageMove::from)->to;
    }
  }
}

void BlockTables::grow(Table& table, int32_t tokens) {
  for (; int64_t{table.places} * limits_.page_tokens < tokens; ++table.places) {
    for (int32_t group = 0; group < limits_.groups.count(); ++group) entry(table, table.places, group) = take_page();
  }
}

void BlockTables::extend(TableId id, int32_t count, const int32_t* tokens, std::vector<PageCopy>& copies) {
  Table& table = tables_[id];
  const int32_t shared_groups = must_copy(table) ? limits_.groups.count() : 0;
  for (int32_t group = 0; group < shared_groups; ++group) {
    PageId& page = entry(table, table.places - 1, group);
    const PageId own = take_page();
    copies.push_back({page, own, group});
    release_page(page);
    page = own;
  }
  table.filled_tokens += count;
  grow(table, table.filled_tokens);
  table.tokens = limits_.caching ? tokens : nullptr;
}

int32_t BlockTables::reserve(TableId id, int32_t count) {
  const auto lock = pool_.keep_free_pages();
  count = static_cast<int32_t>(std::min<int64_t>(count, room_tokens(id)));
  grow(tables_[id], filled_tokens(id) + count);
  return count;
}

void BlockTables::accept(TableId id, int32_t count) {
  Table& table = tables_[id];
  table.filled_tokens += count;
  const int64_t places = divide_up(table.filled_tokens, limits_.page_tokens);
  PLIMSOLL_CHECK(places <= table.places);
  for (; table.places > places; --table.places) {
    for (int32_t group = 0; group < limits_.groups.count(); ++group)
      release_page(entry(table, table.places - 1, group));
  }
}

void BlockTables::publish(TableId id) {
  Table& table = tables_[id];
  if (table.tokens == nullptr) return;
  const int32_t page_tokens = limits_.page_tokens;
  for (int32_t& place = table.published_places; place < table.filled_tokens / page_tokens; ++place) {
    table.digest = next_digest(table.digest, std::span(table.tokens + int64_t{place} * page_tokens, page_tokens));
    for (int32_t group = 0; group < limits_.groups.count(); ++group) {
      PageId& page = entry(table, place, group);
      const PageId cached = cache_.enter(table.digest, group, page);
      if (cached == page) continue;
      pool_.hold(cached);
      release_page(page);
      page = cached;
    }
  }
  if (states_.is_used() && table.filled_tokens % page_tokens == 0) {
    states_.snapshot(id, entry(table, table.places - 1, 0), table.filled_tokens);
  }
}

// A chat's next turn may lack the last few tokens of this prompt, and so resume one page early.
bool BlockTables::may_resume_in_sight_of(const Table& table, int32_t place) const {
  if (int64_t{place} * limits_.page_tokens < limits_.groups.window) return true;
  return std::ranges::any_of(table.likely_resumptions, [&](int32_t end) {
    return place < end && place >= first_in_window((end - 1) * limits_.page_tokens);
  });
}

void BlockTables::slide(TableId id) {
  Table& table = tables_[id];
  const PageGroups& groups = limits_.groups;
  const int32_t first = first_in_window(table.filled_tokens);
  if (groups.sliding == 0 || first == table.first_sliding_place) return;
  for (int32_t place = table.first_sliding_place; place < first; ++place) {
    const Worth worth = may_resume_in_sight_of(table, place) ? Worth::high : Worth::low;
    for (int32_t group = groups.full; group < groups.count(); ++group) release_page(entry(table, place, group), worth);
  }
  const std::span<const PageId> kept = sliding_pages(id).pages.last(int64_t{table.places - first} * groups.sliding);
  std::ranges::copy(kept, table.sliding);
  table.first_sliding_place = first;
}

}  // namespace plimsoll
