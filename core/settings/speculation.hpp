// vLLM's --speculative-config.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "core/settings/value_types.hpp"

namespace plimsoll {

inline constexpr int32_t kMaxLookupTokens = 64;

struct Speculation {
  bool is_given = false;  // If not, a plan may give it up.
  int32_t tokens = 7;     // The most in one draft. 0: off.
  int32_t most_sequences = INT32_MAX;
  // The sizes of the n-grams that are looked up.
  int32_t lookup_min = 1;
  int32_t lookup_max = 4;

  std::string model;  // Empty: drafts are looked up.
  std::string revision;
  std::optional<Quantization> quantization;  // Unset: that of the model that it drafts for.
  std::optional<int64_t> max_model_len;

  std::vector<std::string> unneeded_keys;
};

// Throws UsageError, but not for settings whose value `speculative_config` has stored.
Speculation speculation_of(const Settings& settings);

// Those of the draft model, which must be named.
Settings draft_settings(const Settings& settings);

namespace value_types {

ValueType speculative_config();

}  // namespace value_types
}  // namespace plimsoll
