#include "tests/kernels/rig.hpp"
#include "tests/kernels/test_mixture.hpp"

namespace plimsoll::kernels {
namespace {

class CpuExperts : public CpuTest {};
PLIMSOLL_ON_EACH_INSTRUCTION_SET(CpuExperts);

class ExpertsLikeAvx2 : public LikeAvx2Test {};
PLIMSOLL_ON_EACH_SET_AFTER_AVX2(ExpertsLikeAvx2);

constexpr float kTolerance = 2e-3F;

TEST_P(CpuExperts, MatchTheReferenceInEveryFormat) {
  for (const WeightFormat format : kExpertFormats) {
    for (const TestMixture& mixture : {TestMixture{format}, TestMixture::unusual(format)}) {
      const Floats input = random_floats(13 * mixture.width, 1);
      const Floats scores = random_floats(13 * mixture.experts, 8, 2);
      EXPECT_TRUE(are_close(mixture.run(cpu(), input, scores), mixture.run(Rig(), input, scores), kTolerance))
          << mixture;
    }
  }
}

// With equal scores every row takes the first experts, which then have several blocks of rows.
TEST_P(CpuExperts, GiveARowTheSameBitsAloneAndInAnyBatchOnAnyThreads) {
  constexpr int64_t kRows = 151;
  for (const WeightFormat format : kExpertFormats) {
    const TestMixture mixture{.format = format, .width = 32, .hidden = 64, .routing = {.chosen = 3}};
    const Floats input = random_floats(kRows * mixture.width, 1);
    for (const float spread : {2.0F, 0.0F}) {
      const Floats scores = random_floats(kRows * mixture.experts, 8, spread);
      const Floats together = mixture.run(cpu(3), input, scores);
      for (const auto& [first, rows] : {std::pair{0, 1}, {150, 1}, {70, 9}}) {
        const Floats alone = mixture.run(cpu(1), slice(input, first * mixture.width, rows * mixture.width),
                                         slice(scores, first * mixture.experts, rows * mixture.experts));
        EXPECT_TRUE(have_same_bits(alone, slice(together, first * mixture.width, rows * mixture.width))) << mixture;
      }
    }
  }
}

TEST_P(CpuExperts, UseOnlyTheChosenAndTakeNanLast) {
  const TestMixture mixture;
  const Floats input = random_floats(mixture.width, 1);
  const Floats scores = {kNan, 1, -3, 1, 1, kNan};
  Rig rig = cpu();
  const Experts op = mixture.with_rows(rig, mixture.load(rig), input, scores);
  for (const Matrix& matrix : {op.gate_up, op.down}) {
    const int64_t bytes = rig.device().sizing().matrix_bytes(matrix) / mixture.experts;
    for (const int64_t unchosen : {0, 2, 4, 5})
      std::memset(pointer_to<void>(matrix.data + unchosen * bytes), 0xFF, bytes);
  }
  EXPECT_TRUE(are_close(rig.output_of(op), mixture.run(Rig(), input, {0, 1, 0, 1, 0, 0}), kTolerance));
}

TEST_P(ExpertsLikeAvx2, WithMxfp4) {
  const TestMixture mixture{WeightFormat::mxfp4};
  for (const int64_t rows : {1, 40}) {
    const Floats input = random_floats(rows * mixture.width, 1);
    const Floats scores = random_floats(rows * mixture.experts, 8);
    EXPECT_TRUE(have_same_bits(mixture.run(cpu(), input, scores), mixture.run(avx2(), input, scores)));
  }
}

}  // namespace
}  // namespace plimsoll::kernels
