// The process's pool is what its members would have by themselves, in whole blocks. That much is each one's floor.
#pragma once

#include <string_view>
#include <vector>

#include "core/memory/joint_planner.hpp"
#include "core/memory/model_sizer.hpp"
#include "core/memory/pool_plan.hpp"

namespace plimsoll {

// A line of the plan, for the rounding and the tables.
inline constexpr std::string_view kKvPool = "KV pool";

// With fewer than two members there is no pool. What it adds to the lines never falls as a capacity rises, but for
// rounding that the capacity takes up.
PoolPlan plan_pool(const Demand& demand, const std::vector<Footprint>& models);

}  // namespace plimsoll
