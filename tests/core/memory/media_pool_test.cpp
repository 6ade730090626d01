// The media cache and a KV cache in one pool.
#include <gtest/gtest.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <deque>
#include <random>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "core/memory/media_cache.hpp"
#include "core/schedule/page_pool.hpp"

namespace plimsoll {
namespace {

constexpr int64_t kPage = MediaCache::kPageBytes;
constexpr int32_t kFloorBlocks = 8;
constexpr int32_t kMediaBlockPages = 4;
constexpr int32_t kKvBlockPages = 2;
constexpr int64_t kBlockBytes = kMediaBlockPages * kPage;
constexpr int64_t kKvPageBytes = kBlockBytes / kKvBlockPages;
constexpr int32_t kKvFloorPages = kFloorBlocks * kKvBlockPages;

std::vector<std::byte> contents(int name, int64_t bytes) {
  std::vector<std::byte> made(bytes, static_cast<std::byte>(name));
  for (int64_t page = 0; page * kPage < bytes; ++page) made[page * kPage] = static_cast<std::byte>(page);
  return made;
}

bool holds(const MediaCache::Entry& entry, int name) {
  std::vector<std::byte> read(entry.bytes());
  entry.read(0, read);
  return read == contents(name, entry.bytes());
}

// Each page of the KV cache is a sequence, and is full of one byte.
class MediaPool : public ::testing::Test, PagePool::Owner {
 protected:
  MediaCache::Entry find(int name) { return media_.find(key_of(name)); }
  MediaCache::Entry make(int name, int64_t bytes) {
    MediaCache::Entry entry = media_.find_or_make(key_of(name), bytes);
    if (entry && entry.filled_bytes() == 0) entry.append(contents(name, bytes));
    return entry;
  }

  bool start_sequence() {
    const auto lock = kv_.keep_free_pages();
    if (kv_.free_pages() == 0) return false;
    const auto [page, mark] = held_.emplace_back(kv_.take(), static_cast<std::byte>(++started_));
    std::memset(at(page), static_cast<int>(mark), kKvPageBytes);
    return true;
  }
  void end_sequence() {
    const auto [page, mark] = held_.back();
    EXPECT_TRUE(at(page)[0] == mark && std::memcmp(at(page), at(page) + 1, kKvPageBytes - 1) == 0);
    kv_.release(page, Worth::high);
    held_.pop_back();
  }
  void fill_kv_cache() {
    while (start_sequence()) media_.refill();
  }

  BlockPool pool_{2 * kFloorBlocks};
  std::vector<std::byte> memory_ = std::vector<std::byte>(pool_.blocks() * kBlockBytes);
  MediaCache media_{{&pool_, kMediaBlockPages, kFloorBlocks}, memory_.data(), kBlockBytes};
  PagePool kv_{kKvFloorPages, {&pool_, kKvBlockPages, kFloorBlocks}, this};
  std::vector<std::pair<PageId, std::byte>> held_;
  int64_t preemptions_ = 0;

 private:
  static MediaKey key_of(int name) { return MediaDigest().add(std::to_string(name)).finish(); }
  std::byte* at(PageId page) { return &memory_[page * kKvPageBytes]; }

  void forget(PageId /*page*/) override {}
  void move(std::span<const PageMove> moves) override {
    for (const PageMove& each : moves) {
      std::memcpy(at(each.to), at(each.from), kKvPageBytes);
      for (auto& [page, mark] : held_) page = page == each.from ? each.to : page;
    }
  }
  void preempt_last() override {
    end_sequence();
    ++preemptions_;
  }

  int started_ = 0;
};

TEST_F(MediaPool, SequencesBorrowAllButTheHeadroomAndGiveItBackForPins) {
  for (int name = 0; name < kFloorBlocks; ++name) EXPECT_TRUE(make(name, kBlockBytes));
  fill_kv_cache();
  EXPECT_EQ(kv_.held_pages(), 2 * kKvFloorPages - kKvBlockPages);
  EXPECT_FALSE(find(0));

  std::vector<MediaCache::Entry> pins;
  for (int name = 10; name < 10 + kFloorBlocks; ++name) {
    EXPECT_TRUE(pins.emplace_back(make(name, kBlockBytes)));
    media_.refill();
  }
  EXPECT_EQ(kv_.held_pages(), kKvFloorPages);
  EXPECT_FALSE(make(99, 1)) << "pins end at the floor";
  for (int name = 10; const MediaCache::Entry& pin : pins) EXPECT_TRUE(holds(pin, name++));
}

TEST_F(MediaPool, NewEntriesPushOlderPrefixesOutAndSequencesTakeTheirFloorBack) {
  fill_kv_cache();
  while (!held_.empty()) end_sequence();
  constexpr int kEntries = 2 * kFloorBlocks - 2;
  for (int name = 0; name < kEntries; ++name) {
    media_.refill();
    make(name, kBlockBytes);
  }
  EXPECT_EQ(media_.counters().used_bytes, kEntries * kBlockBytes);

  const MediaCache::Entry oldest = find(0);
  for (int32_t page = 0; page < kKvFloorPages; ++page) EXPECT_TRUE(start_sequence());
  EXPECT_TRUE(holds(oldest, 0));
  EXPECT_FALSE(find(1));
  EXPECT_TRUE(holds(find(kEntries - 1), kEntries - 1));
}

TEST_F(MediaPool, NeitherLosesAByteWhileAnotherThreadMakesAndReadsEntries) {
  std::atomic<int64_t> steps = 0;
  std::atomic<bool> is_over = false;
  int64_t made = 0;
  std::jthread worker([&] {
    std::mt19937 random(1);
    std::deque<std::pair<int, MediaCache::Entry>> pins;
    for (int64_t turn = 0; turn < 4000; ++turn) {
      while (turn > steps + 50) std::this_thread::yield();
      const int name = static_cast<int>(random() % 40);
      if (MediaCache::Entry entry = make(name, 1 + name * kPage / 6)) {
        pins.emplace_back(name, std::move(entry));
        ++made;
      }
      for (const size_t kept = random() % 12; pins.size() > kept; pins.pop_front()) {
        EXPECT_TRUE(holds(pins.front().second, pins.front().first));
      }
    }
    is_over = true;
  });
  for (std::mt19937 random(2); !is_over; ++steps) {
    media_.refill();
    const bool grows = steps / 100 % 2 == 0 || held_.empty();
    if (!grows && random() % 2 == 0) end_sequence();
    if (grows && !start_sequence()) {
      EXPECT_GE(kv_.held_pages(), kKvFloorPages);
    }
    if (steps % 16 == 0) std::this_thread::yield();
  }
  worker.join();
  EXPECT_GT(made, 1000);
  EXPECT_GT(preemptions_, 0);
}

}  // namespace
}  // namespace plimsoll
