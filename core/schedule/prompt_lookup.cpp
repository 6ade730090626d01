#include "core/schedule/prompt_lookup.hpp"

#include <algorithm>
#include <bit>
#include <numeric>
#include <utility>

namespace plimsoll {
namespace {

constexpr int64_t kEntriesPerToken = 4;
constexpr int64_t kMostEntries = int64_t{1} << 19;
constexpr int32_t kLongestGradedMatch = 32;
constexpr float kLearningRate = 0.06F;

int32_t matched_before(std::span<const int32_t> tokens, int32_t end, int32_t most) {
  if (std::cmp_greater_equal(end, tokens.size())) return 0;
  int32_t matched = 0;
  while (matched < std::min(end, most) && tokens[end - 1 - matched] == tokens[tokens.size() - 1 - matched]) ++matched;
  return matched;
}

}  // namespace

// 1, 2, 3, and then from each power of two.
size_t PromptLookup::Cursor::grade_of(int32_t matched) {
  return matched < 4 ? matched - 1 : std::bit_width(static_cast<uint32_t>(std::min(matched, kLongestGradedMatch)));
}

int64_t PromptLookup::entries_for(int64_t tokens) {
  return std::min(kMostEntries, static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(tokens * kEntriesPerToken))));
}

PromptLookup::PromptLookup(int64_t tokens, int32_t least, int32_t most)
    : sizes_{least, std::midpoint(least, most), most}, ends_(entries_for(tokens)) {}

template <class Visit>
void PromptLookup::enter(int32_t sequence, std::span<const int32_t> tokens, Visit visit) {
  constexpr uint64_t kOddFactor = 0x9E3779B97F4A7C15U;
  const auto end = static_cast<int32_t>(tokens.size());
  uint64_t hash = (static_cast<uint64_t>(sequence) + 1) * kOddFactor;
  int32_t hashed = 0;
  for (const int32_t size : sizes_) {
    if (size == hashed || size > end) continue;
    while (hashed < size) hash = (std::rotl(hash, 23) ^ static_cast<uint32_t>(tokens[end - ++hashed])) * kOddFactor;
    visit(std::exchange(ends_[(hash >> 32U) & (ends_.size() - 1)], end));
  }
}

void PromptLookup::advance(Cursor& cursor, int32_t sequence, std::span<const int32_t> tokens, int32_t prompt_tokens) {
  const int32_t longest = std::max(kLongestGradedMatch, sizes_.back());
  while (std::cmp_less(cursor.seen_, tokens.size())) {
    const std::span<const int32_t> known = tokens.first(++cursor.seen_);
    if (cursor.seen_ < prompt_tokens) {
      enter(sequence, known, [](int32_t /*end*/) {});
      continue;
    }
    if (cursor.matched_ > 0) {
      float& chance = cursor.chances_[Cursor::grade_of(cursor.matched_)];
      chance += kLearningRate * ((known[cursor.source_] == known.back() ? 1.0F : 0.0F) - chance);
    }
    // The place of the last guess wins a tie: a copy goes on from there when one word has been replaced.
    int32_t best = matched_before(known, ++cursor.source_, longest);
    enter(sequence, known, [&](int32_t end) {
      const int32_t matched = matched_before(known, end, longest);
      if (matched <= best) return;
      best = matched;
      cursor.source_ = end;
    });
    cursor.matched_ = best >= sizes_.front() ? best : 0;
  }
}

}  // namespace plimsoll
