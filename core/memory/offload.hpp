// Which of a decoder's matmuls run on the CPU beside its GPUs. They move in parts: the experts of each layer, and then
// the other matmuls of each layer, both from the last layer back. Attention and all state stay on the GPUs.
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
  bool is_experts = false;
  std::string layer;          // Its number, as the checkpoint has it.
  std::vector<size_t> nodes;  // Of the program.
};

// In the order in which they move.
std::vector<OffloadPart> offload_parts(const Program& decoder);

// What moving the part frees on each GPU.
int64_t freed_bytes(const Program& decoder, const OffloadPart& part, Quantization quantization);

// Sets Capacity::offloaded_parts to the fewest that free so much of each GPU, or else to all.
void choose_offload(const ModelSpec& spec, int64_t bytes, int threads, Capacity& capacity);

void mark_offloaded(DeviceProgram& decoder, int64_t parts);

// `arena` is that of one GPU's share.
void add_offload_lines(const Carver& arena, const Capacity& capacity, int64_t gpus, Carver& host);

struct OffloadSummary {
  int64_t freed_bytes = 0;  // Of each GPU.
  // Layers, first to last, whose experts are on the CPU; and whose other matmuls are.
  std::vector<std::string> expert_layers;
  std::vector<std::string> whole_layers;
};

OffloadSummary summarise_offload(const ModelSpec& spec, const Capacity& capacity);
// One line that says what is where.
std::string offload_notice(const ModelSpec& spec, const Capacity& capacity);

}  // namespace plimsoll
