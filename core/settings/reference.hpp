#pragma once

#include <string>
#include <string_view>

#include "core/settings/schema.hpp"

namespace plimsoll {

// Of `engine help all`, and of docs/configuration.md.
enum class Section { general, text, speech, pooling, server, batch, bench, check, unneeded };
Section section_of(const SettingKey& key);

// For a verb, a task, a flag with its dashes, "all", or nothing. Throws UsageError for anything else.
std::string help_text(std::string_view subject);

}  // namespace plimsoll
