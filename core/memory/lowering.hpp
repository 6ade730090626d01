// Turns a program's nodes into ops, over tensors that have been placed.
#pragma once

#include <functional>

#include "core/memory/device_layout.hpp"
#include "core/memory/scratch.hpp"
#include "core/memory/weight_formats.hpp"

namespace plimsoll {

enum class Side : uint8_t { device, host_experts, host_layers };

// A weight is placed when an op first asks for it, as its format depends on its use.
struct WeightPlaces {
  kernels::Matrix matrix(const TensorStack& parts, MatrixUse use, Side side = Side::device) const {
    return place_matrix(parts, use, side);
  }
  kernels::Address vector(const TensorStack& parts, Side side = Side::device) const {
    return place_vector(parts, side);
  }

  std::function<kernels::Matrix(const TensorStack&, MatrixUse, Side)> place_matrix;
  std::function<kernels::Address(const TensorStack&, Side)> place_vector;
};

// Writes the layout's encoder or its decoder. Its caches and step tensors must have been placed.
void lower(const ModelSpec& spec, const Capacity& capacity, const PlacedProgram& placed, const WeightPlaces& weights,
           DeviceLayout& layout);

}  // namespace plimsoll
