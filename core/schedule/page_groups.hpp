#pragma once

#include <algorithm>
#include <cstdint>

#include "core/support/bytes.hpp"

namespace plimsoll {

// A model's layers are in groups, each with a block table of its own. A page holds some tokens of one group, and pages
// have one size, so all groups draw on the same memory. The full groups come first.
struct PageGroups {
  int32_t count() const { return full + sliding; }

  // The first page of the sliding groups that a sequence holds once it has computed so many tokens.
  int32_t first_in_window(int32_t tokens, int32_t page_tokens) const {
    return std::max(0, tokens - window) / page_tokens;
  }
  // The most pages of one sliding group that a sequence of up to `tokens` holds in a step that gives it `rows`.
  int64_t window_pages(int64_t tokens, int64_t rows, int64_t page_tokens) const {
    return divide_up(std::min(tokens, window + rows + page_tokens - 1), page_tokens);
  }
  // The same, of all groups.
  int64_t pages_for(int64_t tokens, int64_t rows, int64_t page_tokens) const {
    return full * divide_up(tokens, page_tokens) + sliding * window_pages(tokens, rows, page_tokens);
  }
  // Its inverses: the most tokens, and the most rows, that so many pages are enough for. INT32_MAX stands for any.
  int64_t tokens_in(int64_t pages, int64_t rows, int64_t page_tokens) const {
    const int64_t whole_window = window_pages(INT32_MAX, rows, page_tokens);
    if (pages < count() * whole_window) return pages / count() * page_tokens;
    return full == 0 ? INT32_MAX : (pages - sliding * whole_window) / full * page_tokens;
  }
  int64_t rows_in(int64_t pages, int64_t tokens, int64_t page_tokens) const {
    const int64_t places = divide_up(tokens, page_tokens);
    if (sliding == 0 || pages >= count() * places) return INT32_MAX;
    return ((pages - full * places) / sliding - 1) * page_tokens + 1 - window;
  }

  int32_t full = 1;
  int32_t sliding = 0;
  int32_t window = 0;  // A row of a sliding layer sees at most so many tokens, of which it is the last.
};

}  // namespace plimsoll
