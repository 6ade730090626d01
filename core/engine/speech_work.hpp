#pragma once

#include <deque>

#include "core/engine/transcription.hpp"
#include "core/memory/ledger.hpp"
#include "core/runtime/segment_text.hpp"
#include "core/runtime/speech_engine.hpp"

namespace plimsoll {

// An admitted recording.
struct SpeechWork final : Work {
  SpeechWork(Settings own, const text::Tokenizer& tokenizer) : settings(std::move(own)), text(tokenizer) {}

  Ledger::Reservation reservation;
  Ledger::Reservation slot;
  Settings settings;
  SpeechRequest request;  // Until it is submitted.
  std::optional<double> announced_seconds;
  audio::Contents contents;
  std::atomic<double> transcribed_seconds = 0;

  // The step thread's own until the end.
  std::optional<RequestId> id;
  bool is_over = false;
  Transcription::Summary summary;

  // Under the mutex. One window's and those that waited for it, as the next waits for the reader.
  std::deque<OwnedSegment> unread;
  int64_t unread_bytes = 0;

  // The client's own.
  std::optional<OwnedSegment> current;
  SegmentText text;
};

}  // namespace plimsoll
