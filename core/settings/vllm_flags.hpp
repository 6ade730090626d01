// The flags of `vllm serve` that are no settings here. Each is needless, stands for a setting, or is refused.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "core/settings/schema.hpp"

namespace plimsoll {

struct VllmFlag {
  enum class Fate : uint8_t { needless, renamed, refused };
  enum class Takes : uint8_t { nothing, value, values };

  std::string_view name;
  Fate fate = Fate::refused;
  Takes takes = Takes::nothing;
  std::string_view harmless_values;  // Parted by |. With one of them, a refused flag asks for what happens anyway.
  std::string_view text;             // The reason, the advice, or the setting as KEY=START_OF_ITS_VALUE.
  bool is_negated = false;
};

// For a long flag or a short one, with its dashes, and with or without a map's entry after a dot.
std::optional<VllmFlag> find_vllm_flag(std::string_view flag);

// What one such flag comes to: at most one of the three. No message has the value, which may be a secret.
struct VllmOutcome {
  std::optional<Assignment> assignment;
  std::string notice;
  std::string refusal;
};

// `value` is empty for a list, a map, or a switch that stands alone. `source` is as in Assignment.
VllmOutcome apply_vllm_flag(const VllmFlag& flag, std::string_view value, const std::string& source);

}  // namespace plimsoll
