// Takes the place of ffmpeg.so in a bundle, which has no room for FFmpeg. Every recording is the same rising tone, and
// every WebP or TIFF picture is grey.
#include <algorithm>
#include <cmath>
#include <vector>

#include "preprocess/audio/decoder_module.hpp"
#include "preprocess/image/codec_module.hpp"

namespace plimsoll {
namespace {

class RisingTone final : public audio::AudioSource {
 public:
  explicit RisingTone(int sample_rate) : sample_rate_(sample_rate) {}

  size_t read(std::span<float> samples) override {
    const size_t count = std::min(samples.size(), static_cast<size_t>(kSeconds * sample_rate_) - done_);
    for (float& sample : samples.first(count)) {
      const double seconds = static_cast<double>(done_++) / sample_rate_;
      sample = static_cast<float>(0.3 * std::sin(6000 * seconds * seconds));
    }
    return count;
  }
  std::optional<double> duration_seconds() const override { return kSeconds; }
  std::string damage() const override { return {}; }

 private:
  static constexpr double kSeconds = 0.8;

  int sample_rate_;
  size_t done_ = 0;
};

class GreyPicture final : public image::FrameDecoder {
 public:
  image::Frame decode(std::span<uint8_t> /*packet*/, image::Size size) override {
    row_.assign(size.width * 8, 128);
    return {.planes = {row_.data(), row_.data(), row_.data(), row_.data()}};
  }

 private:
  std::vector<uint8_t> row_;
};

struct Sounds final : audio::DecoderModule {
  std::unique_ptr<audio::AudioSource> open(std::shared_ptr<audio::InputBytes> /*bytes*/,
                                           const audio::Survey& /*survey*/, int sample_rate,
                                           const audio::Selection& /*selection*/) const override {
    return std::make_unique<RisingTone>(sample_rate);
  }
};

struct Pictures final : image::CodecModule {
  std::unique_ptr<image::FrameDecoder> open(image::Codec /*codec*/, int64_t /*price_bytes*/) const override {
    return std::make_unique<GreyPicture>();
  }
};

}  // namespace
}  // namespace plimsoll

extern "C" [[gnu::visibility("default")]] const void* plimsoll_decoder_module() {
  static const plimsoll::Sounds module;
  return &module;
}

extern "C" [[gnu::visibility("default")]] const void* plimsoll_image_module() {
  static const plimsoll::Pictures module;
  return &module;
}
