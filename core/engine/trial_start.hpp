#pragma once

#include "core/support/log.hpp"

namespace plimsoll {

class Deployment;

// What CUDA's libraries and graphs take is known only once the models' ops have run, and by then the KV cache has been
// placed. So where their allowances cost capacity, the models are first started with no weights, and the plan is made
// again with what that took. Nothing may have been built on the plan yet. `log` may be empty.
void lower_allowances_to_use(Deployment& deployment, const Log& log);

}  // namespace plimsoll
