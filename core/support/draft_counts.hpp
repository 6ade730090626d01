#pragma once

#include <array>
#include <cstdint>

#include "core/support/request_limits.hpp"

namespace plimsoll {

// What speculative decoding has done. A draft is the tokens that one step checks for one sequence.
struct DraftCounts {
  int64_t drafts = 0;
  int64_t tokens = 0;
  std::array<int64_t, kMaxDraftTokens> accepted{};  // By their position in the draft.
};

}  // namespace plimsoll
