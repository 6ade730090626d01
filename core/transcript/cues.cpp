#include "core/transcript/cues.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <span>

#include "core/support/plain_text.hpp"
#include "core/transcript/timed_text.hpp"

namespace plimsoll {
namespace {

using Pieces = std::span<const TimedPiece>;

constexpr int64_t kLeastCueMs = 1000;
// Text without word times is not spread more thinly than slow speech.
constexpr double kSlowColumnsPerSecond = 4;

// The cues of a segment are those of least cost.
constexpr double kCueCost = 3;
constexpr double kClauseCost = 4;
constexpr double kSpaceCost = 14;
constexpr int32_t kShortWordColumns = 3;
constexpr double kShortWordCost = 4;  // More, after such a word.
constexpr double kCharacterCost = 18;
constexpr double kInsideWordCost = 26;
constexpr double kPauseGainPerSecond = 20;  // Of a break in a pause, up to the next.
constexpr double kLongestGainSeconds = 0.6;
constexpr double kSilenceCostPerSecond = 10;  // Of what a pause inside a cue has beyond that.
constexpr double kEmptinessCost = 8;
constexpr double kBrevityCost = 12;
constexpr double kImbalanceCost = 24;  // Of a line that is a whole width off an even share.

double pause_seconds(const TimedPiece& before, const TimedPiece& after) {
  return static_cast<double>(after.start_ms - before.end_ms) / 1000;
}

// In most languages the shortest words are articles and prepositions, which go with the next. In Japanese, particles
// and endings go with the last, and are in hiragana.
double unpunctuated_cost(const TimedPiece& before, const TimedPiece& after) {
  if (after.follows_space) return kSpaceCost + (before.columns <= kShortWordColumns ? kShortWordCost : 0);
  const bool is_hiragana = after.text >= "\u3041" && after.text < "\u30A0";
  return after.is_inside_word || is_hiragana ? kInsideWordCost : kCharacterCost;
}

double break_cost(const TimedPiece& before, const TimedPiece& after) {
  const Punctuation ending = ending_of(before.text);
  if (ending == Punctuation::sentence) return 0;
  const double gain = kPauseGainPerSecond * std::min(pause_seconds(before, after), kLongestGainSeconds);
  return std::max(1.0, (ending == Punctuation::clause ? kClauseCost : unpunctuated_cost(before, after)) - gain);
}

// Counts the fewest lines that pieces need.
struct Filler {
  void add(const TimedPiece& piece) {
    const int64_t more = piece.columns + (piece.follows_space && has_piece ? 1 : 0);
    const bool is_full = has_piece && width > 0 && last_line + more > width;
    lines += is_full ? 1 : 0;
    last_line = is_full ? piece.columns : last_line + more;
    columns += more;
    has_piece = true;
  }

  int64_t width = 0;
  int64_t last_line = 0;
  int64_t lines = 1;
  int64_t columns = last_line;
  bool has_piece = false;
};

Filler filled(Pieces pieces, int64_t width, int64_t indent) {
  Filler filler{width, indent};
  for (const TimedPiece& piece : pieces) filler.add(piece);
  return filler;
}

// How many pieces go on the first line, when there are as few lines as can be.
size_t first_line(Pieces pieces, int64_t width, int64_t indent) {
  const Filler all = filled(pieces, width, indent);
  size_t best = pieces.size();
  double least = std::numeric_limits<double>::infinity();
  Filler line{width, indent};
  for (size_t count = 1; all.lines > 1 && count < pieces.size(); ++count) {
    line.add(pieces[count - 1]);
    if (line.lines > 1) break;
    if (filled(pieces.subspan(count), width, 0).lines >= all.lines) continue;
    const auto off = static_cast<double>(std::abs(line.columns * all.lines - all.columns));
    const double cost =
        break_cost(pieces[count - 1], pieces[count]) + kImbalanceCost * off / static_cast<double>(all.lines * width);
    if (cost >= least) continue;
    least = cost;
    best = count;
  }
  return best;
}

std::string wrapped(Pieces pieces, int64_t width, std::string_view label) {
  std::string text(label);
  for (int64_t indent = std::ssize(label); !pieces.empty(); indent = 0) {
    const size_t count = first_line(pieces, width, indent);
    for (size_t i = 0; i < count; ++i) text.append(i > 0 && pieces[i].follows_space ? " " : "").append(pieces[i].text);
    pieces = pieces.subspan(count);
    if (!pieces.empty()) text += '\n';
  }
  return text;
}

double shape_cost(int64_t columns, int64_t milliseconds, const CueLimits& limits) {
  const auto room = static_cast<double>(limits.line_columns * limits.lines);
  const double emptiness = room > 0 ? std::max(0.0, 1 - static_cast<double>(columns) / room) : 0;
  const double brevity = std::max(0.0, 1 - static_cast<double>(milliseconds) / kLeastCueMs);
  return kCueCost + kEmptinessCost * emptiness * emptiness + kBrevityCost * brevity;
}

// For each piece, where the cue ends that would start with it.
std::vector<size_t> cue_ends(Pieces pieces, const CueLimits& limits, int64_t indent) {
  std::vector<size_t> ends(pieces.size(), pieces.size());
  if (limits.milliseconds == 0 && limits.line_columns * limits.lines == 0) return ends;
  std::vector<double> costs(pieces.size() + 1, 0);  // Of a break before each piece, and of all that follows it.
  for (size_t first = pieces.size(); first-- > 0;) {
    double least = std::numeric_limits<double>::infinity();
    double silence = 0;
    Filler filler{limits.line_columns, indent};
    for (size_t last = first; last < pieces.size(); ++last) {
      filler.add(pieces[last]);
      const int64_t milliseconds = pieces[last].end_ms - pieces[first].start_ms;
      if (last > first) {
        if (limits.lines > 0 && filler.lines > limits.lines) break;
        if (limits.milliseconds > 0 && milliseconds > limits.milliseconds) break;
        silence += std::max(0.0, pause_seconds(pieces[last - 1], pieces[last]) - kLongestGainSeconds);
      }
      const double cost =
          shape_cost(filler.columns, milliseconds, limits) + kSilenceCostPerSecond * silence + costs[last + 1];
      if (cost >= least) continue;
      least = cost;
      ends[first] = last + 1;
    }
    if (first > 0) costs[first] = least + break_cost(pieces[first - 1], pieces[first]);
  }
  return ends;
}

}  // namespace

bool is_too_brief(const Cue& cue) { return cue.end_ms - cue.start_ms < kLeastCueMs; }

void prolong(Cue& cue, int64_t latest_ms) {
  cue.end_ms = std::max(cue.end_ms, std::min(cue.start_ms + kLeastCueMs, latest_ms));
}

std::vector<Cue> split_into_cues(const Segment& segment, const CueLimits& limits, std::string_view label) {
  Segment timed = segment;
  if (limits.milliseconds > 0) {
    const double slowest_seconds = std::max(static_cast<double>(limits.milliseconds) / 1000,
                                            display_columns(segment.text) / kSlowColumnsPerSecond);
    timed.end_seconds = std::min(segment.end_seconds, segment.start_seconds + slowest_seconds);
  }
  const int64_t indent = std::ssize(label);
  const std::vector<TimedPiece> pieces =
      timed_pieces(timed, limits.line_columns > 0 ? std::max<int64_t>(1, limits.line_columns - indent) : 0);
  const std::vector<size_t> ends = cue_ends(pieces, limits, indent);
  std::vector<Cue> cues;
  for (size_t first = 0; first < pieces.size(); first = ends[first]) {
    const Pieces own = Pieces(pieces).subspan(first, ends[first] - first);
    const int64_t start = std::max(own.front().start_ms, cues.empty() ? 0 : cues.back().end_ms);
    int64_t end = std::max(own.back().end_ms, start + 1);
    if (limits.milliseconds > 0) end = std::min(end, start + limits.milliseconds);
    if (!cues.empty()) prolong(cues.back(), start);
    cues.push_back({start, end, wrapped(own, limits.line_columns, label)});
  }
  return cues;
}

}  // namespace plimsoll
