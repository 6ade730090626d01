// The engine under the command, the server and the library: a deployment, loaded and running, with the one thread on
// which its models take turns at the device.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "core/engine/served_model.hpp"
#include "core/memory/media_cache.hpp"
#include "core/support/log.hpp"

namespace plimsoll {

class Deployment;
namespace kernels {
class Device;
}

struct Startup {
  Log note;         // Is told the plan.
  Log warn = note;  // Is told where the device falls short of it.
  Log swaps;        // Is told of each load on demand, on another thread, for as long as the engine lasts.
  // If set, the models run on what this makes of the planned device.
  std::function<std::unique_ptr<kernels::Device>(std::unique_ptr<kernels::Device>)> wrap_device;
};

class EngineCore {
 public:
  // Loads every model, lets go of those on demand, and seals the device. The deployment has a plan that fits, and
  // outlives this; this outlives every request.
  explicit EngineCore(Deployment& deployment, const Startup& startup = {});
  // Waits for the step in hand, so an engine whose step hangs must not be destroyed: end the process.
  ~EngineCore();

  // These may be called from any thread, and never wait for a step.
  ServedModels models() const;
  MediaCache::Counters cache_counters() const;
  // Empty while all is well. This is what notices a step that has passed a server's step-timeout, so a server calls it
  // regularly. After a fault every request, open or new, fails with it.
  std::string check_for_fault();
  // Every request, open or new, is cancelled.
  void stop_requests();

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace plimsoll
