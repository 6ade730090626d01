// An offloaded op is a Linear or an Experts whose tensors are on a GPU, and whose weights are on the host. This is the
// form in which the CPU runs it.
#pragma once

#include <variant>

#include "kernels/ops.hpp"

namespace plimsoll {

// Where the CPU has the op's tensors, in f32 and with no gaps.
struct HostRooms {
  kernels::Address input;
  kernels::Address other;  // The residual, the experts' scores, or the gates and their factors.
  kernels::Address output;
  kernels::Address workspace;
};

struct OpTensors {
  kernels::Rows input;
  kernels::Rows other;  // The residual or the scores. It may be absent.
  kernels::Rows output;
};

inline OpTensors tensors_of(const kernels::Op& op) {
  if (const auto* linear = std::get_if<kernels::Linear>(&op)) return {linear->input, linear->residual, linear->output};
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
