// The region that models on demand share, on the CPU or on each GPU.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

namespace plimsoll {

struct Demand;
struct Footprint;

inline constexpr std::string_view kRegionLine = "models on demand";
// The share at which all of them are resident together. At 0, the region is as large as the largest.
inline constexpr int64_t kWholeRegion = int64_t{1} << 16;

struct RegionPlan {
  int64_t bytes = 0;
  std::vector<int64_t> model_bytes;  // What each model takes of it: 0 for one that is always loaded.
};

// It does not shrink as the share or any model grows.
RegionPlan plan_region(const Demand& demand, const std::vector<Footprint>& models, int64_t share);

}  // namespace plimsoll
