#include <algorithm>
#include <functional>
#include <string>

#include "core/deployment/borrowing.hpp"
#include "core/deployment/deployment.hpp"
#include "core/engine/engine_core.hpp"
#include "core/host/process_memory.hpp"
#include "core/server/memory_report.hpp"
#include "core/server/metrics_writer.hpp"
#include "core/server/monitoring.hpp"
#include "core/settings/speculation.hpp"

namespace plimsoll {
namespace {

using enum prometheus::MetricType;
using Labels = MetricsWriter::Labels;

constexpr const char* kModelLabel = "model_name";

Labels with_model(Labels labels, std::string_view model) {
  if (!model.empty()) labels.push_back({kModelLabel, std::string(model)});
  return labels;
}

void write_models(MetricsWriter& out, const openai::Context& context) {
  const ServedModels models = context.models;
  const auto write = [&](prometheus::MetricType type, std::string_view name, auto figure, std::string_view help) {
    out.begin(type, name, help);
    for (const ServedModel& model : models) out.add(model.statistics().*figure, with_model({}, model.name()));
  };
  using S = ModelStatistics;
  write(Gauge, "vllm:num_requests_running", &S::running_requests, "Requests that have begun to run.");
  out.begin(Gauge, "vllm:num_requests_waiting", "Requests that wait for memory or a first step.");
  // Whose an unread body is can be told only if there is one model.
  const int64_t unread = models.size() == 1
                             ? context.small_bodies.waiting() + context.large_bodies.waiting() + context.spool.waiting()
                             : 0;
  for (const ServedModel& model : models) {
    out.add(model.statistics().waiting_requests + unread, with_model({}, model.name()));
  }
  write(Gauge, "vllm:kv_cache_usage_perc", &S::kv_usage, "The share of the KV cache in use, from 0 to 1.");
  write(Counter, "vllm:prompt_tokens_total", &S::prompt_tokens, "Tokens of prompts, cached ones included.");
  write(Counter, "vllm:generation_tokens_total", &S::generated_tokens, "Tokens of answers.");
  write(Counter, "vllm:num_preemptions_total", &S::preemptions,
        "Times that a request had to give up its KV cache pages.");
  write(Counter, "vllm:prefix_cache_queries_total", &S::prefix_queries, "Tokens looked for in the prefix cache.");
  write(Counter, "vllm:prefix_cache_hits_total", &S::prefix_hits, "Tokens found in the prefix cache.");
  write(Counter, "vllm:mm_cache_queries_total", &S::media_queries, "Items looked for in the media cache.");
  write(Counter, "vllm:mm_cache_hits_total", &S::media_hits, "Items found in the media cache.");
  write(Histogram, "vllm:time_to_first_token_seconds", &S::first_token, "From a request to its first token.");
  write(Histogram, "vllm:inter_token_latency_seconds", &S::between_tokens, "From one token to the next.");
  write(Histogram, "vllm:e2e_request_latency_seconds", &S::whole_request, "From a request to its last token.");
  write(Histogram, "vllm:request_queue_time_seconds", &S::queue, "From a request to its first step.");

  out.begin(Counter, "vllm:request_success_total", "Answers that have ended, by the reason.");
  for (const ServedModel& model : models) {
    const ModelStatistics now = model.statistics();
    for (const auto& [reason, count] :
         {std::pair{"stop", now.stopped_choices}, {"length", now.cut_choices}, {"abort", now.aborted_requests}}) {
      out.add(count, with_model({{"finished_reason", reason}}, model.name()));
    }
  }
  write(Counter, "plimsoll_device_seconds_total", &S::step_seconds, "Time that the device has spent on the model.");
  out.begin(Gauge, "plimsoll_model_resident", "1 while the model is loaded, and otherwise 0.");
  for (const ServedModel& model : models) {
    out.add(int64_t{model.statistics().is_resident ? 1 : 0}, with_model({}, model.name()));
  }
  write(Counter, "plimsoll_model_loads_total", &S::loads, "Times that the model was loaded on demand.");
  write(Counter, "plimsoll_model_load_seconds_total", &S::load_seconds, "Time that those loads took.");
}

void write_kv_caches(MetricsWriter& out, const Monitoring& monitoring) {
  out.begin(Gauge, "plimsoll_pool_bytes", "The pool that KV caches and the media cache share; 0 if there is none.")
      .add(monitoring.deployment.pool.bytes());
  const auto write = [&](std::string_view name, auto figure, std::string_view help) {
    out.begin(Gauge, name, help);
    for (const ServedModel& model : monitoring.context.models) {
      const KvCacheUse use = model.statistics().kv_cache;
      out.add(std::invoke(figure, use), with_model({}, model.name()));
    }
  };
  write("plimsoll_kv_cache_floor_bytes", &KvCacheUse::floor_bytes, "The KV cache that the model can always have.");
  write("plimsoll_kv_cache_held_bytes", &KvCacheUse::held_bytes, "What its running sequences hold.");
  write("plimsoll_kv_cache_cached_bytes", &KvCacheUse::cached_bytes, "What only its prefix cache holds.");
  write("plimsoll_kv_cache_borrowed_bytes", &KvCacheUse::borrowed_bytes, "How far those two are over the floor.");
}

void write_drafts(MetricsWriter& out, const openai::Context& context) {
  const auto write = [&](std::string_view name, auto figure, std::string_view help) {
    out.begin(Counter, name, help);
    for (const ServedModel& model : context.models) {
      out.add(std::invoke(figure, model.statistics().drafts), with_model({}, model.name()));
    }
  };
  write("vllm:spec_decode_num_drafts_total", &DraftCounts::drafts, "Drafts of speculative decoding that were checked.");
  write("vllm:spec_decode_num_draft_tokens_total", &DraftCounts::tokens, "The tokens of those drafts.");
  write("vllm:spec_decode_num_accepted_tokens_total", &DraftCounts::accepted_tokens,
        "Drafted tokens that were accepted.");
  out.begin(Counter, "vllm:spec_decode_num_accepted_tokens_per_pos_total", "The same, by their position in the draft.");
  for (const ServedModel& model : context.models) {
    const DraftCounts counts = model.statistics().drafts;
    const int32_t positions = model.gives(OutputKind::text) ? speculation_of(model.settings).tokens : 0;
    for (int32_t position = 0; position < std::max(positions, 1); ++position) {
      out.add(counts.accepted[position], with_model({{"position", std::to_string(position)}}, model.name()));
    }
  }
}

void write_plan(MetricsWriter& out, const Deployment& deployment) {
  out.begin(Gauge, "plimsoll_budget_bytes", "The host memory that the process may take.")
      .add(deployment.circumstances.budget_bytes);
  out.begin(Gauge, "plimsoll_planned_bytes", "Each line of the memory plan.");
  for (const PlanItem& item : deployment.plan.items) out.add(item.bytes, with_model({{"item", item.name}}, item.model));
  out.begin(Gauge, "plimsoll_resident_bytes", "The process's resident memory (VmRSS).").add(resident_bytes());
  out.begin(Gauge, "plimsoll_peak_resident_bytes", "The most that has been resident (VmHWM).")
      .add(peak_resident_bytes());
}

void write_gpus(MetricsWriter& out, const std::vector<GpuPlan>& gpus) {
  if (gpus.empty()) return;
  out.begin(Gauge, "plimsoll_gpu_budget_bytes", "The memory that the process may take of a GPU.");
  for (size_t i = 0; i < gpus.size(); ++i) out.add(gpus[i].gpu.budget_bytes, {{"gpu", std::to_string(i)}});
  out.begin(Gauge, "plimsoll_gpu_planned_bytes", "Each line of a GPU's plan.");
  for (size_t i = 0; i < gpus.size(); ++i) {
    for (const PlanItem& item : gpus[i].items) {
      out.add(item.bytes, with_model({{"gpu", std::to_string(i)}, {"item", item.name}}, item.model));
    }
  }
  out.begin(Gauge, "plimsoll_gpu_measured_bytes", "What the process held of a GPU when it became ready.");
  for (size_t i = 0; i < gpus.size(); ++i) out.add(gpus[i].measured_bytes, {{"gpu", std::to_string(i)}});
}

void write_ledgers(MetricsWriter& out, const openai::Context& context) {
  const auto write = [&](std::string_view name, int64_t LedgerReading::*figure, std::string_view help) {
    out.begin(Gauge, name, help);
    read_ledgers(context, [&](const LedgerReading& ledger) {
      out.add(ledger.*figure, with_model({{"ledger", std::string(ledger.name)}}, ledger.model));
    });
  };
  write("plimsoll_ledger_capacity_bytes", &LedgerReading::capacity_bytes, "What requests may reserve.");
  write("plimsoll_ledger_reserved_bytes", &LedgerReading::reserved_bytes, "What requests have reserved.");
  write("plimsoll_ledger_waiting", &LedgerReading::waiting, "Requests that wait in the ledger's queue.");
}

void write_media_cache(MetricsWriter& out, const Monitoring& monitoring) {
  const MediaCache::Counters cache = monitoring.engine.cache_counters();
  out.begin(Gauge, "plimsoll_media_cache_capacity_bytes", "The size of the media cache; in the pool, its floor.")
      .add(media_floor_bytes(monitoring.deployment));
  out.begin(Gauge, "plimsoll_media_cache_used_bytes", "What its entries take.").add(cache.used_bytes);
  out.begin(Gauge, "plimsoll_media_cache_pinned_bytes", "What the entries in use take.").add(cache.pinned_bytes);
  out.begin(Gauge, "plimsoll_media_cache_borrowed_bytes", "How far its entries are over the floor.")
      .add(std::max<int64_t>(0, cache.used_bytes - media_floor_bytes(monitoring.deployment)));
  out.begin(Counter, "plimsoll_media_cache_evictions_total", "Entries that made room.").add(cache.evictions);
}

void write_traffic(MetricsWriter& out, const Monitoring& monitoring) {
  const Traffic& traffic = monitoring.traffic;
  out.begin(Gauge, "plimsoll_connections", "Connections that are open.").add(traffic.connections.load());
  out.begin(Gauge, "plimsoll_max_connections", "Connections that may be open at once.")
      .add(monitoring.context.capacity.connections);
  out.begin(Counter, "plimsoll_replies_total", "HTTP replies, by status.");
  for (int status = 0; status < Traffic::kStatusLimit; ++status) {
    const int64_t count = traffic.replies[status].load();
    // A rate misses the first event of a series that was not there at 0, and these are what alerts watch.
    const bool is_watched = status == 200 || status == 429 || status == 500 || status == 503;
    if (count > 0 || is_watched) out.add(count, {{"status", std::to_string(status)}});
  }
}

}  // namespace

void metrics(const Monitoring& monitoring, http::Exchange& exchange) {
  exchange.begin(200, "text/plain; version=0.0.4; charset=utf-8");
  MetricsWriter out(exchange);
  write_models(out, monitoring.context);
  write_kv_caches(out, monitoring);
  write_drafts(out, monitoring.context);
  write_plan(out, monitoring.deployment);
  write_gpus(out, monitoring.deployment.plan.gpus);
  write_ledgers(out, monitoring.context);
  write_media_cache(out, monitoring);
  write_traffic(out, monitoring);
}

}  // namespace plimsoll
