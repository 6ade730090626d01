#include "core/deployment/plan_accounts.hpp"

#include <algorithm>
#include <span>

#include "core/settings/schema.hpp"

namespace plimsoll {
namespace {

// How the names of each group's items begin. The rest are overheads.
constexpr std::string_view kWeights[] = {"weights", "offloaded", "models on demand", "draft model"};
constexpr std::string_view kKvCache[] = {"K/V", "KV", "encoded", "recurrent"};
constexpr std::string_view kWorkingSpace[] = {"activations", "encoder", "kernel",  "CPU",   "step",         "staging",
                                              "word",        "sampler", "prompt ", "image", "media workers"};
constexpr std::string_view kRequests[] = {"request",     "open inputs", "waiting inputs", "prompts",
                                          "connections", "spool",       "media fetcher"};
constexpr std::string_view kMediaCache[] = {"media cache"};
constexpr std::span<const std::string_view> kBeginnings[] = {kWeights, kKvCache, kWorkingSpace, kRequests, kMediaCache};

}  // namespace

Account account_of(const Plan& plan, const Circumstances& circumstances) {
  return {plan.items, plan.planned_bytes, plan.minimum_bytes, circumstances.budget_bytes, circumstances.budget_source};
}

Account account_of(const GpuPlan& plan) {
  return {plan.items, plan.planned_bytes, plan.minimum_bytes, plan.gpu.budget_bytes, plan.gpu.budget_source};
}

std::string_view group_of(const PlanItem& item) {
  const auto begins = [&](std::string_view beginning) { return item.name.starts_with(beginning); };
  for (size_t group = 0; group < std::size(kBeginnings); ++group) {
    if (std::ranges::any_of(kBeginnings[group], begins)) return kItemGroups.at(group);
  }
  return kItemGroups.back();
}

std::vector<SettingOrigin> own_origins(const Settings& entry, const Settings& all) {
  std::vector<SettingOrigin> own;
  for (const SettingOrigin& origin : entry.origins) {
    const auto is_same = [&](const SettingOrigin& other) {
      return other.key == origin.key && other.source == origin.source;
    };
    if (origin.source == kDefaultSource || origin.source.ends_with(kForAllModels)) continue;
    if (std::none_of(all.origins.begin(), all.origins.end(), is_same)) own.push_back(origin);
  }
  return own;
}

}  // namespace plimsoll
