#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "core/graph/config_files.hpp"
#include "core/include/plimsoll/request.hpp"

namespace plimsoll {

// What generation_config.json says, for all that a request leaves unset.
struct GenerationDefaults {
  Sampling sampling;
  bool samples = false;
  std::optional<int32_t> max_tokens;
  std::vector<int32_t> eos_tokens;  // Without any there, those of config.json.
};

// Throws, naming the file and the key, for a value that is out of range.
GenerationDefaults read_generation_defaults(ConfigFiles& files, int64_t vocabulary);

}  // namespace plimsoll
