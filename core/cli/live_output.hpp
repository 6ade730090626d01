#pragma once

#include <span>
#include <string>
#include <vector>

#include "core/transcript/live_transcriber.hpp"
#include "core/transcript/transcript_outputs.hpp"

namespace plimsoll {

namespace text {
class Tokenizer;
}

// Makes a segment of each sentence of the live text of a job's only input. Plain text on standard output is printed
// word by word.
class LiveOutput final : public LiveTranscriber::Listener {
 public:
  // It gives the summary its language, if that has none.
  LiveOutput(const Settings& settings, TranscriptOutputs& outputs, const text::Tokenizer& tokenizer,
             TranscriptSummary& summary);

  void on_text(std::span<const TimedPiece> pieces, const Segment& source) override;
  void on_turn_end(int64_t /*ms*/) override { end_segment(); }

  double delay_seconds = 0;  // When the live part of the recording starts.

 private:
  void end_segment();

  bool prints_words_;
  TranscriptOutputs& outputs_;
  const text::Tokenizer& tokenizer_;
  TranscriptSummary& summary_;
  std::vector<TimedPiece> pieces_;
  std::string language_;
  Segment scores_;
};

}  // namespace plimsoll
