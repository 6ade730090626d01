// Whether a window's text accounts for its sound. The model may stop early, leap over a soft voice, or write once what
// was said five times. Its timestamps cannot be trusted then, so the window is decoded in two parts, split at a pause.
#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "activity.hpp"
#include "hypothesis.hpp"

namespace plimsoll::whisper {

// A pace is in ticks of sound a token. This is that of the last segment that is long enough to tell, or 0 if none was.
float pace_after(std::span<const TimedText> segments, const Activity& activity, float pace_before);

// Where to split, if the segments that are kept leave out sound that no later window will cover.
std::optional<int32_t> split_for_missed_sound(const Hypothesis& hypothesis, const Cut& cut, const Activity& activity,
                                              float pace_before);

// For missed sound that no pause parts from the text before it: the next window starts where that text ends. If it
// starts soon anyway (`goes_on`), it takes in even the shortest word.
Cut cut_before_missed_sound(const Hypothesis& hypothesis, const Cut& cut, const Activity& activity, bool goes_on);

}  // namespace plimsoll::whisper
