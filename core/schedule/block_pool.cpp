#include "core/schedule/block_pool.hpp"

#include <algorithm>

#include "core/support/error.hpp"

namespace plimsoll {

void BlockPool::join(Member& member, int32_t floor_blocks) {
  seats_.push_back({&member, floor_blocks});
  int64_t floors = 0;
  for (const Seat& seat : seats_) floors += seat.floor_blocks;
  PLIMSOLL_CHECK(floors <= blocks_);
}

int32_t BlockPool::limit_of(const Member& member) const {
  int32_t left = blocks_;
  for (const Seat& seat : seats_) left -= seat.member == &member ? 0 : seat.member->needed_blocks();
  return std::max({left, floor_of(member), member.needed_blocks()});
}

std::optional<BlockId> BlockPool::take_unowned() {
  const std::lock_guard lock(mutex_);
  return first_unowned_ < blocks_ ? std::optional(first_unowned_++) : std::nullopt;
}

std::optional<BlockId> BlockPool::take(const Member& member, UseTime own_oldest) {
  const std::lock_guard lock(mutex_);
  if (const std::optional<BlockId> block = take_unowned()) return block;
  for (;;) {
    Member* stalest = nullptr;
    UseTime oldest = own_oldest;
    for (const Seat& seat : seats_) {
      Member& other = *seat.member;
      if (&other == &member || other.owned_blocks() <= other.needed_blocks()) continue;
      if (other.has_spare_block()) return other.give_spare_block();
      if (other.oldest_use() >= oldest) continue;
      oldest = other.oldest_use();
      stalest = &other;
    }
    if (stalest != nullptr) {
      stalest->evict_oldest();
    } else if (own_oldest == kNothingCached && member.owned_blocks() < floor_of(member)) {
      furthest_over_floor().preempt();
    } else {
      return std::nullopt;
    }
  }
}

int32_t BlockPool::floor_of(const Member& member) const {
  return std::ranges::find(seats_, &member, &Seat::member)->floor_blocks;
}

BlockPool::Member& BlockPool::furthest_over_floor() const {
  const auto excess = [](const Seat& seat) { return seat.member->needed_blocks() - seat.floor_blocks; };
  const Seat& furthest = *std::ranges::max_element(seats_, {}, excess);
  PLIMSOLL_CHECK(excess(furthest) > 0);
  return *furthest.member;
}

}  // namespace plimsoll
