#include "core/memory/region_plan.hpp"

#include <algorithm>

#include "core/memory/joint_planner.hpp"
#include "core/memory/model_sizer.hpp"

namespace plimsoll {

RegionPlan plan_region(const Demand& demand, const std::vector<Footprint>& models, int64_t share) {
  RegionPlan region;
  int64_t largest = 0;
  int64_t sum = 0;
  for (size_t i = 0; i < models.size(); ++i) {
    const int64_t bytes = demand.models[i].settings->on_demand ? models[i].arena_bytes : 0;
    region.model_bytes.push_back(bytes);
    largest = std::max(largest, bytes);
    sum += bytes;
  }
  region.bytes = round_up(largest + (sum - largest) * share / kWholeRegion, kernels::kAlignmentBytes);
  return region;
}

}  // namespace plimsoll
