#pragma once

#include <string>
#include <string_view>

namespace plimsoll {

// A script for bash, zsh or fish. Throws UsageError for any other shell.
std::string completion_script(std::string_view shell);

}  // namespace plimsoll
