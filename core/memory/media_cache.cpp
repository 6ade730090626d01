#include "core/memory/media_cache.hpp"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <limits>
#include <optional>
#include <vector>

#include "core/memory/host_arena.hpp"
#include "core/schedule/owned_blocks.hpp"
#include "core/support/bytes.hpp"
#include "core/support/error.hpp"

namespace plimsoll {
namespace {

// A read in the middle of a long entry gets there in leaps of this many pages.
constexpr int64_t kLeapPages = 128;
// The tables take 2% of all that it may come to hold, so it cannot have the whole of any pool.
constexpr int64_t kMostFloors = 3;

int64_t most_pages(int64_t blocks, int64_t block_pages, int64_t floor_blocks) {
  return std::min(blocks, kMostFloors * floor_blocks) * block_pages;
}

int64_t pages_for(int64_t bytes) { return std::max<int64_t>(1, divide_up(bytes, MediaCache::kPageBytes)); }
int64_t held_bytes(int64_t bytes) { return pages_for(bytes) * MediaCache::kPageBytes; }

}  // namespace

struct MediaCache::Record {
  MediaKey key{};
  int64_t bytes = 0;
  uint64_t serial = 0;
  UseTime let_go_at = 0;
  std::atomic<int64_t> filled_bytes = 0;
  int32_t pins = 0;
  int32_t next_in_bucket = kNone;
  int32_t older = kNone;
  int32_t newer = kNone;
};

// The links of a pinned entry never change, so they are followed without the lock.
struct MediaCache::Page {
  int32_t next = kNone;  // In its entry, or among the free.
  int32_t leap = kNone;
};

// The cache as a member of the pool. All of it is under the pool's lock.
class MediaCache::Borrowed final : BlockPool::Member {
 public:
  Borrowed(MediaCache& cache, const PoolTerms& terms, int64_t headroom_bytes)
      : cache_(cache),
        terms_(terms),
        headroom_pages_(divide_up(headroom_bytes, kPageBytes)),
        blocks_(terms.pool->blocks(), terms.block_pages),
        places_(cache.page_count_),
        pages_(int64_t{terms.pool->blocks()} * terms.block_pages) {
    terms.pool->join(*this, terms.floor_blocks);
  }

  int64_t owned_pages() const { return int64_t{blocks_.count()} * terms_.block_pages; }
  PageId place_of(int32_t page) const { return places_[page]; }
  UseTime now() const { return terms_.pool->now(); }
  void place(int32_t page) { pages_[places_[page] = blocks_.take_page()] = page; }
  void clear(int32_t page) { blocks_.put_page(places_[page]); }

  void take_unowned(int64_t pages) {
    while (lacks(pages) && add(terms_.pool->take_unowned())) {
    }
  }

  // Within what it needs, at the cost of anything; beyond that, of what is older than its own oldest entry.
  void refill() {
    while (lacks(headroom_pages_) &&
           add(terms_.pool->take(*this, owned_blocks() < needed_blocks() ? kNothingCached : oldest_use()))) {
    }
  }

 private:
  bool lacks(int64_t pages) const { return blocks_.empty_pages() < pages && owned_pages() < cache_.page_count_; }
  bool add(std::optional<BlockId> block) {
    if (block) blocks_.add(*block);
    return block.has_value();
  }

  int32_t owned_blocks() const override { return blocks_.count(); }
  int32_t needed_blocks() const override {
    const std::lock_guard lock(cache_.mutex_);
    const int64_t pages = cache_.counters_.pinned_bytes / kPageBytes + headroom_pages_;
    return static_cast<int32_t>(std::min<int64_t>(terms_.floor_blocks, divide_up(pages, terms_.block_pages)));
  }
  UseTime oldest_use() const override {
    return cache_.oldest_idle_ == kNone ? kNothingCached : cache_.records_[cache_.oldest_idle_].let_go_at;
  }
  void evict_oldest() override { cache_.evict_oldest(); }
  // If it gave up empty headroom and kept an entry, the next refill would only take the block back.
  bool has_spare_block() const override {
    return blocks_.empty_pages() >= terms_.block_pages + (cache_.oldest_idle_ == kNone ? 0 : headroom_pages_);
  }
  BlockId give_spare_block() override {
    const auto [block, moves] = blocks_.vacate();
    for (const auto& [from, to] : moves) {
      std::memcpy(cache_.data_ + to * kPageBytes, cache_.data_ + from * kPageBytes, kPageBytes);
      places_[pages_[to] = pages_[from]] = to;
    }
    return block;
  }
  void preempt() override { PLIMSOLL_CHECK(needed_blocks() > terms_.floor_blocks); }  // It never is.

  MediaCache& cache_;
  PoolTerms terms_;
  int64_t headroom_pages_;
  OwnedBlocks blocks_;
  std::vector<PageId> places_;  // By page.
  std::vector<int32_t> pages_;  // By place.
};

MediaCache::MediaCache(int64_t bytes) {
  constexpr int64_t kPriceBytes = kPageBytes + sizeof(Record) + sizeof(Page) + sizeof(*buckets_);
  const int64_t mapped_bytes = bytes - bytes % sysconf(_SC_PAGESIZE);
  page_count_ =
      static_cast<int32_t>(std::clamp<int64_t>(mapped_bytes / kPriceBytes, 0, std::numeric_limits<int32_t>::max()));
  if (page_count_ == 0) return;

  capacity_bytes_ = page_count_ * kPageBytes;
  arena_ = std::make_unique<HostArena>(page_count_ * kPriceBytes);
  data_ = arena_->data();
  lay_out_tables(data_ + capacity_bytes_);
}

MediaCache::MediaCache(const PoolTerms& terms, std::byte* data, int64_t headroom_bytes)
    : capacity_bytes_(kPageBytes * terms.floor_blocks * terms.block_pages),
      page_count_(static_cast<int32_t>(most_pages(terms.pool->blocks(), terms.block_pages, terms.floor_blocks))),
      data_(data),
      mutex_(terms.pool->mutex()) {
  arena_ = std::make_unique<HostArena>(page_count_ * int64_t{sizeof(Record) + sizeof(Page) + sizeof(*buckets_)});
  lay_out_tables(arena_->data());
  borrowed_ = std::make_unique<Borrowed>(*this, terms, headroom_bytes);
}

int64_t MediaCache::table_bytes(int64_t blocks, int64_t block_pages, int64_t floor_blocks) {
  constexpr int64_t kAllocatorBytes = 8 * (4 * kKiB);  // Each table may be rounded up to a page of memory.
  return most_pages(blocks, block_pages, floor_blocks) *
             int64_t{sizeof(Record) + sizeof(Page) + sizeof(*buckets_) + sizeof(PageId)} +
         blocks * block_pages * int64_t{sizeof(int32_t)} + OwnedBlocks::memory_bytes(blocks, block_pages) +
         kAllocatorBytes;
}

void MediaCache::lay_out_tables(std::byte* start) {
  records_ = reinterpret_cast<Record*>(start);
  pages_ = reinterpret_cast<Page*>(records_ + page_count_);
  buckets_ = reinterpret_cast<int32_t*>(pages_ + page_count_);
  for (int32_t page = page_count_ - 1; page >= 0; --page) {
    pages_[page] = {.next = first_free_};
    buckets_[page] = kNone;
    first_free_ = page;
  }
}

MediaCache::~MediaCache() { PLIMSOLL_CHECK(counters_.pinned_bytes == 0); }

void MediaCache::refill() {
  if (!borrowed_) return;
  const std::lock_guard lock(mutex_);
  borrowed_->refill();
}

int64_t MediaCache::room_bytes() const { return borrowed_ ? borrowed_->owned_pages() * kPageBytes : capacity_bytes_; }

MediaCache::Entry MediaCache::find(const MediaKey& key) {
  const std::lock_guard lock(mutex_);
  return look_up(key);
}

MediaCache::Entry MediaCache::find_or_make(const MediaKey& key, int64_t bytes) {
  PLIMSOLL_CHECK(bytes >= 0);
  const std::lock_guard lock(mutex_);
  if (Entry found = look_up(key)) {
    PLIMSOLL_CHECK(found.bytes() == bytes);
    return found;
  }
  if (std::max<int64_t>(bytes, 1) > capacity_bytes() - counters_.pinned_bytes) return {};
  if (borrowed_) borrowed_->take_unowned(pages_for(bytes));
  if (held_bytes(bytes) > room_bytes() - counters_.pinned_bytes) return {};
  while (counters_.used_bytes + held_bytes(bytes) > room_bytes()) evict_oldest();

  const int32_t first = take_chain(pages_for(bytes));
  int32_t& bucket = bucket_of(key);
  new (&records_[first])
      Record{.key = key, .bytes = bytes, .serial = ++entries_made_, .pins = 1, .next_in_bucket = bucket};
  bucket = first;
  counters_.used_bytes += held_bytes(bytes);
  counters_.pinned_bytes += held_bytes(bytes);
  return {*this, records_[first]};
}

MediaCache::Counters MediaCache::counters() const {
  const std::lock_guard lock(mutex_);
  return counters_;
}

MediaCache::Entry MediaCache::look_up(const MediaKey& key) {
  ++counters_.queries;
  int32_t found = page_count_ > 0 ? bucket_of(key) : kNone;
  while (found != kNone && records_[found].key != key) found = records_[found].next_in_bucket;
  if (found == kNone) return {};

  Record& record = records_[found];
  if (record.pins == 0 && held_bytes(record.bytes) > capacity_bytes_ - counters_.pinned_bytes) return {};
  ++counters_.hits;
  if (record.pins++ == 0) {
    unlink_idle(record);
    counters_.pinned_bytes += held_bytes(record.bytes);
  }
  return {*this, record};
}

void MediaCache::unpin(Record& record) {
  const std::lock_guard lock(mutex_);
  if (--record.pins > 0) return;
  counters_.pinned_bytes -= held_bytes(record.bytes);
  if (borrowed_) record.let_go_at = borrowed_->now();
  record.older = newest_idle_;
  record.newer = kNone;
  (newest_idle_ == kNone ? oldest_idle_ : records_[newest_idle_].newer) = first_page_of(record);
  newest_idle_ = first_page_of(record);
}

void MediaCache::evict_oldest() {
  const int32_t first = oldest_idle_;
  PLIMSOLL_CHECK(first != kNone);
  const Record& record = records_[first];
  unlink_idle(record);
  int32_t* link = &bucket_of(record.key);
  while (*link != first) link = &records_[*link].next_in_bucket;
  *link = record.next_in_bucket;

  for (int32_t page = first; borrowed_ && page != kNone; page = pages_[page].next) borrowed_->clear(page);
  int32_t last = first;
  while (pages_[last].next != kNone) last = pages_[last].next;
  pages_[last].next = first_free_;
  first_free_ = first;
  counters_.used_bytes -= held_bytes(record.bytes);
  ++counters_.evictions;
}

int32_t MediaCache::take_chain(int64_t pages) {
  const int32_t first = first_free_;
  int32_t last = first;
  int32_t leaps_from = first;
  for (int64_t i = 1; i < pages; ++i) {
    last = pages_[last].next;
    if (i % kLeapPages != 0) continue;
    pages_[leaps_from].leap = last;
    leaps_from = last;
  }
  first_free_ = pages_[last].next;
  pages_[last].next = kNone;
  for (int32_t page = first; borrowed_ && page != kNone; page = pages_[page].next) borrowed_->place(page);
  return first;
}

void MediaCache::unlink_idle(const Record& record) {
  (record.older == kNone ? oldest_idle_ : records_[record.older].newer) = record.newer;
  (record.newer == kNone ? newest_idle_ : records_[record.newer].older) = record.older;
}

int32_t& MediaCache::bucket_of(const MediaKey& key) {
  uint64_t start = 0;
  std::memcpy(&start, key.data(), sizeof(start));
  return buckets_[start % page_count_];
}

int32_t MediaCache::first_page_of(const Record& record) const { return static_cast<int32_t>(&record - records_); }

template <class Visit>
void MediaCache::for_each_stretch(const Record& record, int64_t offset, int64_t bytes, Visit visit) const {
  if (bytes == 0) return;
  int32_t page = first_page_of(record);
  for (; offset >= kLeapPages * kPageBytes; offset -= kLeapPages * kPageBytes) page = pages_[page].leap;
  for (; offset >= kPageBytes; offset -= kPageBytes) page = pages_[page].next;
  for (int64_t done = 0; done < bytes; page = pages_[page].next, offset = 0) {
    const int64_t stretch_bytes = std::min(bytes - done, kPageBytes - offset);
    // In a pool, even a pinned page may move.
    const auto lock = borrowed_ ? std::unique_lock(mutex_) : std::unique_lock<std::recursive_mutex>();
    const int64_t place = borrowed_ ? borrowed_->place_of(page) : page;
    visit(std::span(data_ + place * kPageBytes + offset, stretch_bytes), done);
    done += stretch_bytes;
  }
}

int64_t MediaCache::Entry::bytes() const { return record_ ? record_->bytes : 0; }
int64_t MediaCache::Entry::filled_bytes() const { return record_ ? record_->filled_bytes.load() : 0; }
uint64_t MediaCache::Entry::serial() const { return record_ ? record_->serial : 0; }

void MediaCache::Entry::append(std::span<const std::byte> data) {
  const int64_t offset = filled_bytes();
  PLIMSOLL_CHECK(record_ && std::ssize(data) <= bytes() - offset);
  record_.get_deleter().cache->for_each_stretch(
      *record_, offset, std::ssize(data),
      [data](std::span<std::byte> stretch, int64_t done) { std::memcpy(stretch.data(), &data[done], stretch.size()); });
  const bool had_the_turn = record_->filled_bytes.fetch_add(std::ssize(data)) == offset;
  PLIMSOLL_CHECK(had_the_turn);
}

void MediaCache::Entry::read(int64_t offset, std::span<std::byte> data) const {
  PLIMSOLL_CHECK(record_ && offset >= 0 && std::ssize(data) <= filled_bytes() - offset);
  record_.get_deleter().cache->for_each_stretch(
      *record_, offset, std::ssize(data),
      [data](std::span<std::byte> stretch, int64_t done) { std::memcpy(&data[done], stretch.data(), stretch.size()); });
}

}  // namespace plimsoll
