#include "tokens.hpp"

#include <algorithm>
#include <stdexcept>
#include <string>

#include "config.hpp"

namespace plimsoll::whisper {
namespace {

// Left free, the model likes to skip the first words of a window.
constexpr int32_t kLatestFirstTick = kTicksPerSecond;

}  // namespace

SpecialTokens find_special_tokens(const sdk::Vocabulary& vocabulary, int64_t vocabulary_size) {
  const auto id = [&](const std::string& token) {
    const std::optional<int32_t> found = vocabulary.find(token);
    if (!found) throw std::runtime_error("tokenizer.json has no " + token + ", so it is not Whisper's");
    return *found;
  };
  SpecialTokens special{.end_of_text = id("<|endoftext|>"),
                        .start = id("<|startoftranscript|>"),
                        .translate = id("<|translate|>"),
                        .transcribe = id("<|transcribe|>"),
                        .previous_text = id("<|startofprev|>"),
                        .no_speech = id(vocabulary.find("<|nocaptions|>") ? "<|nocaptions|>" : "<|nospeech|>"),
                        .no_timestamps = id("<|notimestamps|>")};
  special.first_timestamp = special.no_timestamps + 1;
  special.end_of_timestamps = special.first_timestamp + 30 * kTicksPerSecond + 1;
  if (special.end_of_timestamps > vocabulary_size) {
    throw std::runtime_error("tokenizer.json needs " + std::to_string(special.end_of_timestamps) +
                             " tokens, but vocab_size in config.json is " + std::to_string(vocabulary_size));
  }
  return special;
}

void allow_only(plimsoll_token_range range, sdk::Rule& rule) { rule = {.size = rule.size, .allowed = {range}}; }

void apply_timestamp_rules(const SpecialTokens& special, std::span<const int32_t> generated, sdk::Rule& rule) {
  if (generated.empty())
    return allow_only({special.first_timestamp, special.first_timestamp + kLatestFirstTick + 1}, rule);

  const auto is_timestamp = [&](int32_t token) { return special.is_timestamp(token); };
  const plimsoll_token_range text_or_end{0, special.end_of_text + 1};
  const bool after_timestamp = is_timestamp(generated.back());
  const bool segment_opened =
      after_timestamp && (generated.size() == 1 || is_timestamp(generated[generated.size() - 2]));
  if (segment_opened) return allow_only(text_or_end, rule);

  // The next segment may start where this one ends, but a segment has a length.
  const int32_t latest = *std::find_if(generated.rbegin(), generated.rend(), is_timestamp);
  allow_only(after_timestamp ? plimsoll_token_range{special.end_of_text, text_or_end.end} : text_or_end, rule);
  rule.allowed[1] = {after_timestamp ? latest : latest + 1, special.end_of_timestamps};
  rule.pooled = rule.allowed[1];
}

}  // namespace plimsoll::whisper
