#include "core/server/memory_report.hpp"

#include <algorithm>

#include "core/deployment/borrowing.hpp"
#include "core/deployment/deployment.hpp"
#include "core/engine/engine_core.hpp"
#include "core/host/process_memory.hpp"
#include "core/server/http/json_writer.hpp"
#include "core/server/monitoring.hpp"

namespace plimsoll {
namespace {

using http::JsonWriter;

std::string_view kind_of(const ServedModel& model) {
  if (model.gives(OutputKind::transcript)) return "speech";
  if (model.gives(OutputKind::embedding)) return "embedding";
  if (model.gives(OutputKind::score)) return "reranker";
  return model.takes(InputKind::image) ? "vision" : "text";
}

void write_ledger(JsonWriter& json, const LedgerReading& ledger) {
  json.begin_object().field("name", ledger.name);
  if (!ledger.model.empty()) json.field("model", ledger.model);
  json.field("capacity_bytes", ledger.capacity_bytes).field("reserved_bytes", ledger.reserved_bytes);
  json.field("waiting", ledger.waiting).end_object();
}

void write_model(JsonWriter& json, const ServedModel& model) {
  const ModelStatistics statistics = model.statistics();
  json.begin_object().field("name", model.name()).field("kind", kind_of(model));
  json.field("running", statistics.running_requests).field("waiting", statistics.waiting_requests);
  json.field("on_demand", model.settings.on_demand).field("resident", statistics.is_resident);
  json.field("loads", statistics.loads);
  json.field("kv_cache_usage", statistics.kv_usage);
  const KvCacheUse& kv = statistics.kv_cache;
  json.key("kv_cache").begin_object().field("floor_bytes", kv.floor_bytes).field("held_bytes", kv.held_bytes);
  json.field("cached_bytes", kv.cached_bytes).field("borrowed_bytes", kv.borrowed_bytes());
  json.field("shared", kv.is_shared).end_object().end_object();
}

void write_live(JsonWriter& json, const Monitoring& monitoring) {
  json.begin_object().field("resident_bytes", resident_bytes());
  json.field("peak_resident_bytes", peak_resident_bytes());
  json.field("connections", monitoring.traffic.connections.load());

  json.key("ledgers").begin_array();
  read_ledgers(monitoring.context, [&](const LedgerReading& ledger) { write_ledger(json, ledger); });
  json.end_array();

  const MediaCache::Counters cache = monitoring.engine.cache_counters();
  const PoolPlan& pool = monitoring.deployment.pool;
  const int64_t floor_bytes = media_floor_bytes(monitoring.deployment);
  json.key("media_cache").begin_object().field("capacity_bytes", floor_bytes);
  json.field("used_bytes", cache.used_bytes).field("pinned_bytes", cache.pinned_bytes);
  json.field("borrowed_bytes", std::max<int64_t>(0, cache.used_bytes - floor_bytes));
  json.field("shared", pool.media.block_pages > 0).end_object();
  json.key("pool").begin_object().field("capacity_bytes", pool.bytes());
  json.field("block_bytes", pool.block_bytes).end_object();

  json.key("models").begin_array();
  for (const ServedModel& model : monitoring.context.models) write_model(json, model);
  json.end_array().end_object();
}

}  // namespace

void read_ledgers(const openai::Context& context, const std::function<void(const LedgerReading&)>& use) {
  const auto read_semaphore = [&](std::string_view name, const Semaphore& semaphore) {
    use({name, {}, semaphore.capacity_bytes(), semaphore.reserved_bytes(), semaphore.waiting()});
  };
  read_semaphore("small bodies", context.small_bodies);
  read_semaphore("large bodies", context.large_bodies);
  read_semaphore("spool", context.spool);
  for (const ServedModel& model : context.models) {
    const ModelStatistics now = model.statistics();
    use({"requests", model.name(), now.ledger_capacity_bytes, now.ledger_reserved_bytes, now.waiting_requests});
  }
}

void memory_report(const Monitoring& monitoring, http::Exchange& exchange) {
  const std::string_view plan = monitoring.plan;
  exchange.begin(200, http::kJson);
  exchange.set_header("Cache-Control", "no-store");
  exchange.write(plan.substr(0, plan.rfind('}')));
  exchange.write(R"(,"live":)");
  JsonWriter json(exchange);
  write_live(json, monitoring);
  exchange.write("}\n");
}

}  // namespace plimsoll
