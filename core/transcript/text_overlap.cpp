#include "core/transcript/text_overlap.hpp"

#include <utf8proc.h>

#include <algorithm>
#include <limits>
#include <numeric>
#include <string>
#include <utility>
#include <vector>

namespace plimsoll {
namespace {

constexpr size_t kComparedLetters = 32;
// A letter that differs costs 1. Speech has three times as many a second, so the text decides, and time breaks its
// ties.
constexpr double kCostPerSecond = 4;

// In lower case, without marks and spaces.
std::u32string letters_of(std::string_view text) {
  std::u32string letters;
  while (!text.empty()) {
    utf8proc_int32_t code = 0;
    const utf8proc_ssize_t length = utf8proc_iterate(reinterpret_cast<const utf8proc_uint8_t*>(text.data()),
                                                     static_cast<utf8proc_ssize_t>(text.size()), &code);
    text.remove_prefix(std::max<utf8proc_ssize_t>(length, 1));
    const utf8proc_category_t category = utf8proc_category(code);
    if (category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_NO) {
      letters += static_cast<char32_t>(utf8proc_tolower(code));
    }
  }
  return letters;
}

// `distances[n]` is the edit distance of the first n letters of `tail` from the best end of the letters so far.
void take_letter(std::u32string_view tail, char32_t letter, std::vector<int>& distances) {
  for (int n = 1, diagonal = 0; n <= std::ssize(tail); ++n) {
    const int replaced = diagonal + (tail[n - 1] == letter ? 0 : 1);
    diagonal = std::exchange(distances[n], std::min({replaced, distances[n] + 1, distances[n - 1] + 1}));
  }
}

}  // namespace

size_t count_repeated(std::span<const TimedPiece> settled, int64_t settled_ms, std::span<const TimedPiece> heard) {
  if (settled.empty()) return 0;
  std::u32string tail;
  for (size_t i = settled.size(); i > 0 && tail.size() < kComparedLetters; --i) {
    tail.insert(0, letters_of(settled[i - 1].text));
  }
  std::vector<int> distances(tail.size() + 1);
  std::iota(distances.begin(), distances.end(), 0);
  size_t best = 0;
  double least = std::numeric_limits<double>::infinity();
  for (size_t count = 0; count <= heard.size(); ++count) {
    int64_t off_ms = count < heard.size() ? std::max<int64_t>(0, settled_ms - heard[count].start_ms) : 0;
    if (count > 0) {
      for (const char32_t letter : letters_of(heard[count - 1].text)) take_letter(tail, letter, distances);
      off_ms = std::max(off_ms, heard[count - 1].end_ms - settled_ms);
    }
    const double cost = distances.back() + kCostPerSecond * static_cast<double>(off_ms) / 1000;
    if (cost > least) continue;
    least = cost;
    best = count;
  }
  return best;
}

}  // namespace plimsoll
