// Transcripts as txt, srt, vtt, tsv and json, a piece at a time. No I/O, and no more is kept than one cue.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include <plimsoll/transcription.hpp>
#include "core/settings/settings.hpp"
#include "core/transcript/cues.hpp"

namespace plimsoll {

struct TranscriptSummary {
  std::string task;
  std::string language;
  double duration_seconds = 0;
  std::string error;            // Why the recording could not be read to its end; empty if it was.
  bool is_interrupted = false;  // That was the user's doing.
};

struct TranscriptStyle {
  bool has_words = false;
  bool has_channels = false;
  CueLimits cues;
};

TranscriptStyle style_of(const Settings& settings);

// A document is: opening(), the body of each segment, before_deferred(), the deferred part of each, and closing().
class TranscriptFormatter {
 public:
  struct Piece {
    std::string body;
    std::string deferred;  // json repeats the whole text after the segments; empty in the other formats.
  };

  TranscriptFormatter(OutputFormat format, const TranscriptStyle& style) : format_(format), style_(style) {}

  // `file` names the recording in json.
  std::string opening(std::string_view file) const;
  Piece add(const Segment& segment, int channel = 0);
  std::string before_deferred() const;
  std::string closing(const TranscriptSummary& summary) const;

 private:
  Piece add_json(const Segment& segment, int channel);
  std::string add_cues(const Segment& segment, std::string_view label);
  std::string next_cue(const Cue& cue) const;

  OutputFormat format_;
  TranscriptStyle style_;
  int64_t written_ = 0;           // Segments or cues.
  std::optional<Cue> brief_cue_;  // It waits to learn how long it may stay.
  bool has_text_ = false;
};

}  // namespace plimsoll
