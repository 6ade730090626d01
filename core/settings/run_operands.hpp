#pragma once

#include <string>
#include <vector>

#include "core/settings/flags.hpp"

namespace plimsoll {

// For `engine run`: turns the operands that are a prompt or pictures into flags, and returns the rest, which are the
// job's files. Throws UsageError.
std::vector<std::string> sort_run_operands(std::vector<std::string> operands, Task task, Flags& flags);

}  // namespace plimsoll
