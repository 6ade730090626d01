// How many tokens each sequence of a step should draft. It has no clock, so the same requests give the same steps.
#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "core/support/request_limits.hpp"

namespace plimsoll {

// In steps of one row.
struct DraftCosts {
  float row = 0;         // Of each further row.
  float draft_step = 0;  // Of guessing one more token for every sequence.
  float overhead = 0;    // Of having any draft in a step.
};

struct DraftWish {
  std::array<float, kMaxDraftTokens> chances{};  // That each token is right, if those before it are.
  int32_t most = 0;
  int32_t tokens = 0;  // The result.
};

// Adds rows to a step that has `rows`, for as long as that raises the tokens that can be expected in a unit of time. So
// the fuller the batch, the surer a draft has to be. Returns how many it has added, which is at most `room_rows`.
int32_t size_drafts(std::span<DraftWish> wishes, const DraftCosts& costs, int32_t rows, int32_t room_rows);

}  // namespace plimsoll
