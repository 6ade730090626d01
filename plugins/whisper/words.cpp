#include "words.hpp"

#include <algorithm>
#include <cmath>
#include <string_view>

#include "config.hpp"

namespace plimsoll::whisper {
namespace {

// The warp gives a pause to the word after it when no punctuation is there to take it. No token lasts this long.
constexpr int32_t kLongestTokenTicks = kTicksPerSecond;

bool closes_a_phrase(std::string_view bytes) {
  // A whole UTF-8 character is found in this text only at a character's start.
  constexpr std::string_view kMarks = ".,!?:;\"')]}%…”’»、。，！？：；」』）";
  if (bytes.empty()) return false;
  while (!bytes.empty()) {
    const auto lead = static_cast<unsigned char>(bytes.front());
    const size_t length = lead < 0x80 ? 1 : lead < 0xE0 ? 2 : 3;
    if ((lead >= 0x80 && lead < 0xC0) || length > bytes.size()) return false;
    if (kMarks.find(bytes.substr(0, length)) == std::string_view::npos) return false;
    bytes.remove_prefix(length);
  }
  return true;
}

bool starts_a_word(std::string_view bytes, bool without_spaces) {
  if (bytes.empty()) return false;
  const bool continues_a_character = (static_cast<unsigned char>(bytes.front()) & 0xC0U) == 0x80;
  return bytes.front() == ' ' || (without_spaces && !continues_a_character && !closes_a_phrase(bytes));
}

}  // namespace

size_t split_words(const sdk::Vocabulary& vocabulary, const AlignedTokens& aligned, bool without_spaces,
                   std::span<plimsoll_word> words) {
  const auto bytes = [&](int32_t index) { return vocabulary.bytes(aligned.tokens[index]); };
  const auto seconds = [&](int32_t tick) {
    return aligned.window_seconds + static_cast<double>(tick) / kTicksPerSecond;
  };
  const auto token_count = static_cast<int32_t>(aligned.tokens.size());
  size_t count = 0;
  for (int32_t first = 0, end = 0; first < token_count; first = end) {
    end = first + 1;
    // A lone space belongs to what follows it.
    while (end < token_count && (bytes(end - 1) == " " || !starts_a_word(bytes(end), without_spaces))) ++end;
    int32_t spoken_end = end;
    while (spoken_end > first + 1 && closes_a_phrase(bytes(spoken_end - 1))) --spoken_end;

    float probability = 0;
    for (int32_t i = first; i < spoken_end; ++i) probability += std::exp(aligned.logprobs[i]);
    const int32_t start_tick =
        std::max(aligned.start_ticks[first], aligned.start_ticks[first + 1] - kLongestTokenTicks);
    words[count++] = {.first_token = first,
                      .token_count = end - first,
                      .start_seconds = seconds(start_tick),
                      .end_seconds = seconds(aligned.start_ticks[spoken_end]),
                      .probability = probability / static_cast<float>(spoken_end - first)};
  }
  return count;
}

}  // namespace plimsoll::whisper
