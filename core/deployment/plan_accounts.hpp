// What the table and the JSON of a plan have in common.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "core/memory/planner.hpp"

namespace plimsoll {

// The plan of the host, or of one GPU.
struct Account {
  const std::vector<PlanItem>& items;
  int64_t planned_bytes;
  int64_t minimum_bytes;
  int64_t budget_bytes;
  const std::string& budget_source;
};

Account account_of(const Plan& plan, const Circumstances& circumstances);
Account account_of(const GpuPlan& plan);

inline constexpr std::array<std::string_view, 6> kItemGroups{"weights",  "KV cache",    "working space",
                                                             "requests", "media cache", "overheads"};
// One of those.
std::string_view group_of(const PlanItem& item);

// Those that an entry of `models:` does not have from `all`.
std::vector<SettingOrigin> own_origins(const Settings& entry, const Settings& all);

}  // namespace plimsoll
