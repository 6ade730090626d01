#pragma once

#include <optional>
#include <span>
#include <vector>

#include "preprocess/audio/ffmpeg/channel_balance.hpp"
#include "preprocess/ffmpeg/library.hpp"

namespace plimsoll::audio {

// Mixes frames as a weighted mean that is always finite, and in which channels in opposite phase do not cancel.
// No channel is left out: a recorder with six microphones labels one of them as the subwoofer's.
class Downmix {
 public:
  // With a channel, the others have no weight.
  explicit Downmix(std::optional<int> only_channel) : only_channel_(only_channel) {}

  bool mixes_all() const { return !only_channel_; }
  // Mixes the frame's samples from `first` on. `side` is empty or as long as `mono`: see AudioSource::read_with_side.
  void mix(const AVFrame& frame, int first, std::span<float> mono, std::span<float> side);

 private:
  struct Gains {
    float mono = 0;
    float side = 0;
  };

  template <typename Sample>
  void mix_as(const AVFrame& frame, int first, std::span<float> mono, std::span<float> side);
  void choose_gains(const AVFrame& frame);

  std::optional<int> only_channel_;
  std::optional<ChannelBalance> balance_;  // None for one channel.
  std::vector<Gains> gains_;
  std::vector<Gains> earlier_gains_;
  std::vector<float> observed_;
  size_t block_position_ = 0;
};

}  // namespace plimsoll::audio
