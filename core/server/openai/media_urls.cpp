#include "core/server/openai/media_urls.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <charconv>

#include "core/support/strings.hpp"

namespace plimsoll::openai {
namespace {

constexpr size_t kMaxUrlBytes = 4096;
constexpr std::string_view kFileScheme = "file://";

constexpr int8_t kInvalid = -1;
constexpr int8_t kSpace = -2;
constexpr int8_t kPadding = -3;
// Both of base64's alphabets.
constexpr std::array<int8_t, 256> kDigits = [] {
  constexpr std::string_view kAlphabet = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  std::array<int8_t, 256> digits{};
  digits.fill(kInvalid);
  for (size_t value = 0; value < kAlphabet.size(); ++value) digits[kAlphabet[value]] = static_cast<int8_t>(value);
  digits['-'] = digits['+'];
  digits['_'] = digits['/'];
  digits[' '] = digits['\t'] = digits['\r'] = digits['\n'] = kSpace;
  digits['='] = kPadding;
  return digits;
}();

bool begins_with(std::string_view text, std::string_view lower) {
  return lower_case(text.substr(0, lower.size())) == lower;
}

}  // namespace

std::string percent_decoded(std::string_view text) {
  std::string decoded;
  while (!text.empty()) {
    uint8_t byte = 0;
    const bool is_escape =
        text.size() >= 3 && text[0] == '%' && std::from_chars(&text[1], &text[2] + 1, byte, 16).ptr == &text[2] + 1;
    decoded += is_escape ? static_cast<char>(byte) : text[0];
    text.remove_prefix(is_escape ? 3 : 1);
  }
  return decoded;
}

Scheme scheme_of(std::string_view url) {
  if (begins_with(url, "data:")) return Scheme::data;
  const bool is_file = begins_with(url, kFileScheme);
  if (!is_file && !begins_with(url, "http://") && !begins_with(url, "https://")) {
    throw BadMedia(fmt::format("must begin with data:, http://, https:// or file://, and is {}", excerpt(url)));
  }
  if (url.size() > kMaxUrlBytes) {
    throw BadMedia(fmt::format("has {} bytes, and the limit is {}", url.size(), kMaxUrlBytes));
  }
  if (std::ranges::any_of(url, [](uint8_t byte) { return byte < ' '; })) throw BadMedia("has a control character");
  return is_file ? Scheme::file : Scheme::http;
}

std::string_view decode_data_url(std::span<char> url) {
  constexpr std::string_view kEncoding = ";base64";
  const std::string_view text(url.data(), url.size());
  const size_t comma = text.find(',');
  if (comma == std::string_view::npos || comma < kEncoding.size() ||
      !begins_with(text.substr(comma - kEncoding.size()), kEncoding)) {
    throw BadMedia("must have the form data:TYPE;base64,DATA");
  }
  size_t written = 0;
  uint32_t bits = 0;
  int bit_count = 0;
  bool is_padded = false;
  for (size_t at = comma + 1; at < url.size(); ++at) {
    const int8_t digit = kDigits[static_cast<uint8_t>(url[at])];
    if (digit == kInvalid || (digit >= 0 && is_padded)) throw BadMedia(fmt::format("is not base64 at byte {}", at));
    is_padded = is_padded || digit == kPadding;
    if (digit < 0) continue;
    bits = bits << 6U | static_cast<uint8_t>(digit);
    bit_count += 6;
    if (bit_count < 8) continue;
    bit_count -= 8;
    url[written++] = static_cast<char>(bits >> bit_count);
  }
  if (bit_count == 6) throw BadMedia("is not base64: it ends inside a byte");
  return text.substr(0, written);
}

std::string path_of_file_url(std::string_view url) {
  url.remove_prefix(kFileScheme.size());
  if (begins_with(url, "localhost/")) url.remove_prefix(url.find('/'));
  if (!url.starts_with('/')) throw BadMedia("must have the form file:///ABSOLUTE/PATH");
  const std::string decoded = percent_decoded(url.substr(0, url.find_first_of("?#")));
  if (decoded.find('\0') != std::string::npos) throw BadMedia("has a null byte");
  std::string path;
  for (std::string_view rest = decoded; !rest.empty();) {
    rest.remove_prefix(1);
    const std::string_view name = rest.substr(0, rest.find('/'));
    rest.remove_prefix(name.size());
    if (name == "..") {
      if (!path.empty()) path.erase(path.rfind('/'));
    } else if (!name.empty() && name != ".") {
      path.append("/").append(name);
    }
  }
  return path;
}

}  // namespace plimsoll::openai
