// What of a decoder runs on the CPU beside its GPUs. It moves in parts, each kind from the last layer back: the experts
// of a layer; then its other matmuls; and only when no such weights are left, attention with its KV cache.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "core/graph/device_program.hpp"
#include "core/memory/capacity.hpp"
#include "core/memory/carver.hpp"

namespace plimsoll {

// Activations cross between the devices so many at a time, through a buffer of 16 bits and one of f32.
inline constexpr int64_t kCrossingElements = int64_t{1} << 17;

struct OffloadPart {
  enum class Kind : uint8_t { experts, matmuls, attention };

  Kind kind{};
  std::string layer;                  // Of experts and matmuls: its number, as the checkpoint has it.
  std::vector<size_t> nodes;          // Theirs, in the model's own decoder.
  std::vector<int32_t> paged_layers;  // Of attention: those that share a strip of each page.
};

// In the order in which they move.
std::vector<OffloadPart> offload_parts(const ModelSpec& spec);
std::vector<OffloadPart> offloaded_parts(const ModelSpec& spec, const Capacity& capacity);
// The paged layers whose KV cache is on the host.
std::vector<int32_t> offloaded_paged_layers(const ModelSpec& spec, const Capacity& capacity);

// The weights that moving the part takes off each GPU.
int64_t freed_bytes(const ModelSpec& spec, const OffloadPart& part, Quantization quantization);
// The fewest parts that take so much off each GPU, or else all that have weights.
int64_t parts_to_free(const ModelSpec& spec, Quantization quantization, int64_t bytes);

// As the GPUs and the CPU run it between them.
DeviceProgram offloaded_decoder(const ModelSpec& spec, const Capacity& capacity, bool has_half_activations);

// `arena` is that of one GPU's share.
void add_offload_lines(const Carver& arena, const Capacity& capacity, int64_t gpus, Carver& host);

struct OffloadSummary {
  int64_t freed_bytes = 0;  // Of each GPU.
  // Layers, first to last, whose experts are on the CPU; and whose other matmuls are.
  std::vector<std::string> expert_layers;
  std::vector<std::string> whole_layers;
  int64_t attention_layers = 0;
};

OffloadSummary summarise_offload(const ModelSpec& spec, const Capacity& capacity);
// One line that says what is where.
std::string offload_notice(const ModelSpec& spec, const Capacity& capacity);

}  // namespace plimsoll
