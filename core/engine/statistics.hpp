// What a served model has done, and is doing.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "core/support/draft_counts.hpp"

namespace plimsoll {

struct Latencies {
  // The upper bound of each bucket but the last.
  static constexpr std::array kBoundsSeconds{0.001, 0.005, 0.01, 0.02, 0.04,  0.06,  0.08,  0.1,
                                             0.15,  0.25,  0.5,  0.75, 1.0,   2.5,   5.0,   7.5,
                                             10.0,  20.0,  40.0, 80.0, 160.0, 640.0, 2560.0};

  void add(double seconds) {
    ++counts[std::ranges::lower_bound(kBoundsSeconds, seconds) - kBoundsSeconds.begin()];
    sum_seconds += seconds;
  }

  std::array<int64_t, kBoundsSeconds.size() + 1> counts{};  // Not cumulative.
  double sum_seconds = 0;
};

// On the CPU, or on each GPU.
struct KvCacheUse {
  // Beyond its floor, from other models and the media cache.
  int64_t borrowed_bytes() const { return std::max<int64_t>(0, held_bytes + cached_bytes - floor_bytes); }

  int64_t floor_bytes = 0;   // That it can always have.
  int64_t held_bytes = 0;    // By running sequences.
  int64_t cached_bytes = 0;  // By the prefix cache alone.
  bool is_shared = false;    // It lends and borrows.
};

struct ModelStatistics {
  bool is_resident = false;
  int64_t running_requests = 0;
  int64_t waiting_requests = 0;  // For memory, for the model, or for their first step.
  double kv_usage = 0;           // From 0 to 1.
  KvCacheUse kv_cache;
  int64_t ledger_capacity_bytes = 0;
  int64_t ledger_reserved_bytes = 0;

  int64_t prompt_tokens = 0;
  int64_t generated_tokens = 0;
  int64_t stopped_choices = 0;
  int64_t cut_choices = 0;  // That reached their length.
  int64_t aborted_requests = 0;
  int64_t preemptions = 0;
  int64_t prefix_queries = 0;  // In tokens, as is the next.
  int64_t prefix_hits = 0;
  int64_t media_queries = 0;
  int64_t media_hits = 0;
  double step_seconds = 0;  // Its share of the device.
  int64_t loads = 0;        // On demand.
  double load_seconds = 0;
  DraftCounts drafts;

  Latencies first_token;
  Latencies between_tokens;
  Latencies whole_request;
  Latencies queue;
};

}  // namespace plimsoll
