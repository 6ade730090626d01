// The names of the files that a run writes.
#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <string_view>

#include "core/settings/settings.hpp"

namespace plimsoll {

// The file's name without its extension. That of standard input is "stdin".
std::string_view stem_of(std::string_view input);

// FOLDER/STEM.EXTENSION.
std::filesystem::path output_path(const std::filesystem::path& folder, std::string_view stem,
                                  std::string_view extension);

// Creates the output folder. Throws UsageError if some output could not be written, or would replace an input or
// another output. There is a stem for each input.
void prepare_output_folder(const Settings& settings, std::span<const std::string> stems);

}  // namespace plimsoll
