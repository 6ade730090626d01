#pragma once

#include <cstdint>

#include <plimsoll/sdk/config.hpp>

namespace plimsoll::whisper {

// The front end that every Whisper was trained with.
inline constexpr int64_t kSampleRate = 16'000;
inline constexpr int64_t kFftSize = 400;
inline constexpr int64_t kHop = 160;

// A tick is 20 ms: one row of the encoder's output, and one step of the timestamp tokens.
inline constexpr int32_t kFramesPerTick = 2;
inline constexpr int64_t kSamplesPerTick = kFramesPerTick * kHop;
inline constexpr int32_t kTicksPerSecond = kSampleRate / kSamplesPerTick;

// Sizes the driver's state. Published models have 448.
inline constexpr int32_t kMaxContext = 1024;

struct Stack {
  int64_t layers = 0;
  int64_t heads = 0;
  int64_t hidden = 0;
};

struct Config {
  explicit Config(const sdk::Files& files);

  int64_t width;
  int64_t mel_bins;
  int64_t vocabulary;
  int32_t window_ticks;
  int32_t context;
  Stack encoder;
  Stack decoder;
  bool tied;
};

}  // namespace plimsoll::whisper
