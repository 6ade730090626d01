#pragma once

#include <functional>
#include <string>
#include <vector>

#include "core/memory/joint_planner.hpp"

namespace plimsoll {

using Fit = std::function<JointPlan(const Demand&)>;

// Settings that make a demand fit its budget: each saving that is enough by itself, or else the shortest run of them
// that is. They are flags, but for what concerns one model of several: "in the entry of NAME, KEY: VALUE". Last come
// offloading, the CPU, and budgets that hold `least`, the smallest plan. There may be none, as a GPU cannot be made
// larger.
std::vector<std::string> find_remedies(const Demand& demand, const Plan& least, const Fit& fit);

}  // namespace plimsoll
