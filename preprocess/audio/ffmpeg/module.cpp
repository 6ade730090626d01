#include <algorithm>
#include <array>
#include <boost/config.hpp>
#include <cmath>
#include <stdexcept>
#include <utility>
#include <vector>

#include "preprocess/audio/decoder_module.hpp"
#include "preprocess/audio/ffmpeg/downmix.hpp"
#include "preprocess/audio/ffmpeg/frame_reader.hpp"
#include "preprocess/audio/ffmpeg/resampler.hpp"

namespace plimsoll::audio {
namespace {

// Frames and silences are mixed and resampled a slice at a time, so that their length costs no memory.
class FfmpegSource final : public AudioSource {
 public:
  // Decodes the first frame, so that an input with no usable audio is an error and not an empty recording.
  FfmpegSource(std::shared_ptr<InputBytes> bytes, const Survey& survey, int sample_rate, const Selection& selection)
      : frames_(std::move(bytes), survey, selection.track), sample_rate_(sample_rate), downmix_(selection.channel) {
    next_frame();
    if (has_ended_ && !damage().empty()) throw std::runtime_error("has no audio that can be decoded; " + damage());
  }

  size_t read(std::span<float> samples) override { return read_with_side(samples, {}); }

  // The decoder of AAC in more channels leaves no room in the price for the buffers of a second voice.
  bool has_sides() const override {
    const int channels = frames_.frame().ch_layout.nb_channels;
    if (!downmix_.mixes_all()) return false;
    return channels == 2 || (channels > 2 && !frames_.is_aac());
  }

  size_t read_with_side(std::span<float> samples, std::span<float> side) override {
    std::ranges::fill(side, 0.0F);
    size_t done = 0;
    while (done < samples.size() && (!ready_.empty() || refill())) {
      const size_t count = std::min(ready_.size(), samples.size() - done);
      std::copy_n(ready_.begin(), count, &samples[done]);
      ready_ = ready_.subspan(count);
      if (!ready_side_.empty()) {
        if (!side.empty()) std::copy_n(ready_side_.begin(), count, &side[done]);
        ready_side_ = ready_side_.subspan(count);
      }
      done += count;
    }
    return done;
  }

  Contents contents() const override {
    Contents contents = frames_.demuxer().tracks();
    contents.channels = std::max(1, frames_.frame().ch_layout.nb_channels);
    return contents;
  }
  std::optional<double> duration_seconds() const override { return frames_.duration_seconds(); }
  std::string damage() const override { return frames_.timeline().damage(); }

 private:
  void next_frame() {
    has_ended_ = !frames_.advance();
    if (has_ended_) return;
    const AVFrame& frame = frames_.frame();
    const int64_t shift = std::llround(frames_.shift_seconds() * frame.sample_rate);
    silence_left_ = std::max<int64_t>(shift, 0);
    samples_kept_ = frame.nb_samples + static_cast<int>(std::min<int64_t>(shift, 0));
    samples_used_ = 0;
  }

  // Returns false once there is nothing more. It may succeed and leave `ready_` empty.
  bool refill() {
    if (has_ended_ && is_flushed_) return false;
    try {
      next_slice();
    } catch (const std::runtime_error& error) {
      ready_ = ready_side_ = {};
      frames_.timeline().note_damage(error.what());
      has_ended_ = is_flushed_ = true;
    }
    return true;
  }

  void next_slice() {
    const AVFrame& frame = frames_.frame();
    if (samples_used_ == samples_kept_) next_frame();
    if (!is_flushed_ &&
        (has_ended_ || frame.sample_rate != resampler_->input_rate() || has_sides() != side_resampler_.has_value())) {
      is_flushed_ = true;
      ready_ = resampler_->flush();
      if (side_resampler_) ready_side_ = side_resampler_->flush();
      return;
    }
    if (is_flushed_) {
      resampler_.emplace(frame.sample_rate, sample_rate_);
      side_resampler_.reset();
      if (has_sides()) side_resampler_.emplace(frame.sample_rate, sample_rate_);
      is_flushed_ = false;
    }

    const int64_t left = silence_left_ > 0 ? silence_left_ : samples_kept_ - samples_used_;
    const std::span<float> slice = std::span(mono_).first(std::min(left, std::ssize(mono_)));
    side_.resize(side_resampler_ ? slice.size() : 0);
    if (silence_left_ > 0) {
      std::ranges::fill(slice, 0.0F);
      std::ranges::fill(side_, 0.0F);
      silence_left_ -= std::ssize(slice);
    } else {
      downmix_.mix(frame, samples_used_, slice, side_);
      samples_used_ += static_cast<int>(slice.size());
    }
    ready_ = resampler_->convert(slice);
    if (side_resampler_) ready_side_ = side_resampler_->convert(side_);
  }

  FrameReader frames_;
  int sample_rate_;
  Downmix downmix_;
  // They are fed in step, so they give as many samples as each other.
  std::optional<Resampler> resampler_;
  std::optional<Resampler> side_resampler_;
  std::array<float, 2048> mono_{};
  std::vector<float> side_;
  std::span<const float> ready_;
  std::span<const float> ready_side_;
  int64_t silence_left_ = 0;
  int samples_kept_ = 0;
  int samples_used_ = 0;
  bool is_flushed_ = true;  // The resampler holds nothing, and the next slice needs a new one.
  bool has_ended_ = false;
};

class FfmpegModule final : public DecoderModule {
 public:
  FfmpegModule() { ffmpeg::silence_log(); }

  std::unique_ptr<AudioSource> open(std::shared_ptr<InputBytes> bytes, const Survey& survey, int sample_rate,
                                    const Selection& selection) const override {
    return std::make_unique<FfmpegSource>(std::move(bytes), survey, sample_rate, selection);
  }
};

}  // namespace

extern "C" BOOST_SYMBOL_EXPORT const void* plimsoll_decoder_module() {
  static const FfmpegModule module;
  return static_cast<const DecoderModule*>(&module);
}

}  // namespace plimsoll::audio
