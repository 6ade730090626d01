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
  bool help = false;
  bool version = false;
};

bool has_flag(const Flags& flags, std::string_view name);

// Arguments as flags in their canonical spelling, and the rest.
struct SplitArguments {
  std::vector<std::string> flags;
  std::vector<std::string> operands;
  bool first_operand_is_literal = false;    // It came after "--", so it is not a command.
  std::optional<std::string> unknown_flag;  // Nothing after it is read: it may or may not take a value.
};

// Both throw UsageError.
SplitArguments split_arguments(std::span<const std::string> arguments);
Flags read_flags(const SplitArguments& arguments);

}  // namespace plimsoll
