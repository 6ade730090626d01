#pragma once

#include <array>
#include <cstdint>
#include <span>

namespace plimsoll::audio {

// The variance, where full scale is 1.
float power_of_frame(std::span<const int16_t> frame);

// Tells which frames of a stream stand out from its background. It errs towards sound: the model judges what is speech.
class SoundDetector {
 public:
  static constexpr int kFramesPerSecond = 50;

  // Takes the next frame. A click is no sound.
  bool has_sound(std::span<const int16_t> frame);

 private:
  struct Extremes {
    float least = 1;
    float most = 0;
  };

  std::array<Extremes, 10> recent_;  // Of each half second.
  int64_t frames_ = 0;
  int64_t loud_frames_ = 0;  // In a row.
};

}  // namespace plimsoll::audio
