// How much of something is needed and how much is wanted, and the way from the one to the other.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "core/memory/stage.hpp"

namespace plimsoll {

// Only `limit` may depend on a budget. That is why a larger budget never lowers a bound.
template <class Bounds>
struct Range {
  struct Raise {
    Stage stage;
    int64_t Bounds::*bound;
    int64_t ceiling;
    // In a stage, raises with the same divisor follow each other. Those with another run beside them, at their own
    // pace.
    int64_t divisor = 1;
    int64_t limit = INT64_MAX;  // The bound is cut to this once the search is over.
    bool is_host_only = false;
  };

  Bounds least;
  Bounds wanted;  // Less than this is worth a notice.
  std::vector<Raise> raises;
  std::vector<std::string> notices;
};

// Adds a notice if `to` is less.
void notice_if_lowered(std::vector<std::string>& notices, const char* what, int64_t from, int64_t to);

}  // namespace plimsoll
