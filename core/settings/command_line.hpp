#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "core/settings/settings.hpp"

namespace plimsoll {

// `engine pull` and `engine list`.
struct CacheCommand {
  enum class Verb : uint8_t { pull, list };

  Verb verb = Verb::list;
  Settings settings;
  std::vector<Settings> models;  // To pull.
};

// The task that the settings' model is for, which only `engine run` asks.
using TaskFinder = std::function<Task(const Settings&)>;

// A string is help, the version or a completion script: print it and exit with 0.
using ParsedCommand = std::variant<Settings, CacheCommand, std::string>;

// Merges the arguments (without argv[0]), the --config file, the environment and the defaults, in that order of
// precedence. Throws UsageError.
ParsedCommand parse_command_line(std::span<const std::string> arguments, const TaskFinder& find_task = {});

}  // namespace plimsoll
