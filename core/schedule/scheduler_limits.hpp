#pragma once

#include <cstdint>

#include "core/schedule/page_groups.hpp"

namespace plimsoll {

struct SchedulerLimits {
  int32_t requests = 0;   // Admitted at once, whether they run or wait.
  int32_t sequences = 0;  // Of those requests.
  int32_t running = 0;    // Sequences that hold pages at once.
  int32_t step_rows = 0;
  int32_t context = 0;
  int32_t pages = 0;  // At least those of one context, and with sliding groups, of one step.
  int32_t page_tokens = 0;
  bool keeps_images_whole = false;  // No chunk ends inside a run of equal negative tokens. Each fits in a step.
  bool prefix_caching = false;
  // Above 0, a longer sequence has other keys for all of its tokens. So one that grows past this is computed again,
  // and the prefix cache keeps the two kinds apart.
  int32_t short_context = 0;
  int32_t state_slots = 0;  // If the model has state for each sequence: `running`, and more for snapshots.
  PageGroups groups;
};

}  // namespace plimsoll
