// Which of several models are in the region that they share, and where. It has no clock, so a simulation can run it.
//
// Absent models take their turns in the order of their oldest requests. Each claims a place that no earlier one has
// claimed. Once the models there have had their least stay, they drain: their open requests finish, and new ones wait.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

namespace plimsoll {

class Residency {
 public:
  // A model that is in use stays for this many times the length of its load. An idle one leaves sooner: when it has
  // been idle for as long as its load took.
  static constexpr double kLoadsPerStay = 4;

  enum class State : uint8_t { absent, loading, resident, draining };

  struct Requests {
    bool are_open = false;
    std::optional<double> waiting_since;  // Of the oldest that has not been let in.
  };

  struct Swap {
    size_t model = 0;
    int64_t offset = 0;
    std::vector<size_t> leaving;  // None has open requests.
  };

  // The region holds the largest model. With fixed places, each always comes back to the same one. No least stay is
  // longer than `longest_stay_seconds`.
  Residency(int64_t region_bytes, std::span<const int64_t> model_bytes, bool has_fixed_places,
            double longest_stay_seconds);

  // `requests` is by model. One model loads at a time: after a swap, there is none until `end_load`.
  std::optional<Swap> decide(double now, std::span<const Requests> requests);
  // The requests that waited for a model that has loaded must be let in before the next `decide`.
  void end_load(double now, bool has_loaded);

  State state(size_t model) const { return entries_[model].state; }
  // Where it is or was; at first, where it may be.
  int64_t offset(size_t model) const { return entries_[model].place.begin; }
  // Those in the place that an absent model has claimed.
  std::vector<size_t> in_the_way_of(size_t model) const;

 private:
  struct Place {
    bool overlaps(const Place& other) const { return begin < other.end && other.begin < end; }

    int64_t begin = 0;
    int64_t end = 0;
  };

  struct Entry {
    int64_t bytes = 0;
    State state = State::absent;
    Place place;
    std::optional<Place> claim;
    bool is_busy = false;
    double loaded_at = 0;  // While it loads, when that began.
    double load_seconds = 0;
    double used_at = 0;
  };

  // Of taking a place from the models that are in it.
  struct Cost {
    bool is_free_at(double now) const { return busy == 0 && ready_at <= now; }

    int busy = 0;
    double ready_at = 0;
    double used_at = 0;
  };

  std::vector<Place> places_beside(int64_t bytes, std::span<const Place> taken) const;
  void fix_places();
  std::vector<size_t> models_in(const Place& place) const;
  Cost cost_of(const Place& place) const;
  std::optional<Place> choose_place(const Entry& entry, std::span<const Place> claimed, double now) const;
  Swap begin_load(size_t model, double now);

  int64_t region_bytes_;
  bool has_fixed_places_;
  double longest_stay_seconds_;
  std::vector<Entry> entries_;
  std::optional<size_t> loading_;
};

}  // namespace plimsoll
