// cuBLASLt and cuDNN load a kernel when they first meet its shape, which is after the GPU was measured.
#pragma once

#include <cstdint>
#include <string_view>

#include "core/support/bytes.hpp"

namespace plimsoll {

inline constexpr std::string_view kLibraryKernels = "library kernels";  // A line of the plan.
inline constexpr int64_t kLibraryKernelBytes = 128 * kMiB;              // Of each GPU.

}  // namespace plimsoll
