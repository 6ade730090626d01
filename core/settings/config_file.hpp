#pragma once

#include <string>
#include <vector>

#include "core/settings/schema.hpp"

namespace plimsoll {

inline constexpr size_t kMaxModels = 32;

// The keys of a YAML file, with their values as written.
struct ConfigFile {
  struct Model {
    std::string source;  // Where the entry starts.
    std::vector<Assignment> assignments;
  };

  std::vector<Assignment> assignments;
  std::vector<Model> models;
  std::string models_source;         // Where the key `models` stands.
  std::vector<std::string> notices;  // Of vLLM's keys that have no effect.
};

// Throws UsageError, naming the file and the line.
ConfigFile read_config_file(const std::string& path);

}  // namespace plimsoll
