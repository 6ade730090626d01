// The one place that chooses the device. GPUs are opened before planning, as what CUDA takes can only be measured.
#pragma once

#include <cstdint>
#include <memory>
#include <string_view>

#include "core/memory/planner.hpp"
#include "core/settings/settings.hpp"
#include "core/support/log.hpp"
#include "kernels/device.hpp"

namespace plimsoll {

class Hardware {
 public:
  Hardware() = default;
  // Throws UsageError if the settings insist on GPUs that the driver does not show, so that nothing is downloaded
  // first.
  explicit Hardware(const Settings& settings);

  // Adds the GPUs, if any are to be used, to `circumstances`, which has the host's budget already. `note`, if any,
  // is told the notices that are added. `obstacle` is empty, or says why a model cannot run on a GPU. Throws UsageError
  // if the settings insist on GPUs that cannot be opened or used.
  void choose(const Settings& settings, std::string_view obstacle, Circumstances& circumstances, const Log& note);

  // The device that `circumstances` describe. GPUs that have been taken already are opened again.
  std::unique_ptr<kernels::Device> take_device(const Circumstances& circumstances);
  // Opens them again at once, and notes what CUDA has kept of its last use.
  void reopen(Circumstances& circumstances);

 private:
  void open(const Settings& settings, std::string_view obstacle, Circumstances& circumstances);

  std::unique_ptr<kernels::Device> gpus_;
  int64_t driver_bytes_ = 0;  // What asking the driver has added to the host's resident memory.
};

}  // namespace plimsoll
