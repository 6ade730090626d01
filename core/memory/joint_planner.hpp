// The plan of a whole process: its models and, if it has one, its server. Pure, like the plan of one model.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "core/memory/planner.hpp"
#include "core/memory/pool_plan.hpp"
#include "core/memory/region_plan.hpp"
#include "core/memory/serving.hpp"
#include "core/memory/stage.hpp"

namespace plimsoll {

// What is to be planned. It points to what the caller keeps.
struct Demand {
  struct Model {
    const ModelSpec* spec = nullptr;
    const Settings* settings = nullptr;
    std::string_view name;        // No two have the same.
    int64_t offloaded_parts = 0;  // That have been chosen for `cpu-offload-gb: auto`.
  };
  struct Server {
    const ServerSettings* settings = nullptr;
    bool spools_to_memory = false;
  };

  std::vector<Model> models;
  Circumstances circumstances;
  Server server;                       // If the circumstances say that there is one.
  Stage last_gpu_stage = Stage::rest;  // Nothing on a GPU is raised beyond it.
};

struct JointPlan {
  Plan whole;                // Its capacity and ledger mean nothing.
  std::vector<Plan> models;  // Each is the whole, with its own capacity, ledger and notices.
  ServingCapacity serving;
  int64_t scratch_bytes = 0;
  int64_t media_cache_bytes = 0;
  PoolPlan pool;
  RegionPlan region;
};

// The order of the models changes no size, and a larger budget lowers no capacity. Throws UsageError for settings that
// no budget can satisfy.
JointPlan make_plan(const Demand& demand);

// These have no remedies, and choose nothing for `cpu-offload-gb: auto`.
JointPlan fit_as_given(const Demand& demand);
JointPlan least_plan(const Demand& demand);
// Whether the GPUs hold all that is raised up to the end of this stage, whatever the host's budget.
bool fits_gpus_through(const Demand& demand, Stage stage);

}  // namespace plimsoll
