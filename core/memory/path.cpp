#include "core/memory/path.hpp"

#include <algorithm>
#include <map>
#include <numeric>

namespace plimsoll {

size_t Path::add_bound(int64_t& value, int64_t limit, bool is_host_only) {
  const auto index = static_cast<size_t>(std::ranges::find(bounds_, &value, &Bound::value) - bounds_.begin());
  if (index == bounds_.size()) {
    bounds_.push_back({&value, limit, is_host_only});
    start_.push_back(value);
  }
  bounds_[index].limit = std::min(bounds_[index].limit, limit);
  return index;
}

Path::Point Path::end_of(Stage stage) const {
  Point point = start_;
  for (const Step& step : steps_) {
    if (step.stage <= stage) point[step.bound] = std::max(point[step.bound], step.ceiling);
  }
  return point;
}

Path::Point Path::furthest(const Fits& fits, Stage last) {
  if (Point end = end_of(last); fits(end)) return end;
  Point reached = start_;
  auto stage = Stage::context;
  for (; stage < last && fits(end_of(stage)); stage = static_cast<Stage>(static_cast<int>(stage) + 1)) {
    reached = end_of(stage);
  }
  const Point first = reached;
  const std::vector<Ramp> all = ramps(stage, first);
  Point refused = end_of(stage);
  int64_t low = 0;
  int64_t high = all.empty() ? 0 : std::ranges::max(all, {}, &Ramp::end).end;
  while (high - low > 1) {
    const int64_t middle = std::midpoint(low, high);
    Point tried = along(all, first, middle);
    if (tried == reached || (tried != refused && fits(tried))) {
      low = middle;
      reached = std::move(tried);
    } else {
      high = middle;
      refused = std::move(tried);
    }
  }
  return reached;
}

Path::Point Path::join(const Point& for_host, const Point& for_gpus) const {
  Point point = for_host;
  for (size_t i = 0; i < point.size(); ++i) {
    if (!bounds_[i].is_host_only) point[i] = std::min(point[i], for_gpus[i]);
  }
  return point;
}

Path::Point Path::within_limits(Point point) const {
  for (size_t i = 0; i < point.size(); ++i) point[i] = std::max(start_[i], std::min(point[i], bounds_[i].limit));
  return point;
}

void Path::move_to(const Point& point) {
  for (size_t i = 0; i < point.size(); ++i) *bounds_[i].value = point[i];
}

int64_t Path::price(const Point& point) {
  move_to(point);
  return bytes_();
}

// A step is priced with the other members at the start of the stage, so their order means nothing.
std::vector<Path::Ramp> Path::ramps(Stage stage, const Point& first) {
  std::vector<Ramp> all;
  const int64_t first_bytes = price(first);
  for (int64_t member = 0; member < members_; ++member) {
    Point point = first;
    int64_t bytes = first_bytes;
    std::map<int64_t, int64_t> end_by_divisor;
    for (const Step& step : steps_) {
      if (step.stage != stage || step.member != member || step.ceiling <= point[step.bound]) continue;
      const int64_t from = std::exchange(point[step.bound], step.ceiling);
      const int64_t before = std::exchange(bytes, price(point));
      // At least a byte for each value, so that none is passed over.
      const int64_t length = std::max(bytes - before, step.ceiling - from) * step.divisor;
      int64_t& end = end_by_divisor[step.divisor];
      all.push_back({&step, from, end, end + length});
      end += length;
    }
  }
  return all;
}

Path::Point Path::along(std::span<const Ramp> ramps, Point point, int64_t spent_bytes) {
  for (const Ramp& ramp : ramps) {
    if (spent_bytes <= ramp.begin) continue;
    const double part =
        static_cast<double>(std::min(spent_bytes, ramp.end) - ramp.begin) / static_cast<double>(ramp.end - ramp.begin);
    const auto rise = static_cast<int64_t>(part * static_cast<double>(ramp.step->ceiling - ramp.from));
    point[ramp.step->bound] = std::max(point[ramp.step->bound], ramp.from + rise);
  }
  return point;
}

}  // namespace plimsoll
