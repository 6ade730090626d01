#include "core/engine/engine_core.hpp"

#include <algorithm>
#include <array>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "core/deployment/deployment.hpp"
#include "core/engine/model_region.hpp"
#include "core/engine/runner.hpp"
#include "core/engine/shared_pool.hpp"
#include "core/engine/trial_start.hpp"
#include "core/host/process_memory.hpp"

namespace plimsoll {
namespace {

// By OutputKind.
constexpr std::array kMakeRunner{make_text_runner, make_speech_runner, make_pooling_runner, make_pooling_runner};

constexpr double kNoTimeoutSeconds = 1e9;

double step_timeout_of(const Settings& settings) {
  return settings.serves ? settings.server.step_timeout_seconds : kNoTimeoutSeconds;
}

int64_t clients_of_each_model(const Deployment& deployment) {
  if (!deployment.settings.serves) return INT64_MAX;
  return std::max<int64_t>(1, deployment.serving.connections / std::ssize(deployment.models));
}

std::vector<ModelRegion::Tenant> tenants_of(const Deployment& deployment,
                                            std::span<const std::unique_ptr<Runner>> runners) {
  std::vector<ModelRegion::Tenant> tenants;
  for (size_t i = 0; i < runners.size(); ++i) {
    const PlannedModel& model = *deployment.models[i];
    if (model.settings.on_demand) tenants.push_back({*runners[i], model, deployment.region.model_bytes[i]});
  }
  return tenants;
}

}  // namespace

struct EngineCore::Parts {
  explicit Parts(const Settings& settings) : scheduler(step_timeout_of(settings)) {}
  ~Parts() { scheduler.end(); }

  std::unique_ptr<kernels::Device> device;
  std::optional<SharedPool> pool;
  std::unique_ptr<MediaCache> cache;
  FairScheduler scheduler;
  Preparer preparer;
  std::vector<std::unique_ptr<Runner>> runners;
  std::optional<ModelRegion> region;
  std::vector<std::reference_wrapper<ServedModel>> models;
};

EngineCore::EngineCore(Deployment& deployment, const Startup& startup)
    : parts_(std::make_unique<Parts>(deployment.settings)) {
  lower_allowances_to_use(deployment, startup.note);
  const Commons commons{parts_->scheduler, parts_->preparer, clients_of_each_model(deployment)};
  for (const std::unique_ptr<PlannedModel>& model : deployment.models) {
    parts_->runners.push_back(kMakeRunner.at(static_cast<size_t>(model->spec.output))(*model, commons));
    return_free_memory();
  }
  parts_->device = deployment.take_device(startup.note);
  if (startup.wrap_device) parts_->device = startup.wrap_device(std::move(parts_->device));
  deployment.open_checkpoints(startup.note);
  return_free_memory();

  kernels::Device& device = *parts_->device;
  SharedPool& pool = parts_->pool.emplace(deployment.pool, device);
  parts_->cache = pool.make_media_cache(deployment.media_cache_bytes);
  const bool shares_scratch = deployment.models.size() > 1 || deployment.region.bytes > 0;
  const kernels::Address scratch = shares_scratch ? device.allocate(deployment.scratch_bytes) : kernels::Address();
  const Sharing sharing{scratch, [&to = parts_->scheduler] { to.wake(); },
                        deployment.circumstances.is_open_ended && !device.is_asynchronous()};
  if (deployment.region.bytes > 0) {
    const ModelRegion::Surroundings around{device, *parts_->cache, sharing, step_timeout_of(deployment.settings),
                                           startup.swaps};
    parts_->region.emplace(deployment.region.bytes, tenants_of(deployment, parts_->runners), deployment.settings.server,
                           around);
  }
  std::vector<ScheduledModel*> scheduled;
  int64_t uncaptured_rows = 0;
  for (size_t i = 0; i < parts_->runners.size(); ++i) {
    Runner& runner = *parts_->runners[i];
    runner.open(*parts_->cache, sharing);
    int64_t rows = 0;
    if (runner.settings.on_demand) {
      rows = parts_->region->try_out(runner);
    } else {
      rows = runner.load(device, *parts_->cache, pool.sharing_for(i, sharing));
      runner.note_loaded();
      deployment.models[i]->checkpoint.reset();
    }
    if (rows > 0 && (uncaptured_rows == 0 || rows < uncaptured_rows)) uncaptured_rows = rows;
    parts_->models.emplace_back(runner);
    scheduled.push_back(&runner);
    return_free_memory();
  }
  if (parts_->region) scheduled.push_back(&*parts_->region);
  deployment.seal(device, uncaptured_rows, startup.warn);
  parts_->scheduler.start(scheduled, [&device, scratch] { device.download({}, scratch); });
}

EngineCore::~EngineCore() = default;

ServedModels EngineCore::models() const { return parts_->models; }
MediaCache::Counters EngineCore::cache_counters() const { return parts_->cache->counters(); }
std::string EngineCore::check_for_fault() { return parts_->scheduler.check_for_fault(); }
void EngineCore::stop_requests() { parts_->scheduler.halt({Error::Code::cancelled, "the server is shutting down"}); }

}  // namespace plimsoll
