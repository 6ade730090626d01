#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "core/settings/schema.hpp"

namespace plimsoll {

// What the flags say, before any value is interpreted.
struct Flags {
  std::vector<Assignment> assignments;
  std::optional<std::string> config_file;
  std::vector<std::string> notices;  // Of vLLM's flags that have no effect.
  bool help = false;
  bool version = false;
};

bool has_flag(const Flags& flags, std::string_view name);
std::string unknown_flag_message(std::string_view flag);

// Arguments as flags in their canonical spelling, and the rest.
struct SplitArguments {
  std::vector<std::string> flags;
  std::vector<std::string> operands;
  bool first_operand_is_literal = false;  // It came after "--", so it is not a command.
  std::vector<std::string> notices;
  std::vector<std::string> refusals;  // Of flags that are unknown or not supported. With any, operands may be values.
};

// Both throw UsageError.
SplitArguments split_arguments(std::span<const std::string> arguments);
Flags read_flags(const SplitArguments& arguments);

}  // namespace plimsoll
