#include "core/transcript/timed_text.hpp"

#include <utf8proc.h>

#include <algorithm>
#include <cmath>

#include "core/support/plain_text.hpp"

namespace plimsoll {
namespace {

constexpr double kMaxSeconds = 1e12;

// Unicode leaves these to each language's rules. They never start a line of Japanese.
constexpr std::u32string_view kNonStarters = U"ーぁぃぅぇぉっゃゅょゎァィゥェォッャュョヮ々〜";
constexpr std::u32string_view kSentenceEnds = U".!?…。！？؟।۔";
constexpr std::u32string_view kClauseEnds = U",;:—–、，；：،؛";
constexpr std::u32string_view kQuotes = U"\"'";
constexpr std::u32string_view kOpeners = U"¿¡";

bool is_among(std::u32string_view set, int32_t code) { return set.find(static_cast<char32_t>(code)) != set.npos; }

int32_t take_code(std::string_view& text) {
  utf8proc_int32_t code = 0;
  const utf8proc_ssize_t length = utf8proc_iterate(reinterpret_cast<const utf8proc_uint8_t*>(text.data()),
                                                   static_cast<utf8proc_ssize_t>(text.size()), &code);
  text.remove_prefix(std::max<utf8proc_ssize_t>(length, 1));
  return code < 0 ? 0xFFFD : code;
}

bool is_bracket_end(int32_t code) {
  return utf8proc_category(code) == UTF8PROC_CATEGORY_PE || utf8proc_category(code) == UTF8PROC_CATEGORY_PF;
}

bool closes(int32_t code) {
  return is_bracket_end(code) || is_among(kSentenceEnds, code) || is_among(kClauseEnds, code) ||
         is_among(kNonStarters, code);
}

bool opens(int32_t code) {
  return utf8proc_category(code) == UTF8PROC_CATEGORY_PS || code == U'«' || is_among(kOpeners, code);
}

// Korean is as wide, but has spaces.
bool needs_no_spaces(int32_t code) {
  const bool is_hangul = (code >= 0xAC00 && code <= 0xD7A3) || (code >= 0x1100 && code <= 0x11FF);
  return utf8proc_charwidth(code) == 2 && !is_hangul;
}

struct Grapheme {
  std::string_view bytes;
  int32_t code = 0;  // The first.
  int32_t columns = 0;
};

Grapheme take_grapheme(std::string_view& text) {
  const std::string_view whole = text;
  const int32_t first = take_code(text);
  // SubRip gets these at full width.
  int32_t columns = is_among(U"<>{", first) ? 2 : utf8proc_charwidth(first);
  utf8proc_int32_t state = 0;
  for (int32_t last = first; !text.empty();) {
    std::string_view rest = text;
    const int32_t next = take_code(rest);
    if (utf8proc_grapheme_break_stateful(last, next, &state)) break;
    columns += utf8proc_charwidth(next);
    last = next;
    text = rest;
  }
  return {whole.substr(0, whole.size() - text.size()), first, columns};
}

std::vector<TimedPiece> split(std::string_view line, int64_t max_columns) {
  std::vector<TimedPiece> pieces;
  bool follows_space = false;
  for (int32_t last = 0; !line.empty();) {
    if (line.front() == ' ') {
      follows_space = true;
      line.remove_prefix(1);
      continue;
    }
    const Grapheme next = take_grapheme(line);
    // French sets marks apart with a space, which is no place for a break either.
    const bool is_mark = closes(next.code) && (!follows_space || line.empty() || line.front() == ' ');
    const bool may_break =
        (follows_space || needs_no_spaces(last) || needs_no_spaces(next.code)) && !is_mark && !opens(last);
    const int32_t more_columns = next.columns + (follows_space ? 1 : 0);
    if (pieces.empty() || may_break || (max_columns > 0 && pieces.back().columns + more_columns > max_columns)) {
      pieces.push_back({.text = std::string(next.bytes), .columns = next.columns, .follows_space = follows_space});
    } else {
      pieces.back().text.append(follows_space ? " " : "").append(next.bytes);
      pieces.back().columns += more_columns;
    }
    follows_space = false;
    last = next.code;
  }
  return pieces;
}

// A measure that is the same for a text and for the sum of its parts, wherever the spaces are.
int64_t weight_of(std::string_view text) {
  const std::string line = single_line(text);
  return std::ssize(line) - std::ranges::count(line, ' ');
}

// Walks through the words, and says when a place in their text is spoken.
class WordClock {
 public:
  explicit WordClock(std::span<const Word> words) : words_(words), weight_(weight_of(words.front().text)) {}

  int64_t start_at(int64_t place) {
    while (place >= first_ + weight_ && advance()) {
    }
    return time_at(place);
  }
  int64_t end_at(int64_t place) {
    while (place > first_ + weight_ && advance()) {
    }
    return time_at(place);
  }
  float probability() const { return words_.front().probability; }
  bool is_inside_word(int64_t place) const { return place > first_; }

 private:
  bool advance() {
    if (words_.size() == 1) return false;
    words_ = words_.subspan(1);
    first_ += weight_;
    weight_ = weight_of(words_.front().text);
    return true;
  }

  int64_t time_at(int64_t place) {
    const Word& word = words_.front();
    const int64_t start = to_milliseconds(word.start_seconds);
    const double share =
        std::min(1.0, static_cast<double>(place - first_) / static_cast<double>(std::max<int64_t>(weight_, 1)));
    latest_ms_ =
        std::max<int64_t>(latest_ms_, start + std::llround(share * static_cast<double>(std::max<int64_t>(
                                                                       0, to_milliseconds(word.end_seconds) - start))));
    return latest_ms_;
  }

  std::span<const Word> words_;
  int64_t weight_;
  int64_t first_ = 0;
  int64_t latest_ms_ = 0;
};

}  // namespace

int64_t to_milliseconds(double seconds) {
  return seconds > 0 ? std::llround(std::min(seconds, kMaxSeconds) * 1000) : 0;
}

Punctuation ending_of(std::string_view text) {
  for (const std::string_view title : {"Mr.", "Mrs.", "Ms.", "Dr.", "St.", "Prof."}) {
    if (text == title) return Punctuation::none;
  }
  Punctuation ending = Punctuation::none;
  while (!text.empty()) {
    const int32_t code = take_code(text);
    if (is_bracket_end(code) || is_among(kQuotes, code) || code == ' ') continue;
    ending = is_among(kSentenceEnds, code) ? Punctuation::sentence
             : is_among(kClauseEnds, code) ? Punctuation::clause
                                           : Punctuation::none;
  }
  return ending;
}

std::vector<TimedPiece> timed_pieces(const Segment& segment, int64_t max_columns) {
  std::vector<TimedPiece> pieces = split(single_line(segment.text), max_columns);
  if (!pieces.empty()) pieces.front().follows_space = segment.text.starts_with(' ');
  const Word whole{segment.text, segment.start_seconds, segment.end_seconds};
  WordClock clock(segment.words.empty() ? std::span(&whole, 1) : segment.words);
  int64_t place = 0;
  for (TimedPiece& piece : pieces) {
    piece.start_ms = clock.start_at(place);
    piece.is_inside_word = !segment.words.empty() && clock.is_inside_word(place);
    piece.probability = clock.probability();
    place += weight_of(piece.text);
    piece.end_ms = clock.end_at(place);
  }
  return pieces;
}

}  // namespace plimsoll
