// The models of one process, one or many, described and planned together under one budget.
#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/deployment/hardware.hpp"
#include "core/deployment/planned_model.hpp"
#include "core/memory/joint_planner.hpp"

namespace plimsoll {

// Its life: construct, add to `circumstances` what is known of the work, plan, and give it to an EngineCore.
class Deployment {
 public:
  // Describes each model, surveys the machine unless that has been done, and chooses the device. Reads and downloads no
  // weights.
  explicit Deployment(Settings given, const DownloadProgress& progress = {}, const Log& note = {},
                      std::optional<Circumstances> surveyed = {});
  // A planned model by itself, with the capacity that it has among the others. It opens the GPUs for itself.
  explicit Deployment(const PlannedModel& model);
  Deployment(const Deployment&) = delete;
  Deployment& operator=(const Deployment&) = delete;

  // Both throw UsageError for settings that no budget can satisfy. The second throws BudgetError if it does not fit.
  void make_plan();
  void plan_or_refuse();

  PlannedModel& first() const { return *models.front(); }
  bool takes(InputKind kind) const;
  // Those of the checkpoints, which models on demand keep.
  int64_t open_files() const;
  // One line.
  std::string summary() const;
  // The shortfall, and the settings that would fit.
  std::string refusal() const;

  // The steps of a start, in order. Each `log` may be empty.
  // The one that the plan is for. `log` is told the plan.
  std::unique_ptr<kernels::Device> take_device(const Log& log);
  // Weights that had to be downloaded may change the plan, so nothing may have been built on it yet.
  void open_checkpoints(const Log& log);
  // Once every model is warm: enters in the plan what each GPU holds, and forbids the device to take more. `log` is
  // told if that is more than was planned, and of steps that have no CUDA graphs.
  void seal(kernels::Device& device, int64_t uncaptured_rows, const Log& log);

  Settings settings;
  Circumstances circumstances;
  Hardware hardware;
  std::vector<std::unique_ptr<PlannedModel>> models;
  std::filesystem::path spool_folder;
  int64_t connection_limit = INT64_MAX;  // What the limit on open files allows.

  Plan plan;  // Of the whole process. Its capacity and ledger mean nothing.
  ServingCapacity serving;
  // What the models share.
  int64_t scratch_bytes = 0;
  int64_t media_cache_bytes = 0;
  PoolPlan pool;
  RegionPlan region;

 private:
  void add_entry(const Settings& entry, const DownloadProgress& progress);
  Demand demand() const;

  bool spools_to_memory_ = false;
};

}  // namespace plimsoll
