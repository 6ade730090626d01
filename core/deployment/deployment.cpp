#include "core/deployment/deployment.hpp"

#include <fmt/format.h>
#include <sys/vfs.h>

#include <algorithm>
#include <utility>

#include "core/deployment/host_budget.hpp"
#include "core/host/process_memory.hpp"
#include "core/support/error.hpp"
#include "preprocess/temporary_file.hpp"

namespace plimsoll {
namespace {

namespace fs = std::filesystem;

// A folder that does not exist yet would be where its parent is.
bool is_folder_in_memory(const fs::path& folder) {
  struct statfs system {};
  for (fs::path path = fs::absolute(folder); statfs(path.c_str(), &system) != 0; path = path.parent_path()) {
    if (!path.has_relative_path()) return false;
  }
  return is_in_memory(system);
}

}  // namespace

Deployment::Deployment(Settings given, const DownloadProgress& progress, const Log& note,
                       std::optional<Circumstances> surveyed)
    : settings(std::move(given)), hardware(settings) {
  if (settings.models.empty()) models.push_back(std::make_unique<PlannedModel>(settings, circumstances, progress));
  for (const Settings& entry : settings.models) add_entry(entry, progress);
  const bool reads_media = takes(InputKind::image) || takes(InputKind::audio);
  circumstances = surveyed ? std::move(*surveyed) : survey_machine(settings, reads_media, note);
  circumstances.serves = circumstances.is_open_ended = settings.serves;

  std::string obstacle;
  for (size_t i = 0; i < models.size() && obstacle.empty(); ++i) obstacle = models[i]->gpu_obstacle();
  hardware.choose(settings, obstacle, circumstances, note);
  if (!settings.serves) return;
  spool_folder = settings.server.spool_dir.empty() ? temporary_folders().front() : fs::path(settings.server.spool_dir);
  spools_to_memory_ = is_folder_in_memory(spool_folder);
}

Deployment::Deployment(const PlannedModel& model) : settings(model.settings), circumstances(model.circumstances) {
  settings.on_demand = circumstances.serves = circumstances.is_open_ended = false;
  circumstances.settled.emplace(model.plan.capacity).indexed_minutes = 0;
  models.push_back(std::make_unique<PlannedModel>(settings, circumstances, DownloadProgress()));
  make_plan();
}

// A message says which of several models it is about.
void Deployment::add_entry(const Settings& entry, const DownloadProgress& progress) {
  const auto named = [&](const std::exception& error) {
    return fmt::format("the model {}: {}", entry.served_names.front(), error.what());
  };
  try {
    models.push_back(std::make_unique<PlannedModel>(entry, circumstances, progress));
  } catch (const UsageError& error) {
    throw UsageError(named(error));
  } catch (const std::runtime_error& error) {
    throw std::runtime_error(named(error));
  }
}

bool Deployment::takes(InputKind kind) const {
  return std::ranges::any_of(models, [kind](const auto& model) { return model->spec.takes(kind); });
}

int64_t Deployment::open_files() const {
  int64_t count = 0;
  for (const auto& model : models) count += model->checkpoint ? model->checkpoint->open_files() : 0;
  return count;
}

Demand Deployment::demand() const {
  Demand all{.circumstances = circumstances, .server = {&settings.server, spools_to_memory_}};
  for (const auto& model : models) all.models.push_back({&model->spec, &model->settings, model->name()});
  return all;
}

void Deployment::make_plan() {
  const auto gives_text = [](const auto& model) { return model->spec.gives(OutputKind::text); };
  circumstances.has_streams = circumstances.is_open_ended && std::ranges::any_of(models, gives_text);
  JointPlan joint = plimsoll::make_plan(demand());
  for (size_t i = 0; i < models.size(); ++i) models[i]->plan = std::move(joint.models[i]);
  plan = std::move(joint.whole);
  serving = joint.serving;
  serving.connections = std::min(serving.connections, connection_limit);
  scratch_bytes = joint.scratch_bytes;
  region = std::move(joint.region);
  media_cache_bytes = joint.media_cache_bytes;
  pool = std::move(joint.pool);
}

void Deployment::plan_or_refuse() {
  make_plan();
  if (!plan.fits) throw BudgetError(refusal());
}

std::unique_ptr<kernels::Device> Deployment::take_device(const Log& log) {
  std::unique_ptr<kernels::Device> device = hardware.take_device(circumstances);
  if (!log) return device;
  for (const std::string& notice : plan.notices) log(notice);
  const std::string& why = circumstances.why_no_gpu;
  log(fmt::format("{}, on the {}{}{}", summary(), device->description(), why.empty() ? "" : ", as ", why));
  return device;
}

void Deployment::open_checkpoints(const Log& log) {
  for (const auto& model : models) {
    std::string cause = model->open_checkpoint();
    if (cause.empty()) continue;
    cause += ", so the plan is made again";
    make_plan();
    if (!plan.fits) throw BudgetError(cause + "\n" + refusal());
    if (!log) continue;
    log(fmt::format("{}: {} of host memory, and a context of {} tokens", cause, format_bytes(plan.planned_bytes),
                    model->plan.capacity.context));
  }
  if (circumstances.only_request) circumstances.only_request->price = nullptr;  // It holds a copy of the prompt.
  return_code_pages();
}

void Deployment::seal(kernels::Device& device, int64_t uncaptured_rows, const Log& log) {
  if (log && uncaptured_rows > 0) {
    log(
        fmt::format("steps of {} or more sequences run without CUDA graphs, and more slowly: the graphs have used up "
                    "their allowance, or the driver is older than 550",
                    uncaptured_rows));
  }
  for (int index = 0; index < std::ssize(plan.gpus); ++index) {
    GpuPlan& gpu = plan.gpus[index];
    const int64_t taken_bytes = device.member(index).memory_use().value_or(kernels::MemoryUse()).taken_bytes;
    gpu.measured_bytes = gpu.gpu.opening_bytes + taken_bytes;
    // No refusal: the driver tells only what is free, so this counts what other processes have taken meanwhile.
    if (log && gpu.measured_bytes > gpu.planned_bytes) {
      log(
          fmt::format("GPU {} holds {} more than its plan of {}; unless another process took that during the start, "
                      "please report this as a bug",
                      index, format_bytes(gpu.measured_bytes - gpu.planned_bytes), format_bytes(gpu.planned_bytes)));
    }
  }
  device.seal();
}

}  // namespace plimsoll
