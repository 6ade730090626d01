#include <algorithm>
#include <numeric>

#include "tests/kernels/rig.hpp"

namespace plimsoll::kernels {
namespace {

enum class Cache : uint8_t { f16, int8, int16 };
constexpr std::array kCaches = {Cache::f16, Cache::int8, Cache::int16};

// In integers, all of attention loses no more than rounding its output to BF16 would.
float tolerance_of(Cache cache) { return cache == Cache::f16 ? 1e-5F : 0x1p-9F; }

struct Heads {
  int64_t query = 0;
  int64_t kv = 0;
  int64_t width = 0;
  Cache cache = Cache::f16;
  int64_t sliding_window = 0;
  float soft_cap = 0;
  bool has_sinks = false;
};

std::ostream& operator<<(std::ostream& stream, const Heads& heads) {
  return stream << heads.query << " heads on " << heads.kv << ", width " << heads.width << ", cache "
                << static_cast<int>(heads.cache) << ", sliding window " << heads.sliding_window;
}

std::vector<int32_t> shuffled_pages(int64_t tokens, unsigned seed) {
  std::vector<int32_t> pages(divide_up(tokens, kPageTokens));
  std::iota(pages.begin(), pages.end(), 0);
  std::shuffle(pages.begin(), pages.end(), std::minstd_rand(seed));
  return pages;
}

// One sequence, with a query, a key and a value for each token, stored in the given pages of an unwritten cache.
class Sequence {
 public:
  Sequence(Rig rig, Heads heads, int64_t tokens, std::vector<int32_t> pages = {9, 2, 14, 3, 4, 0, 15, 7, 11, 6})
      : rig_(std::move(rig)),
        heads_(heads),
        pages_(std::move(pages)),
        cache_(rig_.cache(std::max<int64_t>(16, std::ssize(pages_)), heads.kv, heads.width,
                          heads.cache == Cache::int8 ? KvFormat::int8 : KvFormat::f16, heads.cache == Cache::int16)),
        queries_(random_floats(tokens * query_width(), 1, 3)) {
    store(0, random_floats(tokens * kv_width(), 2, 2), random_floats(tokens * kv_width(), 3));
  }

  int64_t query_width() const { return heads_.query * heads_.width; }
  int64_t kv_width() const { return heads_.kv * heads_.width; }

  void store(int64_t first_token, const Floats& keys, const Floats& values) {
    std::vector<int32_t> slots;
    for (int64_t t = first_token; t < first_token + std::ssize(keys) / kv_width(); ++t) {
      slots.push_back(static_cast<int32_t>(pages_[t / kPageTokens] * kPageTokens + t % kPageTokens));
    }
    rig_.run(StoreKv{rig_.rows(keys, kv_width()), rig_.rows(values, kv_width(), 1), rig_.upload(slots), cache_});
  }

  void move_page(int64_t index, int32_t to) {
    rig_.run(CopyPage{cache_, pages_[index], to});
    store(index * kPageTokens, Floats(kPageTokens * kv_width(), kNan), Floats(kPageTokens * kv_width(), kNan));
    pages_[index] = to;
  }

  // The outputs from `first_token` on, in spans of the given lengths. Unless causal, each sees `tokens`.
  Floats attend(bool causal, int32_t tokens, int32_t first_token, const std::vector<int32_t>& span_rows) {
    std::vector<AttentionSpan> spans;
    std::vector<int32_t> block_table;
    int32_t rows = 0;
    for (const int32_t length : span_rows) {
      spans.push_back(
          {rows, length, causal ? first_token + rows + length : tokens, static_cast<int32_t>(block_table.size())});
      block_table.insert(block_table.end(), pages_.begin(),
                         pages_.begin() + divide_up(spans.back().tokens, kPageTokens));
      if (causal && heads_.sliding_window > 0) {
        const int64_t first_seen = std::max<int64_t>(0, first_token + rows + 1 - heads_.sliding_window);
        std::fill_n(block_table.begin() + spans.back().first_page, first_seen / kPageTokens, kReleasedPage);
      }
      rows += length;
    }
    const Floats queries = slice(queries_, first_token * query_width(), rows * query_width());
    return rig_.output_of(
        Attention{.queries = rig_.rows(queries, query_width()),
                  .heads = heads_.query,
                  .scale = scale(),
                  .causal = causal,
                  .cache = cache_,
                  .spans = rig_.upload(spans),
                  .span_count = std::ssize(spans),
                  .block_table = rig_.upload(block_table),
                  .output = rig_.blank_rows(rows, query_width()),
                  .sliding_window = heads_.sliding_window,
                  .soft_cap = heads_.soft_cap,
                  .sinks = heads_.has_sinks ? rig_.upload(random_floats(heads_.query, 8, 9)) : Address{}});
  }

  Floats weights(int64_t first_row, int64_t rows, int64_t tokens) {
    const Rows queries = rig_.rows(slice(queries_, first_row * heads_.width, rows * heads_.width), heads_.width);
    return rig_.output_of(
        AttentionWeights{queries, scale(), cache_, heads_.kv - 1, pages_[0], rig_.blank_rows(rows, tokens)});
  }

 private:
  static constexpr int32_t kReleasedPage = std::numeric_limits<int32_t>::max();

  float scale() const { return 1 / std::sqrt(static_cast<float>(heads_.width)); }

  Rig rig_;
  Heads heads_;
  std::vector<int32_t> pages_;
  KvCache cache_;
  Floats queries_;
};

TEST(Reference, CausalAttentionByHand) {
  Sequence sequence(Rig(), {1, 1, 8}, 3);
  Floats values(8, 3);
  values.resize(16, 5);
  values.resize(24, 1e9F);
  sequence.store(0, Floats(24, 1), values);  // Equal keys give the mean, in which the last value has saturated.
  const Floats output = sequence.attend(true, 3, 0, {3});
  EXPECT_TRUE(are_close({output[0], output[8], output[16]}, {3, 4, (3 + 5 + 65504) / 3.0F}, 1e-6F));
}

TEST(Reference, SlidingWindowByHand) {
  Sequence sequence(Rig(), {1, 1, 8, Cache::f16, 2}, 4);
  Floats values;
  for (const float value : {3.0F, 5.0F, 9.0F, 17.0F}) values.resize(values.size() + 8, value);
  sequence.store(0, Floats(32, 1), values);
  const Floats output = sequence.attend(true, 4, 0, {4});
  EXPECT_TRUE(are_close({output[0], output[8], output[16], output[24]}, {3, 4, 7, 13}, 1e-6F));
}

TEST(Reference, Int8RoundsEachValueOnItsOwnScale) {
  Sequence sequence(Rig(), {2, 2, 8, Cache::int8}, 1);
  sequence.store(0, Floats(16, 1), {254, -2.9F, 3.1F, 0.9F, 0, 0, 0, 0, -kInfinity, 400, 0, 0, 0, 0, 0, 0});
  EXPECT_TRUE(are_close(sequence.attend(true, 1, 0, {1}),
                        {254, -2, 4, 0, 0, 0, 0, 0, -65504, 65504 / 127.0F, 0, 0, 0, 0, 0, 0}, 1e-6F));
}

class AttentionOp : public CpuTest {};
PLIMSOLL_ON_EACH_INSTRUCTION_SET(AttentionOp);

TEST_P(AttentionOp, MatchesTheReference) {
  for (const Heads heads : {Heads{2, 2, 64},
                            {6, 2, 24},
                            {1, 1, 8},
                            {2, 1, 256},
                            {2, 1, 512},
                            {2, 2, 64, Cache::int8},
                            {6, 2, 40, Cache::int8},
                            {1, 1, 64, Cache::int16},
                            {6, 2, 8, Cache::int16},
                            {1, 1, 72, Cache::int16}}) {
    for (const int32_t tokens : {1, 7, 32, 128, 129, 301}) {
      Sequence actual(cpu(), heads, tokens);
      Sequence expected(Rig(), heads, tokens);
      for (const bool causal : {false, true}) {
        for (const int32_t rows : {1, std::min(tokens, 5), std::min(tokens, 110)}) {
          EXPECT_TRUE(are_close(actual.attend(causal, tokens, tokens - rows, {rows}),
                                expected.attend(causal, tokens, tokens - rows, {rows}), tolerance_of(heads.cache)))
              << rows << " rows, " << tokens << " tokens, " << heads << ", causal " << causal;
        }
      }
    }
  }
}

TEST_P(AttentionOp, CopesWithScoresFarApart) {
  for (const Cache cache : kCaches) {
    const auto attend = [&](Rig rig) {
      Sequence sequence(std::move(rig), {1, 1, 8, cache}, 700, shuffled_pages(700, 1));
      sequence.store(140, random_floats(16, 4, 1e9F), random_floats(16, 5, 1e9F));
      sequence.store(600, random_floats(16, 6, 1e9F), random_floats(16, 7, 1e9F));
      return sequence.attend(true, 700, 0, {700});
    };
    EXPECT_TRUE(are_close(attend(cpu()), attend(Rig()), tolerance_of(cache)));
  }
}

TEST_P(AttentionOp, AnyShapeSlidingWindowAndChunkingMatchesTheReferenceWithTheSameBits) {
  std::minstd_rand random(1);
  const auto up_to = [&](int32_t most) { return 1 + static_cast<int32_t>(random() % most); };
  for (int trial = 0; trial < 60; ++trial) {
    const int64_t kv_heads = up_to(2);
    const std::array<int64_t, 5> windows = {0, up_to(9), up_to(140), up_to(1200), kPageTokens * up_to(16)};
    const Heads heads = {kv_heads * up_to(7),    kv_heads,           int64_t{8} * up_to(5),
                         kCaches[trial / 3 % 3], windows[trial % 5], trial % 7 < 2 ? 3.0F : 0,
                         trial % 7 % 3 == 1};
    const int32_t tokens = trial % 3 == 0 ? 512 * up_to(2) + up_to(30) : up_to(1300);
    const int32_t rows = std::min(tokens, up_to(60));
    const int32_t first = tokens - rows;
    SCOPED_TRACE(testing::Message() << heads << ", " << rows << " rows of " << tokens);

    const Floats whole = Sequence(cpu(1), heads, tokens, shuffled_pages(tokens, 1)).attend(true, tokens, first, {rows});
    Sequence expected(Rig(), heads, tokens, shuffled_pages(tokens, 2));
    EXPECT_TRUE(are_close(whole, expected.attend(true, tokens, first, {rows}), tolerance_of(heads.cache)));

    Sequence chunked(cpu(3), heads, tokens, shuffled_pages(tokens, 3));
    Floats joined;
    for (int32_t token = first; token < tokens;) {
      const int32_t length = std::min(tokens - token, up_to(up_to(20)));
      const int32_t cut = up_to(length);
      const Floats part = chunked.attend(true, tokens, token, {cut, length - cut});
      joined.insert(joined.end(), part.begin(), part.end());
      token += length;
    }
    EXPECT_TRUE(have_same_bits(joined, whole));
  }
}

class WideAttentionOp : public LikeAvx2Test {};
PLIMSOLL_ON_EACH_SET_AFTER_AVX2(WideAttentionOp);

TEST_P(WideAttentionOp, HasTheBitsOfAvx2) {
  constexpr int32_t kTokens = 701;
  for (const Heads heads :
       {Heads{2, 2, 64}, {3, 1, 88, Cache::f16, 150}, {5, 1, 40, Cache::int8}, {3, 1, 88, Cache::int16, 150}}) {
    for (const bool causal : {false, true}) {
      const auto attend = [&](Rig rig) {
        return Sequence(std::move(rig), heads, kTokens, shuffled_pages(kTokens, 1))
            .attend(causal, kTokens, kTokens - 50, {1, 2, 4, 43});
      };
      EXPECT_TRUE(have_same_bits(attend(cpu()), attend(avx2()))) << heads;
    }
  }
}

TEST_P(AttentionOp, ThreadsShareALongContextAndKeepItsBits) {
  constexpr int32_t kTokens = 6000;
  for (const Heads heads : {Heads{14, 2, 8}, {14, 2, 8, Cache::int8, 5000}}) {
    const auto attend = [&](Rig rig) {
      return Sequence(std::move(rig), heads, kTokens, shuffled_pages(kTokens, 1))
          .attend(true, kTokens, kTokens - 3, {1, 2});
    };
    const Floats alone = attend(cpu(1));
    EXPECT_TRUE(are_close(alone, attend(Rig()), tolerance_of(heads.cache))) << heads;
    for (const int threads : {2, 7}) EXPECT_TRUE(have_same_bits(attend(cpu(threads)), alone)) << heads;
  }
}

TEST_P(AttentionOp, Int8StaysNearF16) {
  const auto attend = [](Cache cache) { return Sequence(cpu(), {4, 2, 64, cache}, 200).attend(true, 200, 0, {200}); };
  EXPECT_TRUE(are_close(attend(Cache::int8), attend(Cache::f16), 0.02F));
}

TEST_P(AttentionOp, ARowHasTheSameBitsInAnySpanOnAnyPagesAndThreads) {
  for (const Heads heads : {Heads{2, 2, 64}, {6, 2, 24}, {6, 2, 40, Cache::int8}, {3, 1, 24, Cache::int16}}) {
    Sequence together(cpu(1), heads, 301, {0, 1, 2, 3, 4, 5, 6, 7, 8, 9});
    Sequence apart(cpu(3), heads, 301);
    for (const bool causal : {false, true}) {
      const Floats whole = together.attend(causal, 301, 0, {301});
      EXPECT_TRUE(have_same_bits(apart.attend(causal, 301, 0, std::vector<int32_t>(301, 1)), whole));
      EXPECT_TRUE(have_same_bits(apart.attend(causal, 301, 0, {2, 0, 3, 7, 113, 5, 24, 25, 122}), whole));
    }
  }
}

TEST_P(AttentionOp, ATokenReachesOnlyTheRowsThatSeeIt) {
  constexpr int32_t kTokens = 150;
  for (const Cache cache : kCaches) {
    for (const int64_t sliding_window : {0, 3, 45}) {
      const Heads heads = {2, 1, 16, cache, sliding_window};
      const Floats clean = Sequence(cpu(), heads, kTokens).attend(true, kTokens, 0, {kTokens});
      for (const int32_t token : {149, 131, 128, 77, 1}) {
        Sequence sequence(cpu(), heads, kTokens);
        sequence.store(token, Floats(sequence.kv_width(), kNan), Floats(sequence.kv_width(), kNan));
        const Floats output = sequence.attend(true, kTokens, 0, {kTokens});
        const int64_t width = sequence.query_width();
        for (int64_t row = 0; row < kTokens; ++row) {
          const bool sees = row >= token && (sliding_window == 0 || row < token + sliding_window);
          ASSERT_TRUE(sees ? std::isnan(output[row * width])
                           : have_same_bits(slice(output, row * width, width), slice(clean, row * width, width)))
              << heads << ", token " << token << ", row " << row;
        }
      }
    }
  }
}

TEST_P(AttentionOp, ACopiedPageServesAsTheOriginal) {
  for (const Cache cache : kCaches) {
    for (const bool on_reference : {false, true}) {
      Sequence sequence(on_reference ? Rig() : cpu(), {3, 3, 24, cache}, 70);
      const Floats before = sequence.attend(true, 70, 60, {10});
      sequence.move_page(1, 1);
      sequence.move_page(2, 13);
      EXPECT_TRUE(have_same_bits(sequence.attend(true, 70, 60, {10}), before));
    }
  }
}

TEST_P(AttentionOp, WeightsMatchTheReferenceAndDoNotDependOnTheBatch) {
  for (const Cache cache : kCaches) {
    for (const int64_t tokens : {1, 33, 101}) {
      Sequence actual(cpu(), {15, 3, 40, cache}, tokens, {5, 6, 7, 8});
      Sequence expected(Rig(), {15, 3, 40, cache}, tokens, {5, 6, 7, 8});
      const Floats weights = actual.weights(0, 15, tokens);
      EXPECT_TRUE(
          are_close(weights, expected.weights(0, 15, tokens), tolerance_of(cache) / (cache == Cache::f16 ? 10 : 1)));
      EXPECT_TRUE(have_same_bits(actual.weights(8, 1, tokens), slice(weights, 8 * tokens, tokens)));
    }
  }
}

}  // namespace
}  // namespace plimsoll::kernels
