#include "core/deployment/plan_report.hpp"

#include <boost/json/array.hpp>
#include <boost/json/object.hpp>
#include <boost/json/serialize.hpp>
#include <boost/json/value.hpp>

#include "core/deployment/borrowing.hpp"
#include "core/deployment/deployment.hpp"
#include "core/deployment/plan_accounts.hpp"
#include "core/memory/image_sizes.hpp"
#include "core/memory/offload.hpp"

namespace plimsoll {
namespace {

namespace json = boost::json;

json::object origins_json(const std::vector<SettingOrigin>& origins) {
  json::object settings;
  for (const SettingOrigin& origin : origins) {
    settings[origin.key] = json::object{{"value", origin.value}, {"source", origin.source}};
  }
  return settings;
}

json::object account_json(const Account& account, json::object object = {}) {
  json::array items;
  for (const PlanItem& item : account.items) {
    json::object line{{"name", item.name}, {"bytes", item.bytes}, {"group", group_of(item)}};
    if (!item.model.empty()) line["model"] = item.model;
    items.push_back(std::move(line));
  }
  object["budget_bytes"] = account.budget_bytes;
  object["budget_source"] = account.budget_source;
  object["planned_bytes"] = account.planned_bytes;
  object["minimum_bytes"] = account.minimum_bytes;
  object["items"] = std::move(items);
  return object;
}

json::object host_json(const Plan& plan, const Circumstances& circumstances) {
  json::object host = account_json(account_of(plan, circumstances));
  host["threads"] = circumstances.threads;
  return host;
}

json::array devices_json(const std::vector<GpuPlan>& gpus) {
  json::array devices;
  for (const GpuPlan& plan : gpus) {
    const GpuBudget& gpu = plan.gpu;
    devices.push_back(account_json(
        account_of(plan), {{"name", gpu.name}, {"total_bytes", gpu.total_bytes}, {"estimated", gpu.is_absent}}));
    if (plan.measured_bytes > 0) devices.back().as_object()["measured_bytes"] = plan.measured_bytes;
  }
  return devices;
}

json::object model_json(const Deployment& deployment, const PlannedModel& model) {
  const Capacity& capacity = model.plan.capacity;
  json::object entry{{"name", model.name()},
                     {"model", model.files.name()},
                     {"architecture", model.spec.architecture},
                     {"max_model_len", capacity.context},
                     {"max_num_seqs", capacity.sequences()},
                     {"max_num_batched_tokens", capacity.step_rows},
                     {"kv_cache_tokens", model.spec.is_bidirectional ? 0 : capacity.kv_tokens()},
                     {"max_kv_cache_tokens", model.spec.is_bidirectional ? 0 : most_kv_tokens(deployment, model)}};
  if (capacity.offloaded_parts > 0) {
    const OffloadSummary moved = summarise_offload(model.spec, capacity);
    entry["cpu_offload"] = {{"freed_bytes", moved.freed_bytes},
                            {"expert_layers", moved.expert_layers.size()},
                            {"whole_layers", moved.whole_layers.size()},
                            {"attention_layers", moved.attention_layers}};
  }
  if (model.spec.pools()) entry["dimensions"] = model.spec.dimensions();
  if (capacity.item_tokens > 0) {
    entry["max_image_pixels"] = capacity.image_pixels;
    entry["max_image_tokens"] = most_image_tokens(model.spec.image, capacity.item_tokens);
  }
  const std::vector<std::string>& names = model.settings.served_names;
  if (deployment.circumstances.serves) entry["served_names"] = json::array(names.begin(), names.end());
  if (!deployment.settings.models.empty()) {
    entry["settings"] = origins_json(own_origins(model.settings, deployment.settings));
  }
  return entry;
}

}  // namespace

std::string plan_json(const Deployment& deployment, std::span<const Measurement> measured) {
  const Plan& plan = deployment.plan;
  const bool serves = deployment.circumstances.serves;
  json::object host = host_json(plan, deployment.circumstances);
  if (!serves && !measured.empty()) host["measured_bytes"] = measured.front().peak_bytes;
  json::array models;
  for (size_t i = 0; i < deployment.models.size(); ++i) {
    json::object model = model_json(deployment, *deployment.models[i]);
    if (const int64_t bytes = deployment.region.model_bytes[i]; bytes > 0) model["on_demand_bytes"] = bytes;
    if (serves && !measured.empty()) {
      model["planned_bytes"] = measured[i].planned_bytes;
      model["measured_bytes"] = measured[i].peak_bytes;
      if (!plan.gpus.empty()) model["devices"] = devices_json(measured[i].gpus);
    }
    models.push_back(std::move(model));
  }
  json::array notices(deployment.settings.notices.begin(), deployment.settings.notices.end());
  notices.insert(notices.end(), deployment.circumstances.notices.begin(), deployment.circumstances.notices.end());
  notices.insert(notices.end(), plan.notices.begin(), plan.notices.end());

  json::object report;
  report["fits"] = plan.fits;
  report["host"] = std::move(host);
  report["devices"] = devices_json(!serves && !measured.empty() ? measured.front().gpus : plan.gpus);
  report["models"] = std::move(models);
  if (serves) {
    report["server"] = json::object{{"max_connections", deployment.serving.connections},
                                    {"max_body_bytes", deployment.serving.max_body_bytes},
                                    {"spool_bytes", deployment.serving.spool_bytes}};
  }
  report["notices"] = std::move(notices);
  report["remedies"] = json::array(plan.remedies.begin(), plan.remedies.end());
  report["settings"] = origins_json(deployment.settings.origins);
  return json::serialize(report) + '\n';
}

}  // namespace plimsoll
