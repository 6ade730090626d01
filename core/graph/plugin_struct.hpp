#pragma once

#include <algorithm>
#include <cstring>
#include <stdexcept>

namespace plimsoll {

// A copy of a size-prefixed struct that a plugin wrote. Members that its revision of the ABI did not have are zero.
template <class Struct>
Struct read_plugin_struct(const Struct* theirs) {
  if (theirs == nullptr || theirs->size == 0 || theirs->size % alignof(Struct) != 0) {
    throw std::runtime_error("the plugin left out a struct, or did not set its size");
  }
  Struct ours{};
  std::memcpy(&ours, theirs, std::min(theirs->size, sizeof(ours)));
  ours.size = sizeof(ours);
  return ours;
}

}  // namespace plimsoll
