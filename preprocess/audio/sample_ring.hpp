#pragma once

#include <cstdint>
#include <span>

#include "preprocess/audio/audio_input.hpp"
#include "preprocess/descriptor.hpp"

namespace plimsoll::audio {

// The latest samples of a mono stream, in a file that never grows past them. Samples count from the start of the
// stream. Failures throw std::system_error.
class SampleRing {
 public:
  static constexpr int64_t kSampleBytes = sizeof(int16_t);

  SampleRing(Descriptor file, int sample_rate, int64_t capacity_samples);

  int64_t end() const { return end_; }
  void append(std::span<const int16_t> samples);
  // These two are for samples that are still there.
  void read(int64_t first, std::span<int16_t> samples) const;
  // From `first` to the end. Nothing may be appended while it is read.
  AudioInput clip(int64_t first) const;

 private:
  class Clip;

  void read_bytes(int64_t offset, std::span<char> bytes) const;

  Descriptor file_;
  int sample_rate_;
  int64_t capacity_bytes_;
  int64_t end_ = 0;
};

}  // namespace plimsoll::audio
