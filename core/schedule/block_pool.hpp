// One pool of equal blocks for the process. Like the scheduler it knows only integers, so a seed can replay it.
//
// Each member cuts pages of its own size from the blocks that it owns. It can always have its floor, and beyond that
// whatever the others are not using. A member that gives a block up first moves its pages out, so only counts matter.
#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>
#include <optional>
#include <vector>

namespace plimsoll {

using BlockId = int32_t;

// When something that is cached was let go.
using UseTime = int64_t;
inline constexpr UseTime kNothingCached = INT64_MAX;

// For the step thread, but for the calls that say otherwise. Once its members have joined, nothing here allocates.
class BlockPool {
 public:
  class Member {
   public:
    virtual ~Member() = default;

    virtual int32_t owned_blocks() const = 0;
    // For what is in use, and not merely cached.
    virtual int32_t needed_blocks() const = 0;

    // These are called while it owns more than it needs.
    virtual UseTime oldest_use() const = 0;
    virtual void evict_oldest() = 0;
    virtual bool has_spare_block() const = 0;
    virtual BlockId give_spare_block() = 0;

    // This is called while it needs more than its floor, and stops something that uses pages.
    virtual void preempt() = 0;
  };

  explicit BlockPool(int32_t blocks) : blocks_(blocks) {}

  // The floors may add up to the pool. No call may follow the end of any member.
  void join(Member& member, int32_t floor_blocks);

  int32_t blocks() const { return blocks_; }
  // The most that the member could need now.
  int32_t limit_of(const Member& member) const;

  // An unused block, or else one that is made by evicting what others let go before `own_oldest`. If that is
  // kNothingCached, a member below its floor also has those above theirs preempted.
  std::optional<BlockId> take(const Member& member, UseTime own_oldest);

  // These three are for any thread.
  std::optional<BlockId> take_unowned();
  UseTime now() { return ++clock_; }
  // A member whose needs grow on other threads changes them under this. So a limit lasts while it is held.
  std::recursive_mutex& mutex() const { return mutex_; }

 private:
  struct Seat {
    Member* member = nullptr;
    int32_t floor_blocks = 0;
  };

  int32_t floor_of(const Member& member) const;
  Member& furthest_over_floor() const;

  int32_t blocks_;
  BlockId first_unowned_ = 0;  // A block never comes back here: it goes from member to member.
  std::vector<Seat> seats_;
  std::atomic<UseTime> clock_ = 0;
  mutable std::recursive_mutex mutex_;
};

// A member's terms. With no pool, it has its memory to itself.
struct PoolTerms {
  BlockPool* pool = nullptr;
  int32_t block_pages = 0;
  int32_t floor_blocks = 0;
};

}  // namespace plimsoll
