#include <gtest/gtest.h>

#include <numeric>
#include <vector>

#include "core/schedule/draft_policy.hpp"
#include "core/schedule/prompt_lookup.hpp"

namespace plimsoll {
namespace {

PromptLookup::Cursor look_up(const std::vector<int32_t>& tokens, int32_t least, int32_t most) {
  PromptLookup lookup(1024, least, most);
  PromptLookup::Cursor cursor;
  lookup.advance(cursor, 0, tokens, static_cast<int32_t>(tokens.size()));
  return cursor;
}

TEST(PromptLookup, TheLongestMatchBeatsTheLatest) {
  const std::vector<int32_t> tokens{9, 1, 2, 3, 4, 50, 8, 3, 4, 60, 7, 4, 70, 1, 2, 3, 4};
  EXPECT_EQ(tokens[look_up(tokens, 1, 4).source()], 50);
  EXPECT_EQ(tokens[look_up(tokens, 1, 2).source()], 60);
  EXPECT_EQ(tokens[look_up(tokens, 1, 1).source()], 70);
  EXPECT_EQ(look_up(tokens, 5, 6).chance(0), 0);
}

TEST(PromptLookup, ACopyOfALongTextGoesOnPastAReplacedToken) {
  constexpr int32_t kPrompt = 100'000;
  std::vector<int32_t> tokens(kPrompt);
  std::iota(tokens.begin(), tokens.end(), 0);
  PromptLookup lookup(kPrompt, 1, 4);
  PromptLookup::Cursor cursor;
  int32_t right = 0;
  for (int32_t next = 10; next < 110; ++next) {
    lookup.advance(cursor, 7, tokens, kPrompt);
    const int32_t token = next == 60 ? kPrompt : next;
    right += cursor.chance(0) > 0 && tokens[cursor.source()] == token ? 1 : 0;
    tokens.push_back(token);
  }
  EXPECT_GE(right, 94);
  EXPECT_GT(cursor.chance(0), 0.9F);
}

TEST(PromptLookup, TheEntriesOfAnEndedSequenceMisleadNobody) {
  PromptLookup lookup(1024, 2, 2);
  PromptLookup::Cursor first;
  PromptLookup::Cursor second;
  lookup.advance(first, 0, std::vector{7, 1, 2, 3, 4, 5, 6}, 7);
  const std::vector tokens{8, 8, 9, 1, 2, 5, 6};
  for (size_t known = 4; known <= tokens.size(); ++known) {
    lookup.advance(second, 0, std::span(tokens).first(known), 4);
    EXPECT_EQ(second.chance(0), 0);
  }
}

int32_t rows_for(int32_t sequences, float chance, const DraftCosts& costs, int32_t room_rows = 1000) {
  DraftWish wish{.most = 7};
  wish.chances.fill(chance);
  std::vector wishes(sequences, wish);
  const int32_t rows = size_drafts(wishes, costs, sequences, room_rows);
  for (const DraftWish& each : wishes) room_rows -= each.tokens;
  EXPECT_GE(room_rows, 0);
  return rows;
}

TEST(DraftPolicy, TheFullerTheBatchTheSurerADraftMustBe) {
  constexpr DraftCosts kCpu{.row = 0.2F};
  EXPECT_EQ(rows_for(1, 0.15F, kCpu), 0);
  EXPECT_EQ(rows_for(1, 0.4F, kCpu), 1);
  EXPECT_EQ(rows_for(1, 0.97F, kCpu), 7);
  EXPECT_EQ(rows_for(16, 0.7F, kCpu), 0);
  EXPECT_EQ(rows_for(16, 0.88F, kCpu), 16);
  EXPECT_EQ(rows_for(64, 0.9F, kCpu), 0);
  EXPECT_EQ(rows_for(2, 0.97F, kCpu, 5), 5);
}

TEST(DraftPolicy, DraftsMustEarnWhatTheyCostBesideTheirRows) {
  EXPECT_GT(rows_for(1, 0.3F, {.row = 0.02F}), 0);
  EXPECT_EQ(rows_for(1, 0.3F, {.row = 0.02F, .overhead = 0.6F}), 0);
  EXPECT_GT(rows_for(1, 0.6F, {.row = 0.02F, .overhead = 0.6F}), 2);
  EXPECT_EQ(rows_for(1, 0.5F, {.row = 0.2F, .draft_step = 0.4F}), 0);
}

}  // namespace
}  // namespace plimsoll
