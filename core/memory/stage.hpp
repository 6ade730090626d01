#pragma once

#include <cstdint>

namespace plimsoll {

// The order in which a plan spends its budget. Every member finishes one stage before any begins the next.
enum class Stage : uint8_t {
  context,      // One whole context for each model, and its sequences and tokens a step.
  clients,      // The connections, bodies and grammars of ordinary use.
  caches,       // The KV cache beyond one context, the media cache, and the rest of the server.
  large_steps,  // Only a large GPU goes on to this stage and the next.
  rest,
  // With GPUs, the planner moves here what `caches` takes of the host alone, so that it leaves no GPU half empty.
  host_caches,
};

}  // namespace plimsoll
