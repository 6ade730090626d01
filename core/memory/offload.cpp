#include "core/memory/offload.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <span>
#include <string_view>

#include "core/memory/weight_formats.hpp"
#include "kernels/cpu/cpu_device.hpp"
#include "kernels/cuda/sizing/cuda_sizing.hpp"
#include "kernels/group/device_group.hpp"

namespace plimsoll {
namespace {

// "12", of "model.layers.12.mlp.up_proj.weight". Empty for a tensor outside the layers.
std::string_view layer_of(std::string_view name) {
  while (!name.empty()) {
    const std::string_view word = name.substr(0, name.find('.'));
    if (!word.empty() && word.find_first_not_of("0123456789") == std::string_view::npos) return word;
    name.remove_prefix(std::min(name.size(), word.size() + 1));
  }
  return {};
}

// Routers and adapters are too small to be worth the trip.
bool may_move(const Node& node) {
  if (node.kind == NodeKind::experts) return true;
  return node.kind == NodeKind::linear && node.conv.taps == 1 && node.conv.stride == 1 && node.conv.padding == 0 &&
         !node.matrix.front().scheme.stays_16_bits;
}

bool is_only_read_by(const DeviceProgram& program, ValueId value, const Node& reader) {
  const auto is_it = [&](ValueId id) { return id != kNoValue && program.owner(id) == value; };
  int64_t reads = is_it(program.output) ? 1 : 0;
  for (const Node& node : program.nodes) reads += std::ranges::count_if(node.inputs, is_it);
  return reads == 1 && reader.inputs[0] == value;
}

std::string span_of(const std::vector<std::string>& layers) {
  return layers.size() == 1 ? "layer " + layers.front() : fmt::format("layers {} to {}", layers.front(), layers.back());
}

}  // namespace

std::vector<OffloadPart> offload_parts(const Program& decoder) {
  std::vector<OffloadPart> parts;
  for (size_t index = decoder.nodes.size(); index-- > 0;) {
    const Node& node = decoder.nodes[index];
    const std::string_view layer = may_move(node) ? layer_of(node.matrix.front().name) : "";
    if (layer.empty()) continue;
    const bool is_experts = node.kind == NodeKind::experts;
    auto part = std::ranges::find_if(
        parts, [&](const OffloadPart& each) { return each.is_experts == is_experts && each.layer == layer; });
    if (part == parts.end()) part = parts.insert(part, OffloadPart{is_experts, std::string(layer)});
    part->nodes.push_back(index);
  }
  std::ranges::stable_partition(parts, &OffloadPart::is_experts);
  return parts;
}

int64_t freed_bytes(const Program& decoder, const OffloadPart& part, Quantization quantization) {
  const std::unique_ptr<kernels::Sizing> gpu = kernels::make_cuda_sizing(1);
  int64_t bytes = 0;
  for (const size_t index : part.nodes) {
    for (const TensorRef& tensor : decoder.nodes[index].matrix) {
      bytes += gpu->matrix_bytes(choose_matrix({tensor}, MatrixUse::matmul, quantization, kernels::WeightFormat::f16));
    }
  }
  return bytes;
}

void choose_offload(const ModelSpec& spec, int64_t bytes, int threads, Capacity& capacity) {
  if (bytes == 0) return;
  for (const OffloadPart& part : offload_parts(spec.decoder)) {
    ++capacity.offloaded_parts;
    bytes -= freed_bytes(spec.decoder, part, capacity.quantization);
    if (bytes <= 0) break;
  }
  capacity.offload_threads = std::max<int64_t>(1, threads / spec.shards);
}

void mark_offloaded(DeviceProgram& decoder, int64_t parts) {
  if (parts == 0) return;
  const std::vector<OffloadPart> all = offload_parts(decoder);
  for (const OffloadPart& part : std::span(all).first(parts)) {
    for (const size_t index : part.nodes) decoder.storage[decoder.nodes[index].output].is_made_on_host = true;
  }
  for (size_t index = 0; index + 1 < decoder.nodes.size(); ++index) {
    const Node& node = decoder.nodes[index];
    const Node& next = decoder.nodes[index + 1];
    if (!decoder.runs_on_host(node) || !decoder.runs_on_host(next) || node.kind != NodeKind::linear) continue;
    decoder.storage[node.output].stays_on_host = decoder.is_gated(node) && is_only_read_by(decoder, node.output, next);
  }
}

void add_offload_lines(const Carver& arena, const Capacity& capacity, int64_t gpus, Carver& host) {
  if (capacity.offloaded_parts == 0) return;
  for (const PlanItem& item : arena.items()) host.take(item.name, gpus * item.bytes);
  host.take("CPU activations", kCrossingElements * int64_t{sizeof(uint16_t) + sizeof(float)});
  const int64_t stack_bytes =
      kernels::make_cpu_sizing(static_cast<int>(capacity.offload_threads))->host_overhead_bytes();
  host.take("threads", gpus * stack_bytes + kernels::group_host_bytes(static_cast<int>(gpus)));
}

OffloadSummary summarise_offload(const ModelSpec& spec, const Capacity& capacity) {
  const std::vector<OffloadPart> all = offload_parts(spec.decoder);
  OffloadSummary summary;
  for (int64_t i = capacity.offloaded_parts; i-- > 0;) {
    summary.freed_bytes += freed_bytes(spec.decoder, all[i], capacity.quantization);
    (all[i].is_experts ? summary.expert_layers : summary.whole_layers).push_back(all[i].layer);
  }
  return summary;
}

std::string offload_notice(const ModelSpec& spec, const Capacity& capacity) {
  const OffloadSummary summary = summarise_offload(spec, capacity);
  std::vector<std::string> moved;
  if (!summary.expert_layers.empty()) moved.push_back("the experts of " + span_of(summary.expert_layers));
  if (!summary.whole_layers.empty()) moved.push_back("the matmuls of " + span_of(summary.whole_layers));
  return fmt::format("the CPU runs {}, which frees {} of {} GPU; attention and the KV cache stay there",
                     fmt::join(moved, " and "), format_bytes(summary.freed_bytes), spec.shards == 1 ? "the" : "each");
}

}  // namespace plimsoll
