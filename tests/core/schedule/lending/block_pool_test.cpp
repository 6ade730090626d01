#include "core/schedule/block_pool.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <list>
#include <map>
#include <vector>

#include "core/schedule/scheduler.hpp"
#include "core/support/bytes.hpp"
#include "tests/support/heap_meter.hpp"

namespace plimsoll {
namespace {

constexpr int32_t kBlockPages = 4;
constexpr int32_t kFloorBlocks = 8;
constexpr SchedulerLimits kLimits{.requests = 64,
                                  .sequences = 64,
                                  .running = 32,
                                  .step_rows = 32,
                                  .context = 256,
                                  .pages = kFloorBlocks * kBlockPages,
                                  .page_tokens = 8,
                                  .prefix_caching = true};

// A model whose answers never end.
class Model {
 public:
  explicit Model(BlockPool* pool) : scheduler(kLimits, {pool, kBlockPages, kFloorBlocks}, [](auto) {}) {}

  // Prompts of one theme are the same.
  RequestId ask(int32_t theme, int32_t tokens) {
    const RequestId request = scheduler.admit(1);
    lengths_[scheduler.start(request, tokens, prompts_.emplace_back(kLimits.context, theme).data())] = tokens;
    return request;
  }

  // Whether a sequence got a token.
  bool step() {
    bool has_token = false;
    for (const Chunk& chunk : scheduler.next_step().chunks) {
      first_position = chunk.first_position;
      if (!scheduler.is_at_end(chunk)) continue;
      has_token = true;
      if (++lengths_[chunk.sequence] <= kLimits.context) scheduler.append(chunk.sequence);
    }
    return has_token;
  }

  // Returns how many of the prompt's tokens were cached.
  int32_t answer(int32_t theme, int32_t tokens) {
    const RequestId request = ask(theme, tokens);
    bool has_token = step();
    const int32_t cached_tokens = first_position;
    while (!has_token) has_token = step();
    scheduler.finish(request);
    return cached_tokens;
  }

  int32_t held_pages() const { return scheduler.page_pool().held_pages(); }

  Scheduler scheduler;
  int32_t first_position = 0;  // Of the last chunk.

 private:
  std::list<std::vector<int32_t>> prompts_;
  std::map<SequenceId, int32_t> lengths_;
};

// Returns the most pages that it has held.
int32_t flood(Model& model) {
  for (int32_t theme = 0; theme < 32; ++theme) model.ask(theme, 24);
  int32_t most = 0;
  for (int32_t step = 0; step < 40; ++step) {
    model.step();
    most = std::max(most, model.held_pages());
  }
  return most;
}

// With a turn of the other model before each.
int32_t steps_to_first_token(Model& model, Model& other, int32_t tokens) {
  model.ask(100, tokens);
  for (int32_t steps = 1;; ++steps) {
    other.step();
    if (model.step()) return steps;
  }
}

TEST(BlockPool, ABusyModelHoldsTheFloorOfAnIdleOneToo) {
  Model alone(nullptr);
  EXPECT_EQ(flood(alone), kLimits.pages);

  BlockPool pool(2 * kFloorBlocks);
  Model busy(&pool);
  const Model idle(&pool);
  EXPECT_EQ(flood(busy), 2 * kLimits.pages);
  EXPECT_EQ(idle.scheduler.free_pages(), kLimits.pages);
}

TEST(BlockPool, AModelThatWakesHasItsFirstTokenInAsFewStepsAsAlone) {
  for (const int32_t tokens : {1, 40, kLimits.context}) {
    BlockPool pool(2 * kFloorBlocks);
    Model busy(&pool);
    Model woken(&pool);
    flood(busy);
    ASSERT_GT(busy.held_pages(), 2 * kLimits.pages * 7 / 8);
    EXPECT_EQ(steps_to_first_token(woken, busy, tokens), divide_up(tokens, kLimits.step_rows));
    EXPECT_EQ(woken.scheduler.preemptions(), 0);
    // The borrower gave up no more than whole blocks and a whole sequence of up to 10 pages.
    EXPECT_GT(busy.held_pages() + round_up(woken.held_pages(), kBlockPages), 2 * kLimits.pages - 10);
  }
}

TEST(BlockPool, ThePrefixThatAnyModelUsedLeastRecentlyGoesFirst) {
  constexpr int32_t kTokens = 129;  // Four blocks are cached, of the sixteen.
  BlockPool pool(2 * kFloorBlocks);
  Model first(&pool);
  Model second(&pool);
  first.answer(0, kTokens);
  second.answer(1, kTokens);
  second.answer(2, kTokens);
  EXPECT_EQ(first.answer(0, kTokens), kTokens - 1);
  first.answer(3, kTokens);
  first.answer(4, kTokens);
  EXPECT_EQ(first.answer(0, kTokens), kTokens - 1);
  EXPECT_EQ(first.answer(3, kTokens), kTokens - 1);
  EXPECT_GT(first.scheduler.page_pool().cached_pages(), kLimits.pages);
  EXPECT_GT(second.answer(2, kTokens), 0);
  EXPECT_EQ(second.answer(1, kTokens), 0);
}

TEST(BlockPool, TheTablesOfAMemberAreWhatItSays) {
  BlockPool pool(5000);
  const testing::HeapMeter heap;
  const Scheduler scheduler(kLimits, {&pool, kBlockPages, kFloorBlocks}, [](auto) {});
  const int64_t planned_bytes = Scheduler::memory_bytes(kLimits, pool.blocks(), kBlockPages);
  EXPECT_LE(heap.peak_bytes(), planned_bytes);
  EXPECT_LE(planned_bytes, heap.asked_bytes() + 84 * kKiB);
}

}  // namespace
}  // namespace plimsoll
