#include "preprocess/audio/sound_detector.hpp"

#include <algorithm>

namespace plimsoll::audio {
namespace {

// Sound is 5 dB over the quietest recent frame, within 30 dB of the loudest, and over -80 dB of full scale.
constexpr float kOverBackground = 3;
constexpr float kUnderPeak = 1000;
constexpr float kLeastPower = 1e-8F;
constexpr int64_t kLeastLoudFrames = 3;

}  // namespace

float power_of_frame(std::span<const int16_t> frame) {
  int64_t sum = 0;
  int64_t squares = 0;
  for (const int64_t sample : frame) {
    sum += sample;
    squares += sample * sample;
  }
  const int64_t count = std::ssize(frame);
  return static_cast<float>(squares * count - sum * sum) / static_cast<float>(count * count) / (32768.0F * 32768.0F);
}

bool SoundDetector::has_sound(std::span<const int16_t> frame) {
  constexpr int64_t kFramesPerEntry = kFramesPerSecond / 2;
  const float power = power_of_frame(frame);
  Extremes& latest = recent_[frames_ / kFramesPerEntry % recent_.size()];
  if (frames_++ % kFramesPerEntry == 0) latest = {};
  latest = {std::min(latest.least, power), std::max(latest.most, power)};
  Extremes all;
  for (const Extremes& each : recent_) all = {std::min(all.least, each.least), std::max(all.most, each.most)};
  const bool is_loud = power > std::max({all.least * kOverBackground, all.most / kUnderPeak, kLeastPower});
  loud_frames_ = is_loud ? loud_frames_ + 1 : 0;
  return loud_frames_ >= kLeastLoudFrames;
}

}  // namespace plimsoll::audio
