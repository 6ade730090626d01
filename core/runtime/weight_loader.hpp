#pragma once

#include <span>
#include <vector>

#include "core/checkpoint/checkpoint.hpp"
#include "core/memory/device_layout.hpp"
#include "kernels/device.hpp"

namespace plimsoll {

// In all of these, no checkpoint stands for random weights, which depend only on the tensors' names.

// The format of the weights that are not quantised: BF16 stays BF16, and the rest becomes F16.
kernels::WeightFormat half_format_of(const ModelSpec& spec, const Checkpoint* checkpoint);

// What the part is read from: nothing, for constants. Throws, naming the file and the tensor, unless all of that is
// there with its shape.
std::vector<const TensorInfo*> stored_tensors(const TensorRef& part, const Checkpoint& checkpoint);

// Throws likewise for any part of the slots.
void check_weights(const WeightSlots& slots, const Checkpoint& checkpoint);

// Streams the weights to the device through `staging`, which has at least `loading_floats`, so loading has no peak of
// its own. Each member of a group gets its share of a tensor that is cut, from one reading of it. A device that has a
// loading buffer gets a checkpoint's matrices through that instead, as they are stored.
void load_weights(const WeightSlots& slots, const Checkpoint* checkpoint, std::span<float> staging,
                  kernels::Device& device);

}  // namespace plimsoll
