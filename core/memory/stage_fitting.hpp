// Plans that end with a stage on the host, as `Demand::last_gpu_stage` ends them on the GPUs.
#pragma once

#include "core/memory/joint_planner.hpp"

namespace plimsoll {

// Whether the host holds all that is raised up to the end of this stage, whatever the GPUs' budgets.
bool fits_host_through(const Demand& demand, Stage stage);
// As `fit_as_given`, with nothing raised beyond this stage.
JointPlan fit_through(const Demand& demand, Stage stage);

}  // namespace plimsoll
