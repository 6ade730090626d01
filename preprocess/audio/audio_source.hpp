#pragma once

#include <algorithm>
#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace plimsoll::audio {

// Why a silent video cannot be opened.
inline constexpr std::string_view kNoAudioTrack = "has no audio track";

// Which of a file's sound is read. Both count from 0.
struct Selection {
  std::optional<int> track;    // Or else the default one.
  std::optional<int> channel;  // Or else their mix.
};

// What a file has, as far as its start shows.
struct Contents {
  std::vector<std::string> track_languages;  // Empty where a track names none.
  int track = 0;                             // The one that is read,
  int channels = 1;                          // and its channels.
};

// One recording as mono samples at a fixed rate, read once from start to end. For one thread at a time.
class AudioSource {
 public:
  virtual ~AudioSource() = default;

  // Returns how many samples it wrote: fewer than asked only at the end, or at damage that cannot be passed.
  // Damage never throws. A stretch that cannot be decoded becomes silence, so that later times stay true.
  virtual size_t read(std::span<float> samples) = 0;

  // Whether what comes next is a mix of channels that can be told apart.
  virtual bool has_sides() const { return false; }
  // As `read`, but also writes the left side of the mix less its right side. The spans are of one length.
  virtual size_t read_with_side(std::span<float> samples, std::span<float> side) {
    std::ranges::fill(side, 0.0F);
    return read(samples);
  }

  virtual Contents contents() const { return {}; }
  // What the header says, or an estimate that improves as reading goes on. Use it for progress only.
  virtual std::optional<double> duration_seconds() const = 0;

  // Empty, or the cause and the time of the first damage, once it has been reached.
  virtual std::string damage() const = 0;
};

}  // namespace plimsoll::audio
