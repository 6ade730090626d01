#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <span>

#include "core/memory/media_digest.hpp"

namespace plimsoll {

class HostArena;
struct PoolTerms;

// Keeps what was made of images and audio, by key. Its pages lie in an arena of its own, with its tables, or else in
// the process's pool. An entry is a chain of pages, so any free page serves and nothing fragments. Safe to use from any
// thread.
class MediaCache {
  struct Record;
  struct Unpin {
    MediaCache* cache;
    void operator()(Record* record) const { cache->unpin(*record); }
  };

 public:
  static constexpr int64_t kPageBytes = 4096;

  // A pin: no entry is evicted while it has one. The cache outlives it.
  class Entry {
   public:
    Entry() = default;

    explicit operator bool() const { return record_ != nullptr; }
    int64_t bytes() const;
    int64_t filled_bytes() const;
    // Different for every entry that this cache has ever made. These three are 0 with no entry.
    uint64_t serial() const;

    // Those who share an entry take turns to append. What is filled may be read meanwhile.
    void append(std::span<const std::byte> data);
    void read(int64_t offset, std::span<std::byte> data) const;

   private:
    friend MediaCache;
    Entry(MediaCache& cache, Record& record) : record_(&record, Unpin{&cache}) {}

    std::unique_ptr<Record, Unpin> record_;
  };

  struct Counters {
    int64_t queries = 0;  // Calls of find and find_or_make.
    int64_t hits = 0;     // Those whose key was there.
    int64_t evictions = 0;
    int64_t used_bytes = 0;  // In whole pages, as is the next.
    int64_t pinned_bytes = 0;
  };

  // Takes no more than `bytes` in all; with too few for one page, it is off. Throws BudgetError if the system refuses.
  explicit MediaCache(int64_t bytes);
  // In a pool, whose memory is `data`. Only the step thread can take blocks from other members, so this keeps room for
  // `headroom_bytes` beside its pinned entries, as far as its floor allows. Pins cannot be preempted, and so never
  // exceed the floor.
  MediaCache(const PoolTerms& terms, std::byte* data, int64_t headroom_bytes);
  ~MediaCache();

  // What one in a pool takes beside its blocks.
  static int64_t table_bytes(int64_t blocks, int64_t block_pages, int64_t floor_blocks);
  // For the step thread, between steps: wins back the headroom.
  void refill();

  // The largest entry that it can hold; 0 when it is off.
  int64_t capacity_bytes() const { return capacity_bytes_; }

  // The entry may not be filled yet. One that is let go half filled stays, for its next holder to go on with.
  Entry find(const MediaKey& key);
  // Makes room by evicting the entries that were let go longest ago. False, with nothing evicted, if the pinned ones
  // leave too little. A key always comes with the same `bytes`.
  Entry find_or_make(const MediaKey& key, int64_t bytes);

  Counters counters() const;

 private:
  struct Page;
  class Borrowed;
  static constexpr int32_t kNone = -1;

  void lay_out_tables(std::byte* start);
  int64_t room_bytes() const;
  Entry look_up(const MediaKey& key);
  void unpin(Record& record);
  void evict_oldest();
  int32_t take_chain(int64_t pages);
  void unlink_idle(const Record& record);
  int32_t& bucket_of(const MediaKey& key);
  int32_t first_page_of(const Record& record) const;
  // Calls `visit` with each stretch of the arena that holds a part of the range, and the bytes that came before it.
  template <class Visit>
  void for_each_stretch(const Record& record, int64_t offset, int64_t bytes, Visit visit) const;

  std::unique_ptr<HostArena> arena_;
  std::unique_ptr<Borrowed> borrowed_;  // In a pool: where each page lies.
  int64_t capacity_bytes_ = 0;
  int32_t page_count_ = 0;
  std::byte* data_ = nullptr;
  // Each of these has an element for every page. An entry goes by the number of its first page.
  Record* records_ = nullptr;
  Page* pages_ = nullptr;
  int32_t* buckets_ = nullptr;

  std::recursive_mutex own_mutex_;
  std::recursive_mutex& mutex_ = own_mutex_;  // Or the pool's.
  int32_t first_free_ = kNone;
  int32_t oldest_idle_ = kNone;  // The ends of the list of entries that have no pin.
  int32_t newest_idle_ = kNone;
  uint64_t entries_made_ = 0;
  Counters counters_;
};

}  // namespace plimsoll
