// An op that the engine does not have, and that the plugin computes itself. A model with one runs only on the CPU.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

#include "ops.hpp"

namespace plimsoll::sdk {

// What one row of the output is computed from. Inputs and weights are numbered as in the OwnOp.
class Row {
 public:
  explicit Row(const plimsoll_row& row) : row_(&row) {}

  std::span<const float> input(size_t index) const { return {row_->inputs[index].data, row_->inputs[index].length}; }
  std::span<const float> weight(size_t index) const { return {row_->weights[index].data, row_->weights[index].length}; }
  std::span<float> output() const { return {row_->output, row_->output_length}; }

  // It starts out holding any bits.
  template <class T>
  std::span<T> workspace() const {
    return {static_cast<T*>(row_->workspace), row_->workspace_bytes / sizeof(T)};
  }

 private:
  const plimsoll_row* row_;
};

struct OwnOp {
  std::string name;                      // For messages: 1 to 64 letters, digits, '_' or '.'.
  std::vector<Value> inputs;             // 1 to 3, with the same rows.
  std::vector<plimsoll_handle> weights;  // Up to 8 vectors, from Weights::tensor or Weights::constants.
  int64_t width = 0;                     // Of the result.
  size_t workspace_bytes = 0;            // For one row, and at most 2^30. The plan holds it for each thread.
};

// `Compute` is called from several threads at once. It never allocates or blocks, and takes at most 32 KiB of stack. As
// long as it writes the whole output from the inputs and weights alone, an answer depends on no batch or thread count.
template <void (*Compute)(const Row&) noexcept>
Value own_op(const OwnOp& op) {
  if (op.inputs.empty()) throw std::runtime_error("the own op " + op.name + " has no input");
  std::vector<plimsoll_handle> inputs;
  inputs.reserve(op.inputs.size());
  for (const Value& input : op.inputs) inputs.push_back(input.id);
  const plimsoll_own_op call{.size = sizeof(plimsoll_own_op),
                             .name = op.name.c_str(),
                             .inputs = inputs.data(),
                             .input_count = inputs.size(),
                             .weights = op.weights.data(),
                             .weight_count = op.weights.size(),
                             .output_width = op.width,
                             .workspace_bytes = op.workspace_bytes,
                             .compute = [](const plimsoll_row* row) { Compute(Row(*row)); }};
  const plimsoll_recorder* recorder = op.inputs.front().recorder;
  const plimsoll_handle result = recorder->record_own(recorder->context, &call);
  if (result < 0) throw std::runtime_error("the engine refused the own op " + op.name);
  return {{recorder, result}, op.width};
}

}  // namespace plimsoll::sdk
