// What a model with sliding layers holds, and which prefixes it can reuse.
#include <gtest/gtest.h>

#include <algorithm>
#include <numeric>

#include "core/schedule/scheduler.hpp"

namespace plimsoll {
namespace {

constexpr int32_t kPageTokens = 32;
constexpr int32_t kContext = 8192;
constexpr int32_t kStepRows = 128;
constexpr PageGroups kMixed{.full = 1, .sliding = 5, .window = 128};
constexpr PageGroups kAllSliding{.full = 0, .sliding = 1, .window = 128};

SchedulerLimits limits_with(PageGroups groups, int32_t spare_pages) {
  return {.requests = 4,
          .sequences = 4,
          .running = 4,
          .step_rows = kStepRows,
          .context = kContext,
          .pages = static_cast<int32_t>(groups.pages_for(kContext, kStepRows, kPageTokens)) + spare_pages,
          .page_tokens = kPageTokens,
          .prefix_caching = true,
          .groups = groups};
}

// The first `common` tokens are those of every other prompt.
std::vector<int32_t> tokens_with(int32_t common, int32_t theme) {
  std::vector<int32_t> tokens(kContext, theme);
  std::iota(tokens.begin(), tokens.begin() + common, 100);
  return tokens;
}

// Returns how many tokens came from the cache.
int32_t answer(Scheduler& scheduler, const std::vector<int32_t>& tokens, int32_t prompt_tokens,
               int32_t new_tokens = 0) {
  const RequestId request = scheduler.admit(1);
  const SequenceId sequence = scheduler.start(request, prompt_tokens, tokens.data());
  Chunk chunk = scheduler.next_step().chunks.at(0);
  const int32_t reused = chunk.first_position;
  while (!scheduler.is_at_end(chunk)) {
    EXPECT_EQ(chunk.rows, kStepRows);
    chunk = scheduler.next_step().chunks.at(0);
  }
  for (; new_tokens > 0; --new_tokens) {
    scheduler.append(sequence);
    EXPECT_EQ(scheduler.next_step().chunks.at(0).rows, 1);
  }
  scheduler.finish(request);
  return reused;
}

TEST(Windows, TheLeastPoolFillsTheContextInWholeSteps) {
  EXPECT_EQ(limits_with(kMixed, 0).pages, 256 + 5 * 9);
  for (const PageGroups groups : {kMixed, kAllSliding}) {
    Scheduler scheduler(limits_with(groups, 0));
    EXPECT_EQ(answer(scheduler, tokens_with(0, 1), kContext), 0);
    EXPECT_EQ(answer(scheduler, tokens_with(0, 2), 7, kContext - 7), 0);
    EXPECT_EQ(scheduler.preemptions(), 0);
  }
}

TEST(Windows, TheBoundsOfAPoolAreTheInversesOfItsSize) {
  for (const PageGroups groups : {kMixed, kAllSliding, PageGroups{2, 3, 7}, PageGroups()}) {
    for (int64_t pages = groups.count(); pages < 100; ++pages) {
      const int64_t tokens = groups.tokens_in(pages, 40, kPageTokens);
      EXPECT_LE(groups.pages_for(tokens, 40, kPageTokens), pages);
      EXPECT_TRUE(tokens == INT32_MAX || groups.pages_for(tokens + 1, 40, kPageTokens) > pages);
      const int64_t rows = groups.rows_in(pages, tokens, kPageTokens);
      EXPECT_GE(rows, 40);
      EXPECT_LE(groups.pages_for(tokens, rows, kPageTokens), pages);
      EXPECT_TRUE(rows == INT32_MAX || groups.pages_for(tokens, rows + 1, kPageTokens) > pages);
    }
  }
}

TEST(Windows, EachTurnOfAChatResumesAtTheEndOfTheLastAnswer) {
  for (const PageGroups groups : {kMixed, kAllSliding}) {
    Scheduler scheduler(limits_with(groups, 0));
    const std::vector<int32_t> chat = tokens_with(kContext, 0);
    for (int32_t start = 0; start < 8000; start += 800) EXPECT_EQ(answer(scheduler, chat, start + 100, 700), start);
  }
}

// Each answer is longer than what the pool could hold in every layer.
TEST(Windows, AChatWhoseThoughtsAreDroppedResumesNearTheEndOfItsLastPrompt) {
  for (const PageGroups groups : {kMixed, kAllSliding}) {
    Scheduler scheduler(limits_with(groups, 40));
    for (int32_t turn = 1; turn <= 6; ++turn) {
      const int32_t prompt = turn * 640;
      EXPECT_EQ(answer(scheduler, tokens_with(prompt - 2, turn), prompt + 2, 2500), std::max(0, prompt - 640 - 32));
    }
  }
}

TEST(Windows, ASystemPromptIsReusedByTheSecondQuestionAndAfterLongAnswers) {
  for (const PageGroups groups : {kMixed, kAllSliding}) {
    Scheduler scheduler(limits_with(groups, 40));
    EXPECT_EQ(answer(scheduler, tokens_with(3000, 1), 3200, 50), 0);
    for (int32_t theme = 2; theme < 12; ++theme) {
      EXPECT_EQ(answer(scheduler, tokens_with(3000, theme), 3200, 2000), 2976) << theme;
    }
  }
}

TEST(Windows, ASystemPromptBeforeLongDocumentsIsReusedOnceTwoPromptsHavePartedAfterIt) {
  Scheduler scheduler(limits_with(kMixed, 40));
  EXPECT_EQ(answer(scheduler, tokens_with(1000, 1), 5000), 0);
  EXPECT_EQ(answer(scheduler, tokens_with(1000, 2), 5000), kMixed.window);
  for (int32_t theme = 3; theme < 12; ++theme)
    EXPECT_EQ(answer(scheduler, tokens_with(1000, theme), 5000), 992) << theme;
}

TEST(Windows, ASystemPromptWithinTheWindowOutlastsALongDocument) {
  for (const PageGroups groups : {kMixed, kAllSliding}) {
    Scheduler scheduler(limits_with(groups, 40));
    EXPECT_EQ(answer(scheduler, tokens_with(100, 1), 5000), 0);
    for (int32_t theme = 2; theme < 12; ++theme)
      EXPECT_EQ(answer(scheduler, tokens_with(100, theme), 5000), 96) << theme;
  }
}

TEST(Windows, AnImageAsLongAsAStepFitsAnywhereInTheLeastPool) {
  SchedulerLimits limits = limits_with(kAllSliding, 0);
  limits.keeps_images_whole = true;
  for (int32_t first = 300; first < 300 + kPageTokens; ++first) {
    Scheduler scheduler(limits);
    std::vector<int32_t> tokens(600, 1);
    std::fill_n(tokens.begin() + first, kStepRows, -1);
    scheduler.start(scheduler.admit(1), 600, tokens.data());
    Chunk chunk;
    while (chunk.first_position < first) chunk = scheduler.next_step().chunks.at(0);
    EXPECT_EQ(chunk.first_position, first);
    EXPECT_EQ(chunk.rows, kStepRows);
  }
}

}  // namespace
}  // namespace plimsoll
