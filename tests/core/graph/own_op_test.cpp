#include "core/graph/own_op.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <functional>

#include "tests/kernels/rig.hpp"
#include "tests/support/scratch_folder.hpp"
#include "tests/support/toy_model.hpp"

namespace plimsoll {
namespace {

constexpr int64_t kWidth = 32;

// The greatest values of the first input, each plus the second input's first value, times a weight, plus a weight.
void greatest(const sdk::Row& row) noexcept {
  const std::span<float> sorted = row.workspace<float>();
  std::ranges::copy(row.input(0), sorted.begin());
  std::ranges::sort(sorted, std::greater());
  for (size_t i = 0; i < row.output().size(); ++i) {
    row.output()[i] = (sorted[i] + row.input(1)[0]) * row.weight(0)[i] + row.weight(1)[0];
  }
}

using Change = std::function<void(sdk::OwnOp&, const sdk::Model&)>;

const Change* current_change = nullptr;

void describe(sdk::Model& model) {
  const sdk::Weights w = model.weights();
  const sdk::Decoder step = model.decoder({.max_context = 100});
  const sdk::Value x = embed(step.tokens(), w["tokens"], {50, kWidth});
  sdk::OwnOp op{.name = "greatest",
                .inputs = {self_attention(x, x, x, 4), columns(x, 3, 1)},
                .weights = {w.tensor("gain", {2}), w.constants(std::array{0.5F})},
                .width = 2,
                .workspace_bytes = kWidth * sizeof(float)};
  (*current_change)(op, model);
  step.predict(sdk::own_op<greatest>(op), w["head"], 50);
}

ModelSpec record_with(const Change& change) {
  current_change = &change;
  return testing::record_toy_text<describe>();
}

std::string fault_of(const Change& change) {
  return testing::message_of([&] { record_with(change); });
}

TEST(OwnOp, AFaultyOneIsRefusedByName) {
  using Op = sdk::OwnOp;
  using Model = const sdk::Model;
  EXPECT_EQ(fault_of([](Op& op, Model&) { op.name = ""; }),
            "an own op: its name must be 1 to 64 letters, digits, '_' or '.'");
  EXPECT_EQ(fault_of([](Op& op, Model&) { op.inputs.clear(); }), "the own op greatest has no input");
  EXPECT_EQ(fault_of([](Op& op, Model&) { op.inputs.assign(4, sdk::Value(op.inputs[0])); }),
            "greatest: an own op has at most 3 inputs and 8 weights");
  EXPECT_EQ(fault_of([](Op& op, Model&) { op.weights.assign(9, +op.weights[0]); }),
            "greatest: an own op has at most 3 inputs and 8 weights");
  EXPECT_EQ(fault_of([](Op& op, Model&) { op.width = 0; }), "greatest: its width is 0, but must be from 1 to 16777216");
  EXPECT_EQ(fault_of([](Op& op, Model&) { op.workspace_bytes = (size_t{1} << 30) + 1; }),
            "greatest: its workspace is 1073741825 bytes, but must be at most 1073741824");
  EXPECT_EQ(fault_of([](Op& op, Model& model) {
              op.weights[0] = model.weights().tensor("matrix", {2, 2});
            }),
            "greatest: matrix must have 1 dimensions");
  EXPECT_EQ(fault_of([](Op& op, Model& model) {
              op.inputs[1] = model.audio_encoder({16'000, 400, 160, 16, 10});
            }),
            "greatest: its inputs must have the same rows");
}

TEST(OwnOp, EachThreadHasAWorkspaceOfItsOwn) {
  const ModelSpec spec = record_with([](sdk::OwnOp&, const sdk::Model&) {});
  EXPECT_EQ(first_own_op(spec), "greatest");
  EXPECT_EQ(first_own_op(testing::record_toy_text()), std::nullopt);

  constexpr int64_t kRows = 500;
  const kernels::Floats first = kernels::random_floats(kRows * kWidth, 1);
  const kernels::Floats second = kernels::random_floats(kRows, 2);
  kernels::Floats expected;
  for (int64_t row = 0; row < kRows; ++row) {
    kernels::Floats sorted(first.begin() + row * kWidth, first.begin() + (row + 1) * kWidth);
    std::ranges::sort(sorted);
    expected.push_back((sorted[kWidth - 1] + second[row]) * 2 + 7);
    expected.push_back((sorted[kWidth - 2] + second[row]) * -4 + 7);
  }
  const auto run = [&](kernels::Rig rig) {
    return rig.output_of(kernels::MapRows{spec.decoder.nodes.back().function.get(),
                                          {rig.rows(first, kWidth), rig.rows(second, 1)},
                                          rig.upload(kernels::Floats{2, -4, 7}),
                                          rig.blank_rows(kRows, 2)});
  };
  EXPECT_EQ(run(kernels::Rig()), expected);
  for (const int threads : {1, 4}) EXPECT_EQ(run(kernels::Rig({.threads = threads})), expected);
}

}  // namespace
}  // namespace plimsoll
