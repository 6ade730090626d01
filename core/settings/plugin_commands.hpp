// The command lines of `engine plugins list`, `new` and `check`.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "core/settings/flags.hpp"
#include "core/settings/settings.hpp"

namespace plimsoll {

bool is_about_plugins(Command command);

// Removes `plugins` and the next operand, if that names a command.
std::optional<Command> take_plugins_command(std::vector<std::string>& operands);
// For operands in which that found none.
[[noreturn]] void refuse_plugins_command(std::span<const std::string> operands);

// `operands` are those that follow the command. Throws UsageError.
Settings plugins_settings(Command command, std::span<const std::string> operands, Flags flags);

}  // namespace plimsoll
