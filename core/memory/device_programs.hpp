// Fusing a model's programs for a device takes several times as long as laying them out, so a search does it once.
#pragma once

#include "core/graph/device_program.hpp"
#include "core/memory/device_layout.hpp"

namespace plimsoll {

struct DevicePrograms {
  // Of the capacity, only what is offloaded counts.
  DevicePrograms(const ModelSpec& spec, const Capacity& capacity, const kernels::Sizing& sizing);

  DeviceProgram encoder;
  DeviceProgram decoder;
};

// With no memory behind it.
DeviceLayout lay_out_device(const ModelSpec& spec, const DevicePrograms& programs, const Capacity& capacity,
                            const kernels::Sizing& sizing);

}  // namespace plimsoll
