#include "core/schedule/residency.hpp"

#include <algorithm>
#include <functional>
#include <limits>
#include <tuple>
#include <utility>

#include "core/support/error.hpp"

namespace plimsoll {
namespace {

constexpr double kNever = std::numeric_limits<double>::infinity();

}  // namespace

Residency::Residency(int64_t region_bytes, std::span<const int64_t> model_bytes, bool has_fixed_places,
                     double longest_stay_seconds)
    : region_bytes_(region_bytes), has_fixed_places_(has_fixed_places), longest_stay_seconds_(longest_stay_seconds) {
  for (const int64_t bytes : model_bytes) {
    PLIMSOLL_CHECK(bytes <= region_bytes);
    entries_.push_back({bytes, State::absent, {0, bytes}});
  }
  if (has_fixed_places) fix_places();
}

// The region's ends come first, so that what is free stays in one piece.
std::vector<Residency::Place> Residency::places_beside(int64_t bytes, std::span<const Place> taken) const {
  std::vector<Place> places{{0, bytes}, {region_bytes_ - bytes, region_bytes_}};
  for (const Place& other : taken) {
    if (other.end + bytes <= region_bytes_) places.push_back({other.end, other.end + bytes});
    if (other.begin >= bytes) places.push_back({other.begin - bytes, other.begin});
  }
  return places;
}

// The largest first, each where it shuts out the fewest.
void Residency::fix_places() {
  std::vector<Entry*> fixed;
  fixed.reserve(entries_.size());
  for (Entry& entry : entries_) fixed.push_back(&entry);
  std::ranges::stable_sort(fixed, std::greater(), [](const Entry* entry) { return entry->bytes; });
  std::vector<Place> taken;
  const auto conflicts = [&](const Place& place) {
    return std::ranges::count_if(taken, [&](const Place& other) { return other.overlaps(place); });
  };
  for (Entry* entry : fixed) {
    entry->place = std::ranges::min(places_beside(entry->bytes, taken), {}, conflicts);
    taken.push_back(entry->place);
  }
}

std::vector<size_t> Residency::models_in(const Place& place) const {
  std::vector<size_t> models;
  for (size_t model = 0; model < entries_.size(); ++model) {
    if (entries_[model].state != State::absent && entries_[model].place.overlaps(place)) models.push_back(model);
  }
  return models;
}

std::vector<size_t> Residency::in_the_way_of(size_t model) const {
  const std::optional<Place>& claim = entries_[model].claim;
  return claim ? models_in(*claim) : std::vector<size_t>();
}

Residency::Cost Residency::cost_of(const Place& place) const {
  Cost cost{.ready_at = -kNever, .used_at = -kNever};
  for (const size_t model : models_in(place)) {
    const Entry& entry = entries_[model];
    const double stay_end = entry.loaded_at + std::min(kLoadsPerStay * entry.load_seconds, longest_stay_seconds_);
    const double ready_at = entry.state == State::loading ? kNever
                            : entry.is_busy               ? stay_end
                                                          : std::min(stay_end, entry.used_at + entry.load_seconds);
    cost.busy += entry.is_busy || entry.state == State::loading ? 1 : 0;
    cost.ready_at = std::max(cost.ready_at, ready_at);
    cost.used_at = std::max(cost.used_at, entry.used_at);
  }
  return cost;
}

std::optional<Residency::Place> Residency::choose_place(const Entry& entry, std::span<const Place> claimed,
                                                        double now) const {
  std::vector<Place> taken(claimed.begin(), claimed.end());
  for (const Entry& other : entries_) {
    if (other.state != State::absent) taken.push_back(other.place);
  }
  const auto is_claimed = [&](const Place& place) {
    return std::ranges::any_of(claimed, [&](const Place& other) { return other.overlaps(place); });
  };
  std::vector<Place> places = has_fixed_places_ ? std::vector{entry.place} : places_beside(entry.bytes, taken);
  std::erase_if(places, is_claimed);
  if (places.empty()) return std::nullopt;

  // Of equals it takes an end, even if more stale models then leave: in the middle, two that fit together could
  // displace each other for ever.
  const Place best = std::ranges::min(places, {}, [&](const Place& place) {
    const Cost cost = cost_of(place);
    return std::tuple(cost.busy, std::max(cost.ready_at, now), cost.used_at);
  });
  // A claim moves only to a place that it can take at once, or else no drain might ever end.
  const bool can_take_best = !loading_ && cost_of(best).is_free_at(now);
  return !can_take_best && entry.claim && !is_claimed(*entry.claim) ? entry.claim : best;
}

std::optional<Residency::Swap> Residency::decide(double now, std::span<const Requests> requests) {
  std::vector<size_t> waiting;
  for (size_t model = 0; model < entries_.size(); ++model) {
    Entry& entry = entries_[model];
    if (std::exchange(entry.is_busy, requests[model].are_open) || entry.is_busy) entry.used_at = now;
    if (entry.state == State::draining) entry.state = State::resident;
    if (entry.state == State::absent && requests[model].waiting_since) {
      waiting.push_back(model);
    } else {
      entry.claim.reset();
    }
  }
  std::ranges::stable_sort(waiting, {}, [&](size_t model) { return *requests[model].waiting_since; });

  std::optional<Swap> swap;
  std::vector<Place> claimed;
  for (const size_t model : waiting) {
    Entry& entry = entries_[model];
    entry.claim = choose_place(entry, claimed, now);
    if (!entry.claim) continue;
    const Cost cost = cost_of(*entry.claim);
    if (!loading_ && cost.is_free_at(now)) {
      swap = begin_load(model, now);
      continue;
    }
    claimed.push_back(*entry.claim);
    if (cost.ready_at > now) continue;
    for (const size_t other : models_in(*entry.claim)) entries_[other].state = State::draining;
  }
  return swap;
}

Residency::Swap Residency::begin_load(size_t model, double now) {
  Entry& entry = entries_[model];
  entry.place = *std::exchange(entry.claim, std::nullopt);
  Swap swap{model, entry.place.begin, models_in(entry.place)};
  for (const size_t other : swap.leaving) entries_[other].state = State::absent;
  entry.state = State::loading;
  entry.loaded_at = now;
  loading_ = model;
  return swap;
}

void Residency::end_load(double now, bool has_loaded) {
  Entry& entry = entries_[*std::exchange(loading_, std::nullopt)];
  entry.state = has_loaded ? State::resident : State::absent;
  entry.load_seconds = now - entry.loaded_at;
  entry.loaded_at = entry.used_at = now;
}

}  // namespace plimsoll
