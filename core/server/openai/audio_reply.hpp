#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "core/server/openai/audio_form.hpp"
#include "core/server/openai/reply_fields.hpp"
#include "core/transcript/transcript_format.hpp"

namespace plimsoll::openai {

// A transcript in the form that was asked for. Only a stream's deltas are sent before the end; the rest waits in the
// spool, so that a failure still gets its status.
class AudioReply {
 public:
  AudioReply(const AudioForm& form, Upload& upload, http::Exchange& exchange);

  void add(const Segment& segment);
  void finish(const Transcription::Summary& summary);

 private:
  void add_cues(const std::string& cues);
  void add_text(std::string_view text);
  std::string next_text(const Segment& segment);
  void add_details(const Segment& segment);
  void add_words(const Segment& segment);
  void write_event(std::string_view delta, Finish finish);
  void write_spooled(std::string_view key, std::string_view opener, SpooledText& content, std::string_view closer);
  void send(SpooledText& content);
  void finish_json(const Transcription::Summary& summary);

  const AudioForm& form_;
  Upload& upload_;
  http::Exchange& exchange_;
  http::JsonWriter json_;
  ReplyHead head_;
  TranscriptFormatter subtitles_;
  // As they will be sent.
  SpooledText text_;
  SpooledText segments_;
  SpooledText words_;
  int64_t segment_count_ = 0;
  int64_t word_count_ = 0;
  bool has_text_ = false;
};

}  // namespace plimsoll::openai
