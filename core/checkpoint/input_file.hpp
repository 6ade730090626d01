#pragma once

#include <cstddef>
#include <cstdint>
#include <ctime>
#include <filesystem>
#include <span>
#include <string>

#include "preprocess/descriptor.hpp"

namespace plimsoll {

// A regular file, open for reading at any offset. Errors throw std::runtime_error naming it.
class InputFile {
 public:
  explicit InputFile(std::filesystem::path path);

  const std::filesystem::path& path() const { return path_; }
  int64_t size_bytes() const { return size_bytes_; }
  int descriptor() const { return descriptor_.get(); }

  // Throws if the file has been written to since it was opened. To remove or replace it changes nothing here.
  void require_unchanged() const;

  // Fills all of `bytes`.
  void read(int64_t offset_bytes, std::span<std::byte> bytes) const;
  std::string read(int64_t offset_bytes, int64_t length_bytes) const;

  // Refuses a file of more than `max_bytes`.
  std::string read_all(int64_t max_bytes) const;

 private:
  std::filesystem::path path_;
  Descriptor descriptor_;
  int64_t size_bytes_ = 0;
  timespec modified_{};
};

}  // namespace plimsoll
