#include "core/schedule/draft_policy.hpp"

#include <algorithm>
#include <functional>
#include <numeric>

namespace plimsoll {
namespace {

struct Outlook {
  bool beats(const Outlook& other) const { return tokens * other.time > other.tokens * time; }

  float tokens = 0;
  float time = 0;
  int32_t draft_rows = 0;
};

void cut_to(std::span<DraftWish> wishes, int32_t tokens) {
  for (DraftWish& wish : wishes) wish.tokens = std::min(wish.tokens, tokens);
}

}  // namespace

int32_t size_drafts(std::span<DraftWish> wishes, const DraftCosts& costs, int32_t rows, int32_t room_rows) {
  cut_to(wishes, 0);
  const Outlook plain{static_cast<float>(rows), 1 + costs.row * static_cast<float>(rows - 1)};
  Outlook best = plain;
  Outlook outlook{plain.tokens, plain.time + costs.overhead};
  int32_t best_depth = 0;
  for (int32_t depth = 0; depth < kMaxDraftTokens; ++depth) {
    const int32_t rows_before = outlook.draft_rows;
    outlook.time += costs.draft_step;
    for (DraftWish& wish : wishes) {
      if (wish.tokens < depth || wish.most <= depth || outlook.draft_rows >= room_rows) continue;
      const float chance = std::accumulate(&wish.chances[0], &wish.chances[depth] + 1, 1.0F, std::multiplies());
      if (!Outlook{chance, costs.row}.beats(best)) continue;
      outlook = {outlook.tokens + chance, outlook.time + costs.row, outlook.draft_rows + 1};
      ++wish.tokens;
    }
    if (outlook.draft_rows == rows_before) break;
    if (!outlook.beats(best)) continue;
    best = outlook;
    best_depth = depth + 1;
  }
  cut_to(wishes, best_depth);
  return best.draft_rows;
}

}  // namespace plimsoll
