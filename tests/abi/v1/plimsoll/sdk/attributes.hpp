// Named values, as ops and requests carry them across the boundary.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "abi.h"

namespace plimsoll::sdk {

inline plimsoll_text to_text(std::string_view text) { return {text.data(), text.size()}; }
inline std::string_view to_view(plimsoll_text text) { return {text.data, text.length}; }

inline plimsoll_attribute flag(const char* name, bool value) {
  return {name, {.kind = PLIMSOLL_BOOLEAN, .integer = value ? 1 : 0}};
}
inline plimsoll_attribute integer(const char* name, int64_t value) {
  return {name, {.kind = PLIMSOLL_INTEGER, .integer = value}};
}
inline plimsoll_attribute real(const char* name, double value) {
  return {name, {.kind = PLIMSOLL_REAL, .real = value}};
}
inline plimsoll_attribute text(const char* name, std::string_view value) {
  return {name, {.kind = PLIMSOLL_TEXT, .text = to_text(value)}};
}

// What is absent reads as false, zero or empty.
class Attributes {
 public:
  explicit Attributes(std::span<const plimsoll_attribute> all) : all_(all) {}

  bool flag(std::string_view name) const { return find(name).integer != 0; }
  int64_t integer(std::string_view name) const { return find(name).integer; }
  double real(std::string_view name) const { return find(name).real; }
  std::string_view text(std::string_view name) const { return to_view(find(name).text); }

 private:
  plimsoll_datum find(std::string_view name) const {
    for (const plimsoll_attribute& attribute : all_) {
      if (name == attribute.name) return attribute.value;
    }
    return {};
  }

  std::span<const plimsoll_attribute> all_;
};

}  // namespace plimsoll::sdk
