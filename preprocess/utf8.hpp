#pragma once

#include <algorithm>
#include <cstddef>
#include <string_view>

namespace plimsoll {

constexpr bool continues_character(char byte) { return (static_cast<unsigned char>(byte) & 0xC0U) == 0x80U; }

// The first `bytes` of the text, and the rest of a character that they would cut.
constexpr std::string_view whole_characters(std::string_view text, size_t bytes) {
  constexpr size_t kMaxContinuationBytes = 3;
  const size_t most = std::min(text.size(), bytes + kMaxContinuationBytes);
  while (bytes < most && continues_character(text[bytes])) ++bytes;
  return text.substr(0, bytes);
}

}  // namespace plimsoll
