#pragma once

#include <array>
#include <cstdint>
#include <numeric>

#include "core/support/request_limits.hpp"

namespace plimsoll {

// What speculative decoding has done. A draft is the tokens that one step checks for one sequence.
struct DraftCounts {
  void add(const DraftCounts& more) {
    drafts += more.drafts;
    tokens += more.tokens;
    for (size_t position = 0; position < accepted.size(); ++position) accepted[position] += more.accepted[position];
  }
  int64_t accepted_tokens() const { return std::reduce(accepted.begin(), accepted.end()); }

  int64_t drafts = 0;
  int64_t tokens = 0;
  std::array<int64_t, kMaxDraftTokens> accepted{};  // By their position in the draft.
};

}  // namespace plimsoll
