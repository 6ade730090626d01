#include "alignment.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <stdexcept>

namespace plimsoll::whisper {
namespace {

constexpr int64_t kMedianReach = 3;

// Rows are tokens, and columns are ticks.
struct Grid {
  float* cells;
  int64_t rows;
  int64_t columns;

  float& at(int64_t row, int64_t column) const { return cells[row * columns + column]; }
};

// A tick matters by which tokens attend to it more than the others do.
void standardise_columns(const Grid& grid) {
  const auto rows = static_cast<double>(grid.rows);
  for (int64_t column = 0; column < grid.columns; ++column) {
    double sum = 0;
    double squares = 0;
    for (int64_t row = 0; row < grid.rows; ++row) {
      const double weight = grid.at(row, column);
      sum += weight;
      squares += weight * weight;
    }
    const double mean = sum / rows;
    const double variance = squares / rows - mean * mean;
    const double scale = variance > 0 ? 1 / std::sqrt(variance) : 0;
    for (int64_t row = 0; row < grid.rows; ++row)
      grid.at(row, column) = static_cast<float>((grid.at(row, column) - mean) * scale);
  }
}

void subtract_running_median(const Grid& from, const Grid& weights) {
  const int64_t last = weights.columns - 1;
  const auto mirrored = [&](int64_t column) { return std::max<int64_t>(0, last - std::abs(last - std::abs(column))); };
  std::array<float, 2 * kMedianReach + 1> near{};
  for (int64_t row = 0; row < weights.rows; ++row) {
    for (int64_t column = 0; column <= last; ++column) {
      for (int64_t i = 0; i < std::ssize(near); ++i) near[i] = weights.at(row, mirrored(column + i - kMedianReach));
      // Passes of a bubble sort, which has no branches, until the middle is in place.
      for (int64_t end = 2 * kMedianReach; end >= kMedianReach; --end) {
        for (int64_t i = 0; i < end; ++i) {
          const float lower = std::min(near[i], near[i + 1]);
          near[i + 1] = std::max(near[i], near[i + 1]);
          near[i] = lower;
        }
      }
      from.at(row, column) -= near[kMedianReach];
    }
  }
}

struct Cell {
  int64_t row;
  int64_t column;
};

float total_at(const Grid& totals, Cell cell) {
  if (cell.row < 0 && cell.column < 0) return 0;
  return cell.row < 0 || cell.column < 0 ? std::numeric_limits<float>::infinity() : totals.at(cell.row, cell.column);
}

Cell cheapest_predecessor(const Grid& totals, Cell cell) {
  Cell best{cell.row, cell.column - 1};
  for (const Cell other : {Cell{cell.row - 1, cell.column}, Cell{cell.row - 1, cell.column - 1}}) {
    if (total_at(totals, other) < total_at(totals, best)) best = other;
  }
  return best;
}

// The cheapest path from corner to corner that never goes back. The costs become running totals.
void warp(const Grid& costs, std::span<int32_t> start_ticks) {
  for (int64_t row = 0; row < costs.rows; ++row) {
    for (int64_t column = 0; column < costs.columns; ++column) {
      costs.at(row, column) += total_at(costs, cheapest_predecessor(costs, {row, column}));
    }
  }
  std::fill(start_ticks.begin(), start_ticks.end(), 0);
  for (Cell cell{costs.rows - 1, costs.columns - 1}; cell.row >= 0 && cell.column >= 0;
       cell = cheapest_predecessor(costs, cell)) {
    start_ticks[cell.row] = static_cast<int32_t>(cell.column);
  }
}

}  // namespace

int64_t alignment_workspace_bytes(int64_t tokens, int64_t ticks) { return tokens * ticks * int64_t{sizeof(float)}; }

void align(const plimsoll_attention& attention, int32_t first_position, int32_t ticks, std::span<int32_t> start_ticks) {
  const auto rows = static_cast<int32_t>(start_ticks.size());
  if (static_cast<size_t>(alignment_workspace_bytes(rows, ticks)) > attention.workspace_bytes) {
    throw std::runtime_error("the alignment does not fit in its workspace");
  }
  const Grid costs{static_cast<float*>(attention.workspace), rows, ticks};
  std::fill_n(costs.cells, costs.rows * costs.columns, 0.0F);
  for (int32_t head = 0; head < attention.head_count; ++head) {
    const Grid weights{attention.weights(attention.context, head, first_position, rows, ticks), rows, ticks};
    if (weights.cells == nullptr) throw std::runtime_error("the engine did not give an alignment head");
    standardise_columns(weights);
    subtract_running_median(costs, weights);
  }
  warp(costs, start_ticks);
}

}  // namespace plimsoll::whisper
