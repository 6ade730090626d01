// A pair is a row and one of its chosen experts. Pairs are sorted by expert, so that each expert is read once, and a
// row's results are added in the order of its choices, whichever thread made them. A step of one row has two barriers.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "kernels/cpu/grouped_linear.hpp"

namespace plimsoll::kernels::cpu {
namespace {

constexpr int32_t kNotHeld = -1;

struct Pairs {
  Pairs(const Experts& op, Carver carver)
      : count(op.output.count * op.routing.chosen),
        experts(carver.take<int32_t>(count)),
        shares(carver.take<float>(count)),
        places(carver.take<int32_t>(count)),
        rows(carver.take<int32_t>(count)),
        starts(carver.take<int32_t>(op.held_experts() + 2)),
        blocks(carver.take<RowBlock>(count)),
        gate_up(take_rows(carver, 2 * op.down.inputs)),
        results(take_rows(carver, op.output.width)),
        bytes(carver.used_bytes()) {}

  // The spare line keeps the rows of a tile out of each other's cache sets.
  Rows take_rows(Carver& carver, int64_t width) const {
    const int64_t stride = width + kLineBytes / int64_t{sizeof(float)};
    return {address_of(carver.take<float>(count * stride)), count, width, stride};
  }

  int64_t count;
  // By row and choice.
  int32_t* experts;  // Among those that are held.
  float* shares;
  int32_t* places;  // In the sorted order, which the rest have.
  int32_t* rows;
  int32_t* starts;  // By expert.
  RowBlock* blocks;
  Rows gate_up;
  Rows results;
  int64_t bytes;
};

Linear first_of(Matrix matrix, Address bias, const Rows& output) {
  matrix.outputs = output.width;
  return {.weights = matrix, .bias = bias, .output = output};
}

void route(const Experts& op, int64_t row, int32_t* experts, float* shares) {
  const float* scores = row_of(op.scores, row);
  const int64_t chosen = op.routing.chosen;
  const auto rank = [scores](int32_t expert) { return std::isnan(scores[expert]) ? -INFINITY : scores[expert]; };
  for (int32_t expert = 0; expert < op.scores.width; ++expert) {
    int64_t place = std::min<int64_t>(expert, chosen);
    for (; place > 0 && rank(experts[place - 1]) < rank(expert); --place) {
      if (place < chosen) experts[place] = experts[place - 1];
    }
    if (place < chosen) experts[place] = expert;
  }

  const float peak = scores[experts[0]];
  float total = 0;
  for (int64_t i = 0; i < (op.routing.normalises ? chosen : op.scores.width); ++i) {
    total += std::exp(scores[op.routing.normalises ? experts[i] : i] - peak);
  }
  const auto first_held = static_cast<int32_t>(op.first_expert ? *pointer_to<float>(op.first_expert) : 0);
  for (int64_t i = 0; i < chosen; ++i) {
    shares[i] =
        std::exp(scores[experts[i]] - peak) / total * (op.scales ? pointer_to<float>(op.scales)[experts[i]] : 1);
    const int32_t held = experts[i] - first_held;
    experts[i] = held >= 0 && held < op.held_experts() ? held : kNotHeld;
  }
}

// An expert's count starts two entries on. One further back it is where its next pair goes, and so ends as its end.
void sort_by_expert(const Experts& op, const Pairs& pairs) {
  const std::span starts(pairs.starts, op.held_experts() + 2);
  std::ranges::fill(starts, 0);
  for (int64_t pair = 0; pair < pairs.count; ++pair) {
    if (pairs.experts[pair] != kNotHeld) ++starts[pairs.experts[pair] + 2];
  }
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  for (int64_t pair = 0; pair < pairs.count; ++pair) {
    if (pairs.experts[pair] == kNotHeld) continue;
    pairs.places[pair] = starts[pairs.experts[pair] + 1]++;
    pairs.rows[pairs.places[pair]] = static_cast<int32_t>(pair / op.routing.chosen);
  }
}

const float* apply_gates(const VectorKernels& vectors, const Gating& gating, const float* both, int64_t hidden,
                         float* room) {
  if (gating.is_interleaved) {
    for (int64_t i = 0; i < hidden; ++i) {
      room[i] = both[2 * i];
      room[hidden + i] = both[2 * i + 1];
    }
    both = room;
  }
  if (const float limit = gating.limit; limit > 0) {
    const float alpha = gating.alpha;
    const float inverse = 1 / alpha;
    std::transform(both, both + hidden, room, [=](float gate) { return std::min(gate, limit) * alpha; });
    std::transform(both + hidden, both + 2 * hidden, room + hidden,
                   [=](float up) { return (std::min(std::max(up, -limit), limit) + 1) * inverse; });
    both = room;
  }
  vectors.activate(both, hidden, gating.activation, both + hidden, room);
  return room;
}

void add_results(const Experts& op, const Pairs& pairs, int64_t row) {
  float* __restrict output = row_of(op.output, row);
  const int64_t width = op.output.width;
  std::fill_n(output, width, 0.0F);
  for (int64_t pair = row * op.routing.chosen; pair < (row + 1) * op.routing.chosen; ++pair) {
    if (pairs.experts[pair] == kNotHeld) continue;
    const float* result = row_of(pairs.results, pairs.places[pair]);
    const float share = pairs.shares[pair];
    for (int64_t i = 0; i < width; ++i) output[i] += share * result[i];
  }
}

}  // namespace

int64_t workspace_bytes(const Experts& op, int threads) {
  const Pairs pairs(op, Carver());
  return pairs.bytes + std::max(grouped_workspace_bytes(first_of(op.gate_up, {}, pairs.gate_up), threads),
                                grouped_workspace_bytes(first_of(op.down, {}, pairs.results), threads));
}

void run(const Context& context, const Experts& op) {
  const Pairs pairs(op, Carver(context.workspace));
  const int64_t chosen = op.routing.chosen;
  for_each_row(context, {.count = op.output.count, .width = op.scores.width * chosen},
               [&](int64_t row) { route(op, row, pairs.experts + row * chosen, pairs.shares + row * chosen); });
  sort_by_expert(op, pairs);

  const Context rest{context.pool, context.matmuls, context.vectors, context.dots, context.workspace + pairs.bytes};
  const std::span<const int32_t> starts(pairs.starts, op.held_experts() + 1);
  const auto input = [&](int64_t place, float* /*room*/) { return row_of(op.input, pairs.rows[place]); };
  const auto gated = [&](int64_t place, float* room) {
    return apply_gates(context.vectors, op.gating, row_of(pairs.gate_up, place), op.down.inputs, room);
  };
  // A std::function takes no memory for a reference.
  run(rest, GroupedLinear{first_of(op.gate_up, op.gate_up_bias, pairs.gate_up), starts, pairs.blocks, std::ref(input)});
  run(rest, GroupedLinear{first_of(op.down, op.down_bias, pairs.results), starts, pairs.blocks, std::ref(gated)});
  for_each_row(context, {.count = op.output.count, .width = op.output.width * chosen},
               [&](int64_t row) { add_results(op, pairs, row); });
}

}  // namespace plimsoll::kernels::cpu
