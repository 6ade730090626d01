// The lines of a plan, once a size has been chosen for each of its members.
#pragma once

#include <vector>

#include "core/memory/joint_planner.hpp"
#include "core/memory/model_sizer.hpp"

namespace plimsoll {

// The host's lines. Each of `models` has what a server adds to its ledger.
std::vector<PlanItem> host_lines(const Demand& demand, const std::vector<Footprint>& models, const Carver& server,
                                 int64_t region_bytes, const PoolPlan& pool);

// What each GPU holds, without its overheads.
std::vector<PlanItem> gpu_lines(const Demand& demand, const std::vector<Footprint>& models, int64_t region_bytes,
                                const PoolPlan& pool);

}  // namespace plimsoll
