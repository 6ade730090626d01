#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <vector>

#include <plimsoll/transcription.hpp>
#include "preprocess/descriptor.hpp"

namespace plimsoll {

// Puts the segments of channels that are transcribed one after another in order of their starts. They wait in an
// unnamed file. Failures throw std::system_error.
class ChannelMerger {
 public:
  // The file is made in the first of `folders` that allows it.
  explicit ChannelMerger(const std::vector<std::filesystem::path>& folders);

  // Channels come in rising order, and the segments of each in theirs.
  void add(const Segment& segment, int channel);
  void merge(const std::function<void(const Segment&, int channel)>& use) const;

 private:
  Descriptor file_;
  std::vector<int64_t> starts_;  // In the file, of each channel.
  int64_t bytes_ = 0;
};

}  // namespace plimsoll
