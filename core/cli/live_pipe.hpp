#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "core/cli/live_output.hpp"
#include "core/transcript/pipe_pace.hpp"

namespace plimsoll {

// A pipe begins as any recording does. If it proves no faster than speech, that transcription ends, and the pipe is
// transcribed live: from its start again, if that is still at hand.
//
// Live, it is read as a mix, and the samples take the room that an input's price has for a second voice.
class LivePipe {
 public:
  // Before the input is opened. This outlives its transcription.
  LivePipe(audio::AudioInput& input, int sample_rate, int64_t window_samples);
  LivePipe(const LivePipe&) = delete;
  LivePipe& operator=(const LivePipe&) = delete;

  bool is_live() const { return is_live_; }
  // The transcription then fails, before it has given any text.
  bool starts_again() const { return is_live_ && has_start_; }

  // Once it is live and its transcription has been closed. Runs to the end of the pipe, which is at `path`.
  void transcribe_live(const std::string& path, const Recognizer& recognize, LiveOutput& output,
                       TranscriptSummary& summary);

 private:
  class Watched;

  size_t read_watching(std::span<float> samples, std::span<float> side);

  int sample_rate_;
  size_t max_start_samples_;
  std::unique_ptr<audio::AudioSource> source_;
  std::function<void()> on_empty_;
  bool has_waited_ = false;
  PipePace pace_;
  int64_t samples_read_ = 0;
  std::vector<int16_t> start_;
  std::atomic<bool> has_start_ = true;
  std::atomic<bool> is_live_ = false;
};

}  // namespace plimsoll
