// Whisper's special tokens, and the grammar of a transcript: <|start|> text <|end|> <|start|> text <|end|> ...
#pragma once

#include <cstdint>
#include <span>

#include <plimsoll/sdk/driver.hpp>

namespace plimsoll::whisper {

// In order of id. Text comes before them all, the languages lie between `start` and `translate`, and the timestamps
// come last.
struct SpecialTokens {
  int32_t end_of_text = 0;
  int32_t start = 0;
  int32_t translate = 0;
  int32_t transcribe = 0;
  int32_t previous_text = 0;
  int32_t no_speech = 0;
  int32_t no_timestamps = 0;
  int32_t first_timestamp = 0;
  int32_t end_of_timestamps = 0;

  bool is_timestamp(int32_t token) const { return token >= first_timestamp; }
  int32_t english() const { return start + 1; }
  plimsoll_token_range languages() const { return {start + 1, translate}; }
};

// Throws if the tokenizer is not Whisper's, or does not match a model of `vocabulary_size` tokens.
SpecialTokens find_special_tokens(const sdk::Vocabulary& vocabulary, int64_t vocabulary_size);

void allow_only(plimsoll_token_range range, sdk::Rule& rule);

// Timestamps come in pairs around text, and never go back.
void apply_timestamp_rules(const SpecialTokens& special, std::span<const int32_t> generated, sdk::Rule& rule);

}  // namespace plimsoll::whisper
