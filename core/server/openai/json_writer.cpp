#include "core/server/openai/json_writer.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>

#include "core/support/plain_text.hpp"

namespace plimsoll::openai {
namespace {

// Escaping can make a piece six times as long.
constexpr size_t kPieceBytes = 512;
constexpr size_t kMaxContinuationBytes = 3;

bool continues_character(char byte) { return (static_cast<unsigned char>(byte) & 0xC0U) == 0x80U; }

template <class Number>
JsonWriter& write_number(JsonWriter& writer, Number number) {
  std::array<char, 32> digits{};
  return writer.raw({digits.data(), std::to_chars(digits.begin(), digits.end(), number).ptr});
}

}  // namespace

JsonWriter& JsonWriter::key(std::string_view name) {
  begin_string().append(name).close("\":");
  needs_comma_ = false;
  return *this;
}

JsonWriter& JsonWriter::value(double number) { return std::isfinite(number) ? write_number(*this, number) : null(); }

JsonWriter& JsonWriter::integer(int64_t number) { return write_number(*this, number); }

JsonWriter& JsonWriter::append(std::string_view text) {
  while (!text.empty()) {
    size_t end = std::min(text.size(), kPieceBytes);
    while (end < std::min(text.size(), kPieceBytes + kMaxContinuationBytes) && continues_character(text[end])) ++end;
    exchange_.write(json_escaped(text.substr(0, end)));
    text.remove_prefix(end);
  }
  return *this;
}

JsonWriter& JsonWriter::begin_event() {
  needs_comma_ = false;
  return open("data: ");
}

JsonWriter& JsonWriter::open(std::string_view text) {
  if (needs_comma_) exchange_.write(",");
  exchange_.write(text);
  needs_comma_ = false;
  return *this;
}

JsonWriter& JsonWriter::close(std::string_view text) {
  exchange_.write(text);
  needs_comma_ = true;
  return *this;
}

}  // namespace plimsoll::openai
