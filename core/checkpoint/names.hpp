// Checks on names that come from a user, a file or a server and end up in a path. The downloader shares them.
#pragma once

#include <algorithm>
#include <cctype>
#include <string_view>

namespace plimsoll {

inline constexpr size_t kSha1Digits = 40;
inline constexpr size_t kSha256Digits = 64;

inline bool is_hex(std::string_view text, size_t digits) {
  return text.size() == digits && text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

inline bool is_commit(std::string_view text) { return is_hex(text, kSha1Digits); }

// The hub names a file's content by its Git blob id, or by its SHA-256 if it is kept in LFS.
inline bool is_digest(std::string_view text) { return is_hex(text, kSha1Digits) || is_hex(text, kSha256Digits); }

// Whether the path stays inside any folder that it is appended to.
inline bool is_inner_path(std::string_view path) {
  constexpr size_t kMaxPathBytes = 255;
  const auto is_forbidden = [](unsigned char c) { return c < ' ' || c == '\\'; };
  if (path.size() > kMaxPathBytes || std::any_of(path.begin(), path.end(), is_forbidden)) return false;
  while (true) {
    const std::string_view part = path.substr(0, path.find('/'));
    if (part.empty() || part == "." || part == "..") return false;
    if (part.size() == path.size()) return true;
    path.remove_prefix(part.size() + 1);
  }
}

// The hub's own rule for an owner or a model.
inline bool is_hub_word(std::string_view word) {
  constexpr size_t kMaxWordBytes = 96;
  const auto is_inner = [](unsigned char c) { return c < 0x80 && (std::isalnum(c) != 0 || c == '_'); };
  const auto is_allowed = [&](unsigned char c) { return is_inner(c) || c == '-' || c == '.'; };
  return !word.empty() && word.size() <= kMaxWordBytes && is_inner(word.front()) && is_inner(word.back()) &&
         std::all_of(word.begin(), word.end(), is_allowed) && word.find("--") == std::string_view::npos &&
         word.find("..") == std::string_view::npos;
}

inline bool is_hub_name(std::string_view name) {
  const size_t slash = name.find('/');
  return is_hub_word(name.substr(0, slash)) && (slash == std::string_view::npos || is_hub_word(name.substr(slash + 1)));
}

}  // namespace plimsoll
