// The one way from the least plan to the largest. No bound falls along it and no budget shapes it, so the furthest
// point that fits a larger budget has at least as much of everything.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <utility>
#include <vector>

#include "core/memory/range.hpp"

namespace plimsoll {

class Path {
 public:
  // A value for each bound.
  using Point = std::vector<int64_t>;
  using Fits = std::function<bool(const Point&)>;

  // `bytes` prices the bounds as they stand. In each stage, all members spend equal bytes.
  Path(std::function<int64_t()> bytes, bool has_gpus) : bytes_(std::move(bytes)), has_gpus_(has_gpus) {}

  // Sets `bounds` to the least. They must stay where they are, as the path moves them.
  template <class Bounds>
  void add_member(Bounds& bounds, const Range<Bounds>& range) {
    bounds = range.least;
    for (const auto& raise : range.raises) {
      const bool is_late = has_gpus_ && raise.is_host_only && raise.stage == Stage::caches;
      steps_.push_back({is_late ? Stage::host_caches : raise.stage, members_,
                        add_bound(bounds.*raise.bound, raise.limit, raise.is_host_only), raise.ceiling, raise.divisor});
    }
    ++members_;
  }

  const Point& start() const { return start_; }
  Point end_of(Stage stage) const;
  // The start, if nothing beyond it fits. Sizes are not quite monotone, so it may stop a little short. But each probe
  // follows from the answers before it, so a test that passes more points never gets an earlier one.
  Point furthest(const Fits& fits, Stage last);

  // What takes only host memory is as at `for_host`, and the rest as at the earlier of the two.
  Point join(const Point& for_host, const Point& for_gpus) const;
  Point within_limits(Point point) const;
  void move_to(const Point& point);

 private:
  struct Bound {
    int64_t* value;
    int64_t limit;
    bool is_host_only;
  };
  struct Step {
    Stage stage;
    int64_t member;
    size_t bound;
    int64_t ceiling;
    int64_t divisor;
  };
  // A step, over a run of the bytes that each member has spent in its stage.
  struct Ramp {
    const Step* step;
    int64_t from;
    int64_t begin;
    int64_t end;
  };

  size_t add_bound(int64_t& value, int64_t limit, bool is_host_only);
  int64_t price(const Point& point);
  std::vector<Ramp> ramps(Stage stage, const Point& first);
  static Point along(std::span<const Ramp> ramps, Point point, int64_t spent_bytes);

  std::function<int64_t()> bytes_;
  bool has_gpus_;
  int64_t members_ = 0;
  std::vector<Bound> bounds_;
  std::vector<Step> steps_;
  Point start_;
};

}  // namespace plimsoll
