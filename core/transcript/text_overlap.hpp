#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "core/transcript/timed_text.hpp"

namespace plimsoll {

// How many of the first pieces of `heard` repeat `settled`, which is an earlier transcript of the same sound and ends
// at `settled_ms`. The two may differ in spelling, in where their words part, and somewhat in their times.
size_t count_repeated(std::span<const TimedPiece> settled, int64_t settled_ms, std::span<const TimedPiece> heard);

}  // namespace plimsoll
