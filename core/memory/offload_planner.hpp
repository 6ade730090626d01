#pragma once

#include "core/memory/joint_planner.hpp"

namespace plimsoll {

// The plan, without remedies, once each `cpu-offload-gb: auto` has been made the least amount that gives the wanted
// context. If the host cannot hold that much, the context is cut instead.
JointPlan fit_offloading(const Demand& demand);

}  // namespace plimsoll
