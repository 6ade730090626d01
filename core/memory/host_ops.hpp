// An offloaded op has its tensors and tables on a GPU, and its weights or its KV cache on the host. This is the form in
// which the CPU runs it.
#pragma once

#include <variant>

#include "kernels/ops.hpp"

namespace plimsoll {

// Where the CPU has the op's tensors, in f32 and with no gaps.
struct HostRooms {
  kernels::Address input;
  kernels::Address other;  // The residual, the experts' scores, the values, or the gates and their factors.
  kernels::Address output;
  kernels::Address workspace;
  // For attention.
  kernels::Address row_table;  // Slots, or the rows' ends.
  kernels::Address spans;
  kernels::Address block_table;
};

struct OpTensors {
  kernels::Rows input;
  kernels::Rows other;   // The residual, the scores or the values. It may be absent.
  kernels::Rows output;  // So may this.
};

inline OpTensors tensors_of(const kernels::Op& op) {
  if (const auto* linear = std::get_if<kernels::Linear>(&op)) return {linear->input, linear->residual, linear->output};
  if (const auto* store = std::get_if<kernels::StoreKv>(&op)) return {store->keys, store->values};
  if (const auto* attention = std::get_if<kernels::Attention>(&op)) return {attention->queries, {}, attention->output};
  const auto& experts = std::get<kernels::Experts>(op);
  return {experts.input, experts.scores, experts.output};
}

inline kernels::Rows floats_like(const kernels::Rows& rows, kernels::Address room) {
  return rows.data ? kernels::Rows{room, rows.count, rows.width, rows.width} : kernels::Rows();
}

// The CPU has no gated Linear, so for one of those this gives the gates and their factors, in `rooms.other`.
inline kernels::Op as_host_op(kernels::Op op, const HostRooms& rooms) {
  if (auto* experts = std::get_if<kernels::Experts>(&op)) {
    experts->input = floats_like(experts->input, rooms.input);
    experts->scores = floats_like(experts->scores, rooms.other);
    experts->output = floats_like(experts->output, rooms.output);
    return op;
  }
  if (auto* store = std::get_if<kernels::StoreKv>(&op)) {
    return kernels::StoreKv{floats_like(store->keys, rooms.input), floats_like(store->values, rooms.other),
                            rooms.row_table, store->cache};
  }
  if (auto* attention = std::get_if<kernels::Attention>(&op)) {
    attention->queries = floats_like(attention->queries, rooms.input);
    attention->output = floats_like(attention->output, rooms.output);
    attention->spans = rooms.spans;
    attention->block_table = rooms.block_table;
    if (attention->row_ends) attention->row_ends = rooms.row_table;
    return op;
  }
  auto& linear = std::get<kernels::Linear>(op);
  linear.input = floats_like(linear.input, rooms.input);
  linear.residual = floats_like(linear.residual, rooms.other);
  linear.output = floats_like(linear.output, rooms.output);
  if (linear.is_gated) {
    linear.output = {rooms.other, linear.output.count, linear.weights.outputs, linear.weights.outputs};
    linear.activation = kernels::Activation::none;
    linear.is_gated = false;
  }
  return op;
}

}  // namespace plimsoll
