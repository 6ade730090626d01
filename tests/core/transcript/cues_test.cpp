#include "core/transcript/cues.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <random>
#include <sstream>

#include "core/support/plain_text.hpp"

namespace plimsoll {
namespace {

using Texts = std::vector<std::string>;

constexpr CueLimits kUsual{42, 2, 7000};

Texts texts_of(const std::vector<Cue>& cues) {
  Texts texts;
  for (const Cue& cue : cues) texts.push_back(cue.text);
  return texts;
}

std::string without_spaces(std::string text) {
  std::erase_if(text, [](char byte) { return byte == ' ' || byte == '\n'; });
  return text;
}

TEST(Cues, BreakAtPunctuation) {
  const Segment segment{
      " And so, my fellow Americans, ask not what your country can do for you, ask what you can do for your country.",
      0, 9};
  EXPECT_EQ(texts_of(split_into_cues(segment, kUsual)),
            (Texts{"And so, my fellow Americans,\nask not what your country can do for you,",
                   "ask what you can do for your country."}));
  EXPECT_EQ(texts_of(split_into_cues(segment, {})), Texts{single_line(segment.text)});
}

TEST(Cues, KeepArticlesAndParticlesWithTheirWords) {
  EXPECT_EQ(texts_of(split_into_cues({" seems to have been the first to mention Babylon.", 0, 3}, kUsual)),
            Texts{"seems to have been the first\nto mention Babylon."});
  EXPECT_EQ(texts_of(split_into_cues({"復興契約を交わしたことに焦点を当てています。", 0, 4}, kUsual)),
            Texts{"復興契約を交わしたことに\n焦点を当てています。"});
}

TEST(Cues, FollowTheWordsAndLeaveAPauseEmpty) {
  const std::array<Word, 4> words{{{" we", 1, 1.5}, {" wait", 1.5, 2.25}, {" and", 5, 5.5}, {" go", 5.5, 6.5}}};
  const std::vector<Cue> cues = split_into_cues({" we wait and go", 0, 8, {}, words}, kUsual);
  ASSERT_EQ(texts_of(cues), (Texts{"we wait", "and go"}));
  EXPECT_EQ((std::array{cues[0].start_ms, cues[0].end_ms, cues[1].start_ms, cues[1].end_ms}),
            (std::array<int64_t, 4>{1000, 2250, 5000, 6500}));
}

TEST(Cues, CountWideCharactersTwiceAndKeepMarksWithTheirWords) {
  EXPECT_EQ(texts_of(split_into_cues({"今日は天気がいいので、みんなで公園へ散歩に行きました。", 0, 5}, kUsual)),
            Texts{"今日は天気がいいので、\nみんなで公園へ散歩に行きました。"});
  EXPECT_EQ(texts_of(split_into_cues({"一二三。「四五」", 0, 5}, {6, 0, 0})), Texts{"一二\n三。\n「四\n五」"});
  EXPECT_EQ(texts_of(split_into_cues({" Tu viens demain ?", 0, 5}, {15, 0, 0})), Texts{"Tu viens\ndemain ?"});
}

TEST(Cues, AFewWordsWithoutTimesAreNotSpreadOverALongSegment) {
  const std::vector<Cue> cues = split_into_cues({" Thank you all.", 2, 32}, kUsual);
  ASSERT_EQ(cues.size(), 1);
  EXPECT_EQ(cues[0].end_ms, 9000);
}

TEST(Cues, AnyTextKeepsToAnyLimitsAndLosesNothing) {
  const Texts parts{" a",      " word",   " longer,", " end.", "会議", "。",       "「",
                    " 한국어", "e\u0301", " <i>",     " ?",    "\xFF", " สวัสดีครับ", " " + std::string(50, 'x')};
  std::mt19937 random(1);
  for (int trial = 0; trial < 200; ++trial) {
    const CueLimits limits{static_cast<int64_t>(8 + random() % 40), static_cast<int64_t>(1 + random() % 3),
                           static_cast<int64_t>(1000 + random() % 7000)};
    std::string text;
    std::vector<Word> words;
    double seconds = 0;
    for (auto count = 1 + random() % 60; count > 0; --count) {
      const double start = seconds + (random() % 9 == 0 ? 2 : 0);
      seconds = start + static_cast<double>(random() % 20 == 0 ? 90 : random() % 6) / 10;
      text += words.emplace_back(Word{parts[random() % parts.size()], start, seconds}).text;
    }
    if (trial % 2 == 0) words.clear();
    const std::string label = trial % 3 == 0 ? "[1] " : "";
    std::string all;
    int64_t last_end_ms = 0;
    for (const Cue& cue : split_into_cues({text, 0, seconds, {}, words}, limits, label)) {
      ASSERT_TRUE(cue.text.starts_with(label));
      all += cue.text.substr(label.size());
      EXPECT_TRUE(last_end_ms <= cue.start_ms && cue.start_ms < cue.end_ms) << trial;
      EXPECT_LE(cue.end_ms - cue.start_ms, limits.milliseconds) << trial;
      last_end_ms = cue.end_ms;
      EXPECT_LT(std::ranges::count(cue.text, '\n'), limits.lines) << cue.text;
      std::istringstream lines(cue.text);
      for (std::string line; std::getline(lines, line);) {
        EXPECT_TRUE(!line.empty() && display_columns(line) <= limits.line_columns) << line;
      }
    }
    EXPECT_EQ(without_spaces(all), without_spaces(single_line(text)));
  }
}

}  // namespace
}  // namespace plimsoll
