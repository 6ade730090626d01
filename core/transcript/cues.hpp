// Cuts segments into subtitles.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include <plimsoll/transcription.hpp>

namespace plimsoll {

// 0 is no limit.
struct CueLimits {
  int64_t line_columns = 0;
  int64_t lines = 0;
  int64_t milliseconds = 0;
};

struct Cue {
  int64_t start_ms = 0;
  int64_t end_ms = 0;  // After the start.
  std::string text;    // Its lines, with a line break between them.
};

// Lets a cue that is too brief to read stay for longer, but not past `latest_ms`.
void prolong(Cue& cue, int64_t latest_ms);
bool is_too_brief(const Cue& cue);

// All of the text, in cues that do not overlap, each of which begins with `label`. They end at punctuation and in
// pauses where the limits allow.
std::vector<Cue> split_into_cues(const Segment& segment, const CueLimits& limits, std::string_view label = {});

}  // namespace plimsoll
