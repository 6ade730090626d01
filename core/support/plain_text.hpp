// Makes any bytes safe to show. In every result, invalid UTF-8 has become U+FFFD.
#pragma once

#include <string>
#include <string_view>

namespace plimsoll {

// Trimmed, with each run of spaces, line breaks and control characters as one space.
std::string single_line(std::string_view text);

// Keeps line breaks and tabs. Any other control character is spelled out, and so cannot steer a terminal.
std::string with_controls_shown(std::string_view text);

// What goes between the quotes of a JSON string.
std::string json_escaped(std::string_view text);
// The fewest digits that give back the value, always with a point or an exponent; null if it is not finite.
std::string json_number(float value);

// The width on a terminal of a single line.
int display_columns(std::string_view line);

// The line, or its start and "..." if it is wider than `columns`.
std::string cut_to_columns(std::string_view line, int columns);

}  // namespace plimsoll
