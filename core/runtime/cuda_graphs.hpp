// Decode steps that the device has captured, with their logits and sampling: one for each size that a step is padded
// to.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "core/runtime/sample_ops.hpp"
#include "core/runtime/step_tables.hpp"

namespace plimsoll {

class CudaGraphs {
 public:
  // A graph cannot hold an op that runs on the host. So a step is one piece, unless some are offloaded.
  struct Piece {
    kernels::GraphId graph{};
    std::span<const Instruction> then;  // To be run one by one.
  };

  struct Step {
    int64_t least_rows = 0;
    int64_t rows = 0;
    std::vector<Piece> decode;
    std::optional<kernels::GraphId> sample;
  };

  CudaGraphs() = default;
  // Captures the capacity's sizes, for as long as its allowance lasts: the smallest first, since they gain most. The
  // ops must have been prepared.
  CudaGraphs(const Capacity& capacity, const DeviceLayout& layout, StepTables& tables, kernels::Device& device);

  // Null for what must be run op by op.
  const Step* find(std::span<const ChunkInput> chunks) const;
  const Step* find(const SampleShape& shape) const;
  // Above 0, steps of so many rows or more were to be captured, and are not.
  int64_t uncaptured_rows() const { return uncaptured_rows_; }

 private:
  const Step* with_rows(int64_t rows) const;

  std::vector<Step> steps_;
  int64_t uncaptured_rows_ = 0;
};

}  // namespace plimsoll
