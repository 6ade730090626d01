#pragma once

#include <plimsoll/transcription.hpp>
#include <string>

#include "core/engine/open_request.hpp"

namespace plimsoll {

struct SpeechWork;
namespace audio {
struct Contents;
}

// The transcript of one recording, which pauses for a slow reader.
class Transcription final : public OpenRequest {
 public:
  struct Summary {
    std::string language;
    double duration_seconds = 0;
    std::string damage;  // In the recording. All that could be decoded has been delivered.
  };

  using OpenRequest::OpenRequest;
  // Waits until the file is closed.
  ~Transcription() override { close(); }

  // Waits; nothing at the end. The segment lasts until the next call.
  std::optional<Segment> next();
  // Whether `next` would not wait. The client is woken when that may have changed, or the progress.
  bool is_ready() const;

  // As the file's header has it.
  std::optional<double> announced_seconds() const;
  const audio::Contents& contents() const;
  double transcribed_seconds() const;
  // After the end.
  const Summary& summary() const;

 private:
  SpeechWork& work() const;
};

}  // namespace plimsoll
