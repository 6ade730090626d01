// For reading and quoting what users write.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace plimsoll {

// The length of the longest prefix that is valid UTF-8.
size_t valid_utf8_bytes(std::string_view text);
// That of the mark with which some editors start a UTF-8 file, or 0.
size_t byte_order_mark_bytes(std::string_view text);
std::string lower_case(std::string_view text);
std::string_view without_outer_spaces(std::string_view text);

// What the user wrote, fit for a message: in quotes, on one line, and cut if it is long.
std::string excerpt(std::string_view text);

}  // namespace plimsoll
