// Reads single values. Each parser throws a UsageError that says what is wrong; the caller adds where.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

namespace plimsoll {

// A whole number. k, m and g are powers of 1000, and K, M and G of 1024.
int64_t parse_count(std::string_view text);
// As a count, or with B, kB, MB... (powers of 1000) or KiB, MiB... (powers of 1024). Part of a byte is dropped.
int64_t parse_size(std::string_view text);
double parse_number(std::string_view text);
bool parse_boolean(std::string_view text);

// Removes the text up to the first separator, or all of it, and returns that.
std::string_view take_part(std::string_view& text, char separator);

// The one of `names` that is the fewest edits away. Empty if even that is not close.
std::string_view nearest_name(std::string_view text, std::span<const std::string_view> names);

}  // namespace plimsoll
