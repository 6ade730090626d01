#include "preprocess/audio/audio_input.hpp"

#include <stdexcept>
#include <utility>

#include "preprocess/audio/input_bytes.hpp"
#include "preprocess/audio/survey/header_reader.hpp"
#include "preprocess/audio/survey/survey.hpp"

namespace plimsoll::audio {

AudioInput AudioInput::inspect(const std::string& path, int64_t max_held_bytes, bool is_reread) {
  std::shared_ptr<InputBytes> bytes = open_input_bytes(path, max_held_bytes);
  if (is_reread) bytes->make_seekable();
  AudioInput input = inspect(std::move(bytes));
  if (input.held_->can_reopen()) {
    input.path_ = path;
    input.held_.reset();
  }
  return input;
}

AudioInput AudioInput::inspect(std::shared_ptr<InputBytes> bytes) {
  AudioInput input;
  const int64_t heap_bytes = survey_input(*bytes).heap_bytes;
  input.price_bytes_ = heap_bytes + bytes->kept_bytes();
  input.file_bytes_ = bytes->size();
  input.held_ = std::move(bytes);
  return input;
}

void AudioInput::on_empty(const std::function<void()>& call) {
  if (held_) held_->on_empty(call);
}

int64_t AudioInput::held_bytes() const { return held_ ? held_->kept_bytes() : 0; }

std::shared_ptr<InputBytes> AudioInput::take_bytes() {
  if (held_) return std::move(held_);
  if (path_.empty()) throw std::runtime_error("has already been read, and a pipe can be read only once");
  return open_input_bytes(path_);
}

bool looks_like_recording(const std::string& path) try {
  const std::unique_ptr<InputBytes> bytes = open_input_bytes(path);
  const Survey survey = survey_input(*bytes);
  if (survey.demuxer != nullptr || survey.start > 0) return true;
  // Each packet of MPEG-TS starts with this letter. A camcorder puts four bytes before it.
  HeaderReader reader(*bytes, 0);
  const auto has_packets = [&](int64_t start) {
    constexpr int64_t kPacketBytes = 188;
    constexpr int64_t kCheckedPackets = 4;
    int64_t found = 0;
    while (found < kCheckedPackets && reader.matches(start + found * (kPacketBytes + start), "G")) ++found;
    return found == kCheckedPackets;
  };
  return has_packets(0) || has_packets(4);
} catch (const std::runtime_error&) {
  return false;
}

}  // namespace plimsoll::audio
