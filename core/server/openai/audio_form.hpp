#pragma once

#include <cstdint>

#include "core/server/openai/multipart.hpp"
#include "core/server/openai/upload.hpp"

namespace plimsoll::openai {

enum class AudioFormat : uint8_t { json, text, srt, vtt, verbose_json };

inline bool is_subtitles(AudioFormat format) { return format == AudioFormat::srt || format == AudioFormat::vtt; }

// What a transcription or a translation asks for.
struct AudioForm {
  ServedModel* model = nullptr;
  TranscriptionRequest recording;
  AudioFormat format = AudioFormat::json;
  bool is_streamed = false;
};

// Reads the whole body, and its file into `upload`. Throws http::Error.
AudioForm read_audio_form(const Context& context, Task task, MultipartReader parts, Upload& upload);

}  // namespace plimsoll::openai
