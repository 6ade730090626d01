#pragma once

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/vfs.h>

#include <cstdlib>
#include <filesystem>
#include <string>
#include <vector>

#include "preprocess/descriptor.hpp"

namespace plimsoll {

// To be tried in turn. /var/tmp comes before /tmp, which is often memory.
inline std::vector<std::filesystem::path> temporary_folders() {
  const char* chosen = std::getenv("TMPDIR");
  if (chosen != nullptr && *chosen != '\0') return {chosen};
  return {"/var/tmp", "/tmp"};
}

// A file with no name, which vanishes when the process ends in any way. None, and errno, if `folder` cannot hold one.
inline Descriptor open_unnamed_file(const std::filesystem::path& folder) {
  if (Descriptor file(open(folder.c_str(), O_RDWR | O_TMPFILE | O_CLOEXEC, 0600)); file) return file;
  // Not every file system has O_TMPFILE.
  std::string name = folder / ".plimsoll-XXXXXX";
  Descriptor file(mkostemp(name.data(), O_CLOEXEC));
  if (file) unlink(name.c_str());
  return file;
}

inline bool is_in_memory(const struct statfs& system) {
  return system.f_type == TMPFS_MAGIC || system.f_type == RAMFS_MAGIC;
}

}  // namespace plimsoll
