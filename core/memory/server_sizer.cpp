#include "core/memory/server_sizer.hpp"

#include <algorithm>

#include "core/memory/prompt_sizes.hpp"

namespace plimsoll {
namespace {

constexpr int64_t kLeastConnections = 32;
constexpr int64_t kLeastConnectionsPerModel = 16;
constexpr int64_t kUsualConnections = 64;
constexpr int64_t kModestConnections = 256;  // With no budget given.
constexpr int64_t kDefaultConnections = 512;

// Of the dearest kind. A short chat costs a tenth of that.
constexpr int64_t kLeastSmallBodies = 4;
constexpr int64_t kUsualSmallBodies = 8;
constexpr int64_t kDefaultSmallBodies = 32;

constexpr int64_t kSpareLargeBodies = 3;
constexpr int64_t kUsualSpareBodyBytes = 16 * kMiB;
constexpr int64_t kModestSpareBodyBytes = 128 * kMiB;
// Beside a conversation: the other fields, escapes, or a batch of prompts.
constexpr int64_t kBodyMarginBytes = kMiB;
// Clients of embeddings send a thousand passages at a time.
constexpr int64_t kEmbeddingBodyBytes = 4 * kMiB;

constexpr int64_t kDiskSpoolBytes = 8 * kGiB;
constexpr int64_t kLeastMemorySpoolBytes = 8 * kMiB;
constexpr int64_t kUsualMemorySpoolBytes = 32 * kMiB;
constexpr int64_t kDefaultMemorySpoolBytes = 256 * kMiB;

// Beyond what is usual, a connection is worth little without the KV cache to run its request.
constexpr int64_t kModelBytesPerServerByte = 4;

int64_t least_connections(const ServerSettings& settings, int64_t models) {
  return settings.max_connections.value_or(std::max(kLeastConnections, models * kLeastConnectionsPerModel));
}

int64_t speech_models(const Demand& demand) {
  return std::count_if(demand.models.begin(), demand.models.end(),
                       [](const Demand::Model& model) { return model.spec->takes(InputKind::audio); });
}

int64_t base64_bytes(int64_t bytes) { return divide_up(bytes, 3) * 4; }

}  // namespace

int64_t wanted_connections(const ServerSettings& settings, int64_t models, bool has_budget) {
  return settings.max_connections.value_or(
      std::max(least_connections(settings, models), has_budget ? kDefaultConnections : kModestConnections));
}

ServerSizer::ServerSizer(const Demand& demand, std::span<const Footprint> wanted_models) : demand_(demand) {
  if (!demand.circumstances.serves) return;
  const ServerSettings& settings = *demand.server.settings;
  const bool has_budget = demand.circumstances.budget_source == kExplicitBudget;
  const int64_t models = std::ssize(demand.models);
  const int64_t audio_models = speech_models(demand);
  ServerBounds& least = range_.least;
  ServerBounds& wanted = range_.wanted;
  least = {least_connections(settings, models), kLeastSmallBodies};
  wanted = {wanted_connections(settings, models, has_budget), kLeastSmallBodies};
  if (audio_models < models) {
    wanted.small_bodies = kDefaultSmallBodies;
    wanted.spare_body_bytes = kSpareLargeBodies * body_price(max_body_bytes(wanted_models));
    if (!has_budget) wanted.spare_body_bytes = std::min(wanted.spare_body_bytes, kModestSpareBodyBytes);
  }
  if (audio_models > 0) {
    const bool in_memory = demand.server.spools_to_memory;
    least.spool_bytes = settings.spool_bytes.value_or(in_memory ? kLeastMemorySpoolBytes : kDiskSpoolBytes);
    wanted.spool_bytes = settings.spool_bytes.value_or(in_memory ? kDefaultMemorySpoolBytes : kDiskSpoolBytes);
  }
  range_.raises = {
      {Stage::clients, &ServerBounds::connections, std::min(wanted.connections, kUsualConnections)},
      {Stage::clients, &ServerBounds::small_bodies, std::min(wanted.small_bodies, kUsualSmallBodies)},
      {Stage::clients, &ServerBounds::spool_bytes, std::min(wanted.spool_bytes, kUsualMemorySpoolBytes)},
      {Stage::clients, &ServerBounds::spare_body_bytes, std::min(wanted.spare_body_bytes, kUsualSpareBodyBytes)},
      {Stage::caches, &ServerBounds::connections, wanted.connections, kModelBytesPerServerByte},
      {Stage::caches, &ServerBounds::small_bodies, wanted.small_bodies, kModelBytesPerServerByte},
      {Stage::caches, &ServerBounds::spool_bytes, wanted.spool_bytes, kModelBytesPerServerByte},
      {Stage::caches, &ServerBounds::spare_body_bytes, wanted.spare_body_bytes, kModelBytesPerServerByte}};
  for (auto& raise : range_.raises) raise.is_host_only = true;
}

ServingCapacity ServerSizer::capacity(const ServerBounds& bounds, std::span<const Footprint> models) const {
  if (!demand_.circumstances.serves) return {};
  const int64_t body_bytes = max_body_bytes(models);
  const int64_t price = body_price(body_bytes);
  return {.models = std::ssize(demand_.models),
          .speech_models = speech_models(demand_),
          .connections = bounds.connections,
          .max_body_bytes = body_bytes,
          .small_body_ledger_bytes = bounds.small_bodies * body_price(kSmallBodyBytes),
          .large_body_ledger_bytes = price + std::min(bounds.spare_body_bytes, kSpareLargeBodies * price),
          .spool_bytes = bounds.spool_bytes};
}

void ServerSizer::add_lines(const ServingCapacity& capacity, Carver& all) const {
  if (!demand_.circumstances.serves) return;
  all.take("server", kServerBytes);
  all.take("connections", capacity.connections * kConnectionBytes);
  all.take("request bodies (ledger)", capacity.small_body_ledger_bytes + capacity.large_body_ledger_bytes);
  if (capacity.speech_models > 0 && demand_.server.spools_to_memory) {
    all.take("spool on tmpfs", capacity.spool_bytes);
  } else if (capacity.speech_models > 0) {
    all.take("spool's unwritten pages", capacity.max_uploads() * 2 * kFlushChunkBytes);
  }
  if (!demand_.server.settings->allowed_media_domains.empty()) all.take("media fetcher", kFetcherBytes);
}

std::vector<std::string> ServerSizer::notices(const ServerBounds& bounds) const {
  std::vector<std::string> notices;
  notice_if_lowered(notices, "max-connections", range_.wanted.connections, bounds.connections);
  notice_if_lowered(notices, "spool-size", range_.wanted.spool_bytes, bounds.spool_bytes);
  return notices;
}

// A file has a byte for each pixel, as in the model's ledger.
int64_t ServerSizer::max_body_bytes(std::span<const Footprint> models) const {
  int64_t most = kSmallBodyBytes;
  for (size_t i = 0; i < models.size(); ++i) {
    if (!demand_.models[i].spec->takes(InputKind::text)) continue;
    if (demand_.models[i].spec->pools()) most = std::max(most, kEmbeddingBodyBytes);
    const Capacity& capacity = models[i].capacity;
    const int64_t more_images = capacity.item_tokens > 0 ? demand_.models[i].settings->max_images.value_or(1) - 1 : 0;
    most = std::max(most, kBodyMarginBytes + prompt_sizes::max_json_bytes(capacity.context) +
                              base64_bytes(capacity.image_pixels + more_images * kUsualImageFileBytes));
  }
  return demand_.server.settings->max_body_bytes.value_or(most);
}

}  // namespace plimsoll
