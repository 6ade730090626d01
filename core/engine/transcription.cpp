#include "core/engine/transcription.hpp"

#include <utility>

#include "core/engine/speech_work.hpp"

namespace plimsoll {

SpeechWork& Transcription::work() const { return static_cast<SpeechWork&>(*work_); }

bool Transcription::is_ready() const {
  const std::lock_guard lock(work_->mutex);
  return !work().unread.empty() || work_->has_ended || work_->is_cancelled || scheduler_.is_halted();
}

// What came before the request's own failure is delivered first.
std::optional<Segment> Transcription::next() {
  for (SpeechWork& speech = work();; wait()) {
    const std::lock_guard lock(speech.mutex);
    if (speech.unread.empty() || !speech.has_ended) throw_if_stopped();
    if (!speech.unread.empty()) {
      const OwnedSegment& taken = speech.current.emplace(std::move(speech.unread.front()));
      speech.unread.pop_front();
      speech.unread_bytes -= taken.bytes();
      if (speech.unread.empty()) scheduler_.wake();
      return speech.text(taken.segment);
    }
    if (speech.has_ended) return std::nullopt;
  }
}

std::optional<double> Transcription::announced_seconds() const { return work().announced_seconds; }
const audio::Contents& Transcription::contents() const { return work().contents; }
double Transcription::transcribed_seconds() const { return work().transcribed_seconds; }
const Transcription::Summary& Transcription::summary() const { return work().summary; }

}  // namespace plimsoll
