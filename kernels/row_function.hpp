#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "kernels/ops.hpp"

namespace plimsoll::kernels {

// The code of a MapRows, which comes from outside the back ends and works on the host's memory.
class RowFunction {
 public:
  virtual ~RowFunction() = default;

  virtual std::string_view name() const = 0;
  // For one call. A multiple of kAlignmentBytes.
  virtual int64_t workspace_bytes() const = 0;
  // Writes one row of the op's output. Several threads may call it at once.
  virtual void compute(const MapRows& op, int64_t row, std::byte* workspace) const noexcept = 0;
};

}  // namespace plimsoll::kernels
