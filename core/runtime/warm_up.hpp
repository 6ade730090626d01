#pragma once

#include "core/memory/host_layout.hpp"
#include "core/runtime/executor.hpp"

namespace plimsoll {

// A device with memory of its own may take more of it when a kernel first runs. On such a device, this checks the
// kernels, and runs the encoder on a batch of worst-case items, the decoder on a full step, and a full tile of logits.
// Then it captures the CUDA graphs, if the plan has any. It goes past the scheduler and the caches, and leaves only
// state that nobody holds.
void warm_up(const ModelSpec& spec, const Capacity& capacity, const HostLayout& host, Executor& executor);

}  // namespace plimsoll
