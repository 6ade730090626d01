#pragma once

#include <cstdint>
#include <span>

#include <plimsoll/sdk/driver.hpp>

namespace plimsoll::whisper {

// The tokens of one segment.
struct AlignedTokens {
  std::span<const int32_t> tokens;
  std::span<const float> logprobs;
  std::span<const int32_t> start_ticks;  // One more than there are tokens: the last is where they end.
  double window_seconds = 0;             // Where the window starts in the recording.
};

// Groups tokens into words, and returns how many there are. Punctuation goes with the word before it, but takes no
// time. `without_spaces` makes a word of each run of tokens that spells whole characters.
size_t split_words(const sdk::Vocabulary& vocabulary, const AlignedTokens& aligned, bool without_spaces,
                   std::span<plimsoll_word> words);

}  // namespace plimsoll::whisper
