// A segment's text as the pieces between which a line may break, each with its time.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include <plimsoll/transcription.hpp>

namespace plimsoll {

// Of any number: what is negative or no number is 0.
int64_t to_milliseconds(double seconds);

// What a text ends in, apart from closing quotes and brackets.
enum class Punctuation : uint8_t { none, clause, sentence };
Punctuation ending_of(std::string_view text);

// A word with its punctuation, or one character of Chinese or Japanese.
struct TimedPiece {
  std::string text;  // Valid UTF-8, with no control character.
  int64_t start_ms = 0;
  int64_t end_ms = 0;
  int32_t columns = 0;
  float probability = 0;  // Of its first word, if there are word times.
  bool follows_space = false;
  bool is_inside_word = false;  // The model's word began before it.
};

// In order of time. Without word times, the segment's time is shared out by width. A word that is wider than
// `max_columns` is cut, unless that is 0.
std::vector<TimedPiece> timed_pieces(const Segment& segment, int64_t max_columns = 0);

}  // namespace plimsoll
