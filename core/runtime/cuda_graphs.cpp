#include "core/runtime/cuda_graphs.hpp"

#include <algorithm>
#include <utility>

#include "core/memory/gpu_budget.hpp"

namespace plimsoll {
namespace {

// Fewer ops than this, between two on the host, are launched about as fast without a graph.
constexpr int64_t kLeastGraphOps = 4;

int64_t taken_bytes(kernels::Device& device) { return device.memory_use().value_or(kernels::MemoryUse()).taken_bytes; }

// A graph has no room for the host's work between two ops: an image's embedding, or queries to keep.
bool is_plain_row(const ChunkInput& input) {
  if (input.chunk.first_position < input.audio_tokens.end) return false;
  return input.chunk.rows == 1 && !input.keep_attention && (input.last_selection || input.tokens.front() >= 0);
}

// Empty if the device keeps no graphs.
std::vector<CudaGraphs::Piece> capture_decode(const DeviceLayout& layout, const StepTables& tables,
                                              kernels::Device& device) {
  std::vector<CudaGraphs::Piece> pieces;
  std::vector<kernels::Op> ops{tables.resolve_tokens()};
  const auto end = layout.decoder.end();
  for (auto next = layout.decoder.begin(); pieces.empty() || next != end; ops.clear()) {
    for (; next != end && !next->on_host; ++next) ops.push_back(tables.fit(*next));
    const std::optional<kernels::GraphId> graph = device.capture(ops, layout.workspace);
    if (!graph) return {};
    const auto first = next;
    next = std::search_n(first, end, kLeastGraphOps, false,
                         [](const Instruction& each, bool on_host) { return each.on_host == on_host; });
    pieces.push_back({*graph, {first, next}});
  }
  return pieces;
}

}  // namespace

CudaGraphs::CudaGraphs(const Capacity& capacity, const DeviceLayout& layout, StepTables& tables,
                       kernels::Device& device) {
  const int64_t at_start = taken_bytes(device);
  int64_t used_bytes = 0;
  int64_t dearest_bytes = 0;  // What a graph takes is known only once it is made.
  std::vector<kernels::Op> ops;
  const int64_t most = std::min({capacity.captured_rows, capacity.sequences(), capacity.step_rows});
  const std::vector<int32_t> first_rows(most);
  const std::vector<kernels::SelectRule> no_rules(most);
  for (int64_t least = 1; least <= most;) {
    uncaptured_rows_ = least;
    // The driver takes whole pages, so one graph may seem to cost a page that many will share. A larger step may
    // have twice the kernels.
    if (used_bytes + 2 * std::max<int64_t>(0, dearest_bytes - kGpuPageBytes) > capacity.graph_bytes) return;
    const int64_t rows = std::min(most, capacity.captured_size(least));
    tables.fill({});
    tables.pad(rows);
    std::vector<Piece> decode = capture_decode(layout, tables, device);
    if (decode.empty()) return;
    ops.clear();
    for_each_sample_op(layout, {.rows = rows}, [&](const kernels::Op& op) { ops.push_back(op); });
    const std::optional<kernels::GraphId> sample = device.capture(ops, layout.workspace);
    // A first replay may take memory too. This one is all padding.
    tables.upload(device);
    for (const Piece& piece : decode) device.replay(piece.graph);
    device.upload(layout.gather_hidden.indices, std::as_bytes(std::span(first_rows).first(rows)));
    device.upload(layout.select.rules, std::as_bytes(std::span(no_rules).first(rows)));
    if (sample) device.replay(*sample);
    const int64_t bytes = taken_bytes(device) - at_start - used_bytes;
    dearest_bytes = std::max(dearest_bytes, bytes);
    used_bytes += bytes;

    steps_.push_back({least, rows, std::move(decode), sample});
    least = rows + 1;
  }
  uncaptured_rows_ = 0;
}

const CudaGraphs::Step* CudaGraphs::find(std::span<const ChunkInput> chunks) const {
  return std::ranges::all_of(chunks, is_plain_row) ? with_rows(std::ssize(chunks)) : nullptr;
}

const CudaGraphs::Step* CudaGraphs::find(const SampleShape& shape) const {
  return shape.first == 0 && shape.selects && !shape.scores ? with_rows(shape.rows) : nullptr;
}

const CudaGraphs::Step* CudaGraphs::with_rows(int64_t rows) const {
  const auto step =
      std::ranges::find_if(steps_, [&](const Step& each) { return each.least_rows <= rows && rows <= each.rows; });
  return step != steps_.end() ? &*step : nullptr;
}

}  // namespace plimsoll
