// Vector arithmetic for dot_kernels-inl.hpp, whose results do not depend on the number of lanes.
#pragma once

#include <cstring>
#include <utility>

#include "kernels/cpu/dot_kernels.hpp"
#include "kernels/cpu/dot_primitives.hpp"
#include "kernels/cpu/prefetch.hpp"

namespace plimsoll::kernels::cpu::PLIMSOLL_DOT_NAMESPACE {

using Bits = Vector<uint32_t, kLanes>;

inline constexpr int kPanelVectors = kPanelOutputs / kLanes;

// Adding this rounds a float below 2^22 to an integer, which the sum's low bits then hold.
inline constexpr float kRounder = 0x1.8p23F;

template <typename Lanes>
PLIMSOLL_DOT_INLINE Lanes load(const void* from) {
  Lanes lanes;
  std::memcpy(&lanes, from, sizeof(lanes));
  return lanes;
}

template <typename Lanes>
PLIMSOLL_DOT_INLINE void store(void* to, Lanes lanes) {
  std::memcpy(to, &lanes, sizeof(lanes));
}

// An initialiser would clear them in memory, slowly.
template <typename Lanes, int kRows, int kVectors>
PLIMSOLL_DOT_INLINE void clear(Lanes (&sums)[kRows][kVectors]) {
#pragma GCC unroll 24
  for (int i = 0; i < kRows * kVectors; ++i) sums[i / kVectors][i % kVectors] = Lanes{};
}

template <typename To, typename From>
PLIMSOLL_DOT_INLINE To as(From lanes) {
  return reinterpret_cast<To>(lanes);
}

PLIMSOLL_DOT_INLINE Floats all(float value) { return value - Floats{}; }
PLIMSOLL_DOT_INLINE Ints all(int32_t value) { return value - Ints{}; }
PLIMSOLL_DOT_INLINE Floats to_floats(Ints x) { return __builtin_convertvector(x, Floats); }

// The bits of an absolute value. They are in its order, with NaN highest.
PLIMSOLL_DOT_INLINE Ints magnitude(Floats x) { return as<Ints>(x) & 0x7FFFFFFF; }

PLIMSOLL_DOT_INLINE Bits nearest(Floats x, Floats factor) {
  return as<Bits>(multiply_add(x, factor, all(kRounder))) - as<Bits>(all(kRounder));
}

PLIMSOLL_DOT_INLINE Ints pair_of(Bits low, Bits high) { return as<Ints>((low & 0xFFFFU) | high << 16); }

template <int... kLane>
PLIMSOLL_DOT_INLINE Ints lane_numbers(std::integer_sequence<int, kLane...> /*lanes*/) {
  return Ints{kLane...};
}

PLIMSOLL_DOT_INLINE Ints lane_numbers() { return lane_numbers(std::make_integer_sequence<int, kLanes>()); }

template <int kDistance, typename Lanes, int... kLane>
PLIMSOLL_DOT_INLINE Lanes swap_lanes(Lanes x, std::integer_sequence<int, kLane...> /*lanes*/) {
  return __builtin_shufflevector(x, x, (kLane ^ kDistance)...);
}

template <int kDistance, typename Lanes>
PLIMSOLL_DOT_INLINE Lanes swap_lanes(Lanes x) {
  return swap_lanes<kDistance>(x, std::make_integer_sequence<int, kLanes>());
}

struct Sum {
  template <typename Lanes>
  PLIMSOLL_DOT_INLINE static Lanes of(Lanes a, Lanes b) {
    return a + b;
  }
};

struct Larger {
  template <typename Lanes>
  PLIMSOLL_DOT_INLINE static Lanes of(Lanes a, Lanes b) {
    return a < b ? b : a;
  }
};

// Combines each run of `kRun` neighbouring values, farthest first, and gives each of them the result.
template <typename Combine, int kRun, typename Lanes, int kCount>
PLIMSOLL_DOT_INLINE void reduce(Lanes (&x)[kCount]) {
  constexpr int kDistance = kRun / 2;
#pragma GCC unroll 16
  for (int i = 0; i < kCount; ++i) {
    if constexpr (kDistance < kLanes) {
      x[i] = Combine::of(x[i], swap_lanes<kDistance>(x[i]));
    } else {
      const int64_t other = i ^ kDistance / kLanes;
      x[i] = i < other ? Combine::of(x[i], x[other]) : x[other];
    }
  }
  if constexpr (kDistance > 1) reduce<Combine, kDistance>(x);
}

template <typename Combine, typename Lanes, int kCount>
PLIMSOLL_DOT_INLINE Lanes reduce_all(Lanes (&x)[kCount]) {
  reduce<Combine, kCount * kLanes>(x);
  return x[0];
}

}  // namespace plimsoll::kernels::cpu::PLIMSOLL_DOT_NAMESPACE
