#include "core/runtime/offloaded_ops.hpp"

#include <gtest/gtest.h>

#include <cmath>

#include "core/memory/offload.hpp"
#include "kernels/elements.hpp"
#include "kernels/reference/reference_device.hpp"

namespace plimsoll {
namespace {

using kernels::DataType;
using kernels::Rows;

constexpr int64_t kWidth = 48;
// More than cross at once, and the last piece starts inside a row.
constexpr int64_t kRows = kCrossingElements / kWidth + 7;
constexpr float kUntouched = 77;

float made_up(int64_t row, int64_t column) { return static_cast<float>((row * 7 + column * 3) % 31 - 15) / 8; }

// The reference stands in for the GPU, so its tensors can be read where they lie.
class OffloadedOpsTest : public testing::TestWithParam<std::tuple<DataType, int64_t>> {
 protected:
  Rows filled_rows(DataType stored) {
    const int64_t stride = kWidth + std::get<1>(GetParam());
    const Rows rows{gpu->allocate(kRows * stride * element_bytes(stored)), kRows, kWidth, stride, stored};
    for (int64_t i = 0; i < kRows * stride; ++i) {
      set_element(rows, i / stride, i % stride, i % stride < kWidth ? made_up(i / stride, i % stride) : kUntouched);
    }
    return rows;
  }

  // Output i is input i + shift, for each shift in turn.
  kernels::Matrix shifts(std::initializer_list<int64_t> all) {
    std::vector<float> weights;
    for (const int64_t shift : all) {
      for (int64_t i = 0; i < kWidth * kWidth; ++i) weights.push_back(i % kWidth == (i / kWidth + shift) % kWidth);
    }
    kernels::Matrix matrix{.outputs = std::ssize(weights) / kWidth, .inputs = kWidth};
    matrix.data = ops.cpus().allocate(ops.cpus().sizing().matrix_bytes(matrix));
    ops.cpus().load_rows(matrix, 0, weights);
    return matrix;
  }

  void run(Instruction instruction) {
    rooms.workspace = ops.cpus().allocate(ops.cpus().sizing().workspace_bytes(as_host_op(instruction.op, rooms)));
    ops.run(instruction, instruction.op, rooms);
  }

  template <class Expected>
  static void expect(const Rows& rows, const Expected& expected) {
    for (int64_t i = 0; i < kRows * rows.stride; ++i) {
      const int64_t row = i / rows.stride;
      const int64_t column = i % rows.stride;
      const float wanted = column < kWidth ? kernels::rounded(expected(row, column), rows.type) : kUntouched;
      ASSERT_EQ(kernels::element(rows, row, column), wanted) << row << ", " << column;
    }
  }

  DataType type = std::get<0>(GetParam());
  std::unique_ptr<kernels::Device> gpu = kernels::make_reference_device(true);
  OffloadedOps ops{*gpu, 2};
  HostRooms rooms{ops.cpus().allocate(kRows * kWidth * 4), ops.cpus().allocate(kRows* kWidth * 8),
                  ops.cpus().allocate(kRows* kWidth * 4)};
};

TEST_P(OffloadedOpsTest, EveryElementCrossesBothWays) {
  const Rows output = filled_rows(type);
  run({kernels::Linear{.input = filled_rows(type), .weights = shifts({1}), .output = output}});
  expect(output, [](int64_t row, int64_t column) { return made_up(row, (column + 1) % kWidth); });
}

TEST_P(OffloadedOpsTest, AGatedProductStaysOnTheHostForTheMatmulThatAddsItToTheResidual) {
  const Rows product = filled_rows(type);
  const Rows residual = filled_rows(DataType::f32);
  run({.op = kernels::Linear{.input = filled_rows(type),
                             .weights = shifts({1, 2}),
                             .activation = kernels::Activation::relu,
                             .output = product,
                             .is_gated = true},
       .keeps_output = true});
  run({.op = kernels::Linear{.input = product, .weights = shifts({0}), .residual = residual, .output = residual},
       .has_host_input = true});
  expect(product, made_up);
  expect(residual, [](int64_t row, int64_t column) {
    return made_up(row, column) +
           std::fmax(made_up(row, (column + 1) % kWidth), 0.0F) * made_up(row, (column + 2) % kWidth);
  });
}

INSTANTIATE_TEST_SUITE_P(TypesAndGaps, OffloadedOpsTest,
                         testing::Combine(testing::Values(DataType::f32, DataType::f16, DataType::bf16),
                                          testing::Values(int64_t{0}, int64_t{5})));

}  // namespace
}  // namespace plimsoll
