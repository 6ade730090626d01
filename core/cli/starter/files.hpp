#pragma once

#include <span>
#include <string_view>

namespace plimsoll {

struct StarterFile {
  std::string_view name;
  std::string_view text;
};

// The project in examples/starter, as it was when the engine was built.
std::span<const StarterFile> starter_files();

}  // namespace plimsoll
