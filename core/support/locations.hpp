#pragma once

#include <filesystem>

namespace plimsoll {

// lib/plimsoll in the prefix of bin/engine or lib/libplimsoll.so, whichever is running. It holds the plugins, the
// modules and the downloader.
std::filesystem::path module_directory();

}  // namespace plimsoll
