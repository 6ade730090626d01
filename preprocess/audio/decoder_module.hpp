#pragma once

#include <memory>

#include "preprocess/audio/audio_source.hpp"
#include "preprocess/audio/input_bytes.hpp"
#include "preprocess/audio/survey/survey.hpp"

namespace plimsoll::audio {

// What ffmpeg.so offers. It is built and installed with the program, so the boundary is plain C++.
class DecoderModule {
 public:
  virtual std::unique_ptr<AudioSource> open(std::shared_ptr<InputBytes> bytes, const Survey& survey, int sample_rate,
                                            const Selection& selection) const = 0;

 protected:
  ~DecoderModule() = default;
};

inline constexpr const char* kDecoderModuleEntry = "plimsoll_decoder_module";

}  // namespace plimsoll::audio
