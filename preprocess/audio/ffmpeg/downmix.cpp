#include "preprocess/audio/ffmpeg/downmix.hpp"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <stdexcept>
#include <type_traits>

namespace plimsoll::audio {
namespace {

// Film has its dialogue in the centre.
constexpr float kCentreWeight = 2;
// Not -1, which would cancel whatever the channels do have in phase.
constexpr float kInvertedWeight = -0.5F;
// Float recorders go above full scale, but not by more than these 24 dB.
constexpr double kMaxAmplitude = 16;

template <typename Sample>
float amplitude(Sample sample) {
  if constexpr (std::is_floating_point_v<Sample>) {
    return std::isfinite(sample) ? static_cast<float>(std::clamp<Sample>(sample, -kMaxAmplitude, kMaxAmplitude)) : 0;
  } else if constexpr (std::is_unsigned_v<Sample>) {
    return static_cast<float>(sample - 128) / 128;
  } else {
    return static_cast<float>(sample) / -static_cast<float>(std::numeric_limits<Sample>::min());
  }
}

}  // namespace

void Downmix::choose_gains(const AVFrame& frame) {
  if (only_channel_) {
    for (int channel = 0; channel < std::ssize(gains_); ++channel)
      gains_[channel] = {channel == *only_channel_ ? 1.0F : 0};
    return;
  }
  const int centre = av_channel_layout_index_from_channel(&frame.ch_layout, AV_CHAN_FRONT_CENTER);
  const auto weight = [&](int channel) {
    return (channel == centre ? kCentreWeight : 1) * (balance_ && balance_->is_inverted(channel) ? kInvertedWeight : 1);
  };
  const int channels = frame.ch_layout.nb_channels;
  float total_weight = 0;
  for (int channel = 0; channel < channels; ++channel) total_weight += std::abs(weight(channel));
  for (int channel = 0; channel < channels; ++channel) {
    const float gain = weight(channel) / total_weight;
    gains_[channel] = {gain, balance_ && balance_->is_on_the_left(channel) ? gain : -gain};
  }
}

template <typename Sample>
void Downmix::mix_as(const AVFrame& frame, int first, std::span<float> mono, std::span<float> side) {
  const int channels = frame.ch_layout.nb_channels;
  const bool is_planar = av_sample_fmt_is_planar(static_cast<AVSampleFormat>(frame.format)) != 0;
  const size_t stride = is_planar ? 1 : channels;
  const auto samples_of = [&](int channel, size_t start) {
    return reinterpret_cast<const Sample*>(frame.extended_data[is_planar ? channel : 0]) + (is_planar ? 0 : channel) +
           (first + start) * stride;
  };
  const size_t spacing = std::max(1, frame.sample_rate / ChannelBalance::kObservationsPerSecond);
  const size_t block_samples = spacing * ChannelBalance::kObservationsPerBlock;
  block_position_ %= block_samples;

  // A block is judged before it is mixed, so that a change of phase loses nothing.
  for (size_t start = 0, count = 0; start < mono.size(); start += count) {
    count = std::min(mono.size() - start, block_samples - block_position_);
    for (size_t i = (spacing - block_position_ % spacing) % spacing; balance_ && i < count; i += spacing) {
      for (int channel = 0; channel < channels; ++channel)
        observed_[channel] = amplitude(*samples_of(channel, start + i));
      balance_->observe(observed_);
    }
    block_position_ = (block_position_ + count) % block_samples;
    earlier_gains_ = gains_;
    if (balance_ && block_position_ == 0) balance_->judge();
    choose_gains(frame);

    for (int channel = 0; channel < channels; ++channel) {
      const Sample* samples = samples_of(channel, start);
      const auto add = [&](std::span<float> sums, float from, float to) {
        const float step = (to - from) / static_cast<float>(count);  // A jump would click.
        for (size_t i = 0; i < count; ++i) {
          sums[start + i] += (from + step * static_cast<float>(i)) * amplitude(samples[i * stride]);
        }
      };
      add(mono, earlier_gains_[channel].mono, gains_[channel].mono);
      if (!side.empty()) add(side, earlier_gains_[channel].side, gains_[channel].side);
    }
  }
}

void Downmix::mix(const AVFrame& frame, int first, std::span<float> mono, std::span<float> side) {
  if (const int channels = frame.ch_layout.nb_channels; channels != std::ssize(gains_)) {
    balance_.reset();
    if (channels > 1 && mixes_all()) balance_.emplace(channels);
    gains_.resize(channels);
    observed_.resize(channels);
    choose_gains(frame);
  }
  std::ranges::fill(mono, 0.0F);
  std::ranges::fill(side, 0.0F);
  switch (av_get_packed_sample_fmt(static_cast<AVSampleFormat>(frame.format))) {
    case AV_SAMPLE_FMT_U8:
      return mix_as<uint8_t>(frame, first, mono, side);
    case AV_SAMPLE_FMT_S16:
      return mix_as<int16_t>(frame, first, mono, side);
    case AV_SAMPLE_FMT_S32:
      return mix_as<int32_t>(frame, first, mono, side);
    case AV_SAMPLE_FMT_S64:
      return mix_as<int64_t>(frame, first, mono, side);
    case AV_SAMPLE_FMT_FLT:
      return mix_as<float>(frame, first, mono, side);
    case AV_SAMPLE_FMT_DBL:
      return mix_as<double>(frame, first, mono, side);
    default:
      throw std::runtime_error("has samples of an unknown type");
  }
}

}  // namespace plimsoll::audio
