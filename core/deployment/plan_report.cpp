#include "core/deployment/plan_report.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <boost/json/array.hpp>
#include <boost/json/object.hpp>
#include <boost/json/serialize.hpp>
#include <boost/json/value.hpp>

#include "core/deployment/deployment.hpp"
#include "core/graph/quantized_weights.hpp"
#include "core/memory/image_sizes.hpp"
#include "core/settings/schema.hpp"

namespace plimsoll {
namespace {

namespace json = boost::json;

std::string_view weights_label(const ModelSpec& spec, Quantization quantization) {
  for (const Node& node : spec.decoder.nodes) {
    const QuantScheme::Method method =
        node.matrix.empty() ? QuantScheme::Method::none : node.matrix.front().scheme.method;
    if (method != QuantScheme::Method::none) return label_of(method);
  }
  return quantization == Quantization::none ? "16-bit" : name_of(quantization);
}

std::string capacity_lines(const PlannedModel& model) {
  const ModelSpec& spec = model.spec;
  const Capacity& capacity = model.plan.capacity;
  std::string step = fmt::format("sequences {}, tokens a step {}", capacity.sequences(), capacity.step_rows);
  if (model.circumstances.gpus.empty()) step += fmt::format(", CPU threads {}", model.circumstances.threads);
  if (spec.pools()) {
    return fmt::format("  Worst case: texts of {} tokens, and {} tokens in a request\n  At once: {}\n",
                       capacity.context, std::max(capacity.held_tokens, capacity.context), step);
  }
  if (spec.gives(OutputKind::text)) {
    const std::string images = capacity.item_tokens == 0
                                   ? ""
                                   : fmt::format(", and images of {:.1f} megapixels in up to {} tokens",
                                                 static_cast<double>(capacity.image_pixels) / 1e6,
                                                 most_image_tokens(spec.image, capacity.item_tokens));
    return fmt::format("  Worst case: {} tokens of context{}\n  At once: tokens of KV cache {}, {}\n", capacity.context,
                       images, capacity.kv_tokens(), step);
  }
  return fmt::format("  Worst case: a window of {:g} s, and {} tokens of context\n  At once: recordings {}, {}\n",
                     static_cast<double>(spec.window_samples()) / spec.window.sample_rate, capacity.context,
                     capacity.requests, step);
}

std::string model_lines(const Deployment& deployment, const PlannedModel& model) {
  const std::vector<std::string>& names = model.settings.served_names;
  std::string text = fmt::format("{} ({}, {} weights)\n", model.files.name(), model.spec.architecture,
                                 weights_label(model.spec, model.plan.capacity.quantization));
  if (deployment.circumstances.serves) text += fmt::format("  Served as: {}\n", fmt::join(names, ", "));
  if (model.adapter_files) text += fmt::format("  With the adapter {}\n", model.adapter_files->name());
  for (const LoraModule& module : model.settings.lora_modules) {
    text += fmt::format("  Adapter {}: {}\n", module.name, module.path);
  }
  text += capacity_lines(model);
  for (const std::string& notice : model.plan.notices) text += fmt::format("  {}\n", notice);
  return text + '\n';
}

std::string server_lines(const Deployment& deployment) {
  if (!deployment.circumstances.serves) return "";
  const ServingCapacity& serving = deployment.serving;
  std::string text = fmt::format("Server\n  Connections {}, JSON bodies of up to {}\n", serving.connections,
                                 format_bytes(serving.max_body_bytes));
  if (serving.spool_bytes > 0) {
    text += fmt::format("  Uploads: {} in {}\n", format_bytes(serving.spool_bytes), deployment.spool_folder.string());
  }
  // The server's own come first.
  size_t notices = deployment.plan.notices.size();
  for (const auto& model : deployment.models) notices -= model->plan.notices.size();
  for (size_t i = 0; i < notices; ++i) text += fmt::format("  {}\n", deployment.plan.notices[i]);
  return text + '\n';
}

constexpr size_t kNameColumns = 26;
constexpr size_t kSizeColumns = 11;

std::string row(std::string_view name, int64_t bytes, std::string_view remark = {}, size_t columns = kNameColumns) {
  return fmt::format("  {:<{}}{:>{}}{}{}\n", name, columns, format_bytes(bytes), kSizeColumns,
                     remark.empty() ? "" : "   ", remark);
}

// The plan of the host, or of one GPU.
struct Account {
  const std::vector<PlanItem>& items;
  int64_t planned_bytes;
  int64_t minimum_bytes;
  int64_t budget_bytes;
  const std::string& budget_source;
};

Account account_of(const Plan& plan, const Circumstances& circumstances) {
  return {plan.items, plan.planned_bytes, plan.minimum_bytes, circumstances.budget_bytes, circumstances.budget_source};
}

Account account_of(const GpuPlan& plan) {
  return {plan.items, plan.planned_bytes, plan.minimum_bytes, plan.gpu.budget_bytes, plan.gpu.budget_source};
}

std::string memory_table(const Account& account) {
  const auto title = [](const PlanItem& item) {
    return item.model.empty() ? item.name : item.model + ": " + item.name;
  };
  size_t columns = kNameColumns;
  for (const PlanItem& item : account.items) columns = std::max(columns, title(item).size());
  std::string text;
  for (const PlanItem& item : account.items) text += row(title(item), item.bytes, "", columns);
  text += fmt::format("  {:-<{}}\n", "", columns + kSizeColumns);
  const bool fits = account.planned_bytes <= account.budget_bytes;
  text += row("planned", account.planned_bytes, fits ? "fits" : "does not fit", columns);
  text += row("least possible", account.minimum_bytes, "", columns);
  return text + row("budget", account.budget_bytes, account.budget_source, columns);
}

// Neighbours that would read alike have one table.
std::string gpu_tables(const std::vector<GpuPlan>& gpus) {
  const auto table = [&](size_t i) {
    const GpuBudget& gpu = gpus[i].gpu;
    return fmt::format("({}, {})\n{}\n", gpu.name, format_bytes(gpu.total_bytes), memory_table(account_of(gpus[i])));
  };
  std::string text;
  for (size_t first = 0, last = 0; first < gpus.size(); first = ++last) {
    while (last + 1 < gpus.size() && table(last + 1) == table(first)) ++last;
    text += first == last ? fmt::format("Memory of GPU {} ", first)
                          : fmt::format("Memory of each of GPUs {} to {} ", first, last);
    text += table(first);
  }
  return text;
}

// `alone` names a model that is only a part of the plan.
std::string measurement_table(const Measurement& measured, std::string_view alone) {
  std::string text = "\nMeasured on the worst case (resident)";
  text += alone.empty() ? "\n" : fmt::format(": {} alone\n", alone);
  for (const Measurement::Stage& stage : measured.stages) {
    text += row(stage.name, stage.resident_bytes, fmt::format("{:.2f} s", stage.seconds));
  }
  const auto beside_plan = [&](std::string_view name, int64_t bytes, int64_t planned_bytes) {
    const double margin = static_cast<double>(planned_bytes) / static_cast<double>(bytes) - 1;
    return row(name, bytes, fmt::format("{} plan is {:+.1f}%", alone.empty() ? "the" : "its own", 100 * margin));
  };
  text += beside_plan("peak", measured.peak_bytes, measured.planned_bytes);
  for (size_t i = 0; i < measured.gpus.size(); ++i) {
    text += beside_plan(fmt::format("GPU {}", i), measured.gpus[i].measured_bytes, measured.gpus[i].planned_bytes);
  }
  return text;
}

// Those that an entry of `models:` does not have from `all`.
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

std::string origin_rows(const std::vector<SettingOrigin>& origins) {
  std::string text;
  for (const SettingOrigin& origin : origins) {
    if (origin.source == kDefaultSource) continue;
    text += fmt::format("  {:<{}}{}   ({})\n", origin.key + ' ', kNameColumns, origin.value, origin.source);
  }
  return text;
}

std::string settings_table(const Deployment& deployment) {
  const Settings& all = deployment.settings;
  std::string text = "\nSettings\n" + origin_rows(all.origins) + "  The rest are at their defaults.\n";
  if (all.models.empty()) return text;
  for (const auto& model : deployment.models) {
    text += fmt::format("\nSettings of {}\n{}", model->name(), origin_rows(own_origins(model->settings, all)));
  }
  return text;
}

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
    json::object line{{"name", item.name}, {"bytes", item.bytes}};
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
                     {"kv_cache_tokens", model.spec.is_bidirectional ? 0 : capacity.kv_tokens()}};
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

std::string plan_table(const Deployment& deployment, std::span<const Measurement> measured) {
  std::string text;
  for (const auto& model : deployment.models) text += model_lines(deployment, *model);
  const Circumstances& circumstances = deployment.circumstances;
  if (!circumstances.why_no_gpu.empty()) text += fmt::format("On the CPU, as {}\n\n", circumstances.why_no_gpu);
  text += server_lines(deployment) + gpu_tables(deployment.plan.gpus);
  text += "Host memory\n" + memory_table(account_of(deployment.plan, circumstances));
  for (size_t i = 0; i < measured.size(); ++i) {
    text += measurement_table(measured[i], deployment.circumstances.serves ? deployment.models[i]->name() : "");
  }
  return text + settings_table(deployment);
}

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
