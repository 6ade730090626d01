#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>

#include "preprocess/audio/audio_input.hpp"
#include "preprocess/audio/audio_source.hpp"
#include "preprocess/ffmpeg/loader.hpp"

namespace plimsoll::audio {

class DecoderModule;

// Decodes recordings with FFmpeg, which is in a module so that only those who need it pay for it.
class AudioDecoder {
 public:
  // What loading and using the module adds to the resident set, apart from each input's price.
  static constexpr int64_t kResidentBytes = int64_t{20} << 20;
  // What it adds for a moment while the constructor runs. Load it before anything large is allocated.
  static constexpr int64_t kLoadingBytes = ffmpeg::kLoadingBytes;
  // The rates that it can resample to.
  static constexpr int kMinOutputRate = 8000;
  static constexpr int kMaxOutputRate = 96'000;

  // Loads ffmpeg.so from the folder, for the life of the process. Throws std::runtime_error if it cannot.
  explicit AudioDecoder(const std::filesystem::path& module_directory);

  // Throws std::runtime_error if the input holds no audio that can be decoded. A pipe can be opened only once.
  // The source may outlive both the input and the decoder.
  std::unique_ptr<AudioSource> open(AudioInput& input, int sample_rate) const;

  // A long, silent recording that takes as much memory to decode as an ordinary input can.
  std::unique_ptr<AudioSource> open_worst_case(int sample_rate) const;

 private:
  const DecoderModule* module_;
};

}  // namespace plimsoll::audio
