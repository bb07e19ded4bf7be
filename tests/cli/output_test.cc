#include <gmock/gmock.h>

#include <limits>

#include "absl/strings/str_split.h"
#include "cli/terminal/display.h"
#include "cli/terminal/output_lines.h"
#include "cli/terminal/terminal.h"
#include "cli/views/plot.h"

namespace muster::cli {
namespace {

using testing::ElementsAre;
using testing::EndsWith;
using testing::HasSubstr;

const int kWithoutColour = ::setenv("NO_COLOR", "1", 1);

v1::LogChunk Chunk(int rank, std::string_view data, int world_size = 2) {
  v1::LogChunk chunk;
  chunk.set_world_size(world_size);
  chunk.set_rank(rank);
  chunk.set_data(data);
  return chunk;
}

// Also checks that it does not matter where the chunks are cut.
std::string Shown(const std::vector<std::pair<int, std::string>>& writes,
                  const OutputLines::Options& options = {}) {
  OutputLines whole(options);
  OutputLines bytewise(options);
  std::string text;
  std::string text_of_bytes;
  for (const auto& [rank, data] : writes) {
    text += whole.Add(Chunk(rank, data), absl::UnixEpoch());
    for (const char& byte : data) {
      text_of_bytes += bytewise.Add(Chunk(rank, {&byte, 1}), absl::UnixEpoch());
    }
  }
  text += whole.Flush();
  EXPECT_EQ(text, text_of_bytes + bytewise.Flush());
  return text;
}

std::string AtTerminal(const std::string& data) {
  return Shown({{0, data}}, {.shows_one_rank = true, .is_for_terminal = true});
}

TEST(OutputLines, KeepsEachRanksLinesWhole) {
  EXPECT_EQ(Shown({{0, "a"}, {1, "b\nc"}, {0, "d\n\n"}}), "[1] b\n[0] ad\n[0] \n[1] c\n");
  EXPECT_EQ(Shown({{0, "a\r\n\r\nb\r\r\n"}}), "[0] a\n[0] \n[0] b\n");
  EXPECT_EQ(Shown({{0, "\033[31m\xff\033[1\n\033"}}), "[0] \033[31m\xff\033[1\n[0] \033\n");
}

TEST(OutputLines, PassesALoneRanksBytesUnchanged) {
  std::string bytes;
  for (int i = 0; i < 256; ++i) bytes += static_cast<char>(i);
  EXPECT_EQ(OutputLines({}).Add(Chunk(0, bytes, /*world_size=*/1), absl::UnixEpoch()), bytes);
  EXPECT_EQ(Shown({{1, bytes}}, {.shows_one_rank = true}), bytes);
}

TEST(OutputLines, KeepsWhatABarSaysLast) {
  EXPECT_EQ(Shown({{0, "\r1%"}, {1, "\r1%"}, {0, "\r2%"}, {1, "\r3%\n"}, {0, "\r4%\r"}}),
            "[1] 3%\n[0] 4%\n");
  // As tqdm.write does it.
  EXPECT_EQ(Shown({{0, "\r1%\r  \rloss 2\n\r2%\n"}}), "[0] loss 2\n[0] 2%\n");
}

TEST(OutputLines, NestedBarsMakeNoLineForEachUpdate) {
  std::string text = "\rtrain 1%";
  for (int i = 0; i < 100; ++i) absl::StrAppend(&text, "\n\reval ", i, "%\033[A");
  text += "\n\r        \033[A\r         \rloss 2\n\rtrain 2%\n";
  EXPECT_EQ(Shown({{0, text}}), "[0] train 1%\n[0] loss 2\n[0] train 2%\n");
}

TEST(OutputLines, PrintsALastingBarNowAndThen) {
  OutputLines lines({});
  std::string text;
  for (int second = 0; second < 70; ++second) {
    text += lines.Add(Chunk(0, absl::StrCat("\r", second, "%")), absl::FromUnixSeconds(second));
  }
  EXPECT_EQ(text, "[0] 30%\n[0] 60%\n");
}

TEST(OutputLines, OffersEachRanksBarToATerminal) {
  OutputLines lines({.is_for_terminal = true, .shows_unfinished = true});
  for (const auto& chunk : {Chunk(1, "\r5%"), Chunk(0, "\r1%\r2%"), Chunk(1, "\r6%\033[2J")}) {
    EXPECT_EQ(lines.Add(chunk, absl::Now()), "");
  }
  EXPECT_THAT(lines.Unfinished(8), ElementsAre("[0] 2%", "[1] 6%"));
  EXPECT_THAT(lines.Unfinished(1), ElementsAre("[0] 2%"));
}

TEST(OutputLines, HoldsAboutAMebibyteOfALineWithoutEnd) {
  OutputLines lines({});
  const v1::LogChunk chunk = Chunk(0, std::string(100'000, 'x'));
  int64_t shown = 0;
  for (int i = 0; i < 30; ++i) shown += std::ranges::count(lines.Add(chunk, absl::Now()), 'x');
  EXPECT_GE(shown, 3'000'000 - (1 << 20));
  EXPECT_EQ(shown + std::ranges::count(lines.Flush(), 'x'), 3'000'000);
}

TEST(TerminalFilter, KeepsTextColoursAndMoves) {
  const std::string text = "é█😀\t\b\r\033[2K\033[A\033[3;4H\0337\033[38;5;1mred\n";
  EXPECT_EQ(AtTerminal(text), text + "\033[0m");
}

TEST(TerminalFilter, DropsWhatHarmsATerminal) {
  for (const std::string harmful : {"\033]0;title\a",
                                    "\033]52;c;aGk=\033\\",
                                    "\033ktitle\033\\",
                                    "\033(0",
                                    "\016",
                                    "\033[6n",
                                    "\033[c",
                                    "\033[>c",
                                    "\033Z",
                                    "\005",
                                    "\033P$qm\033\\",
                                    "\033[21t",
                                    "\033c",
                                    "\033[?1049h",
                                    "\033[?1000h",
                                    "\033[?25l",
                                    "\033[>4;2m",
                                    "\033[3J",
                                    "\033[1;5r",
                                    "\033%@",
                                    "\a"}) {
    EXPECT_EQ(AtTerminal("a" + harmful + "b"), "ab") << testing::PrintToString(harmful);
  }
  EXPECT_EQ(AtTerminal("\033[" + std::string(1000, '1') + "mb"), "b");
}

TEST(TerminalFilter, SpellsOutWhatIsNotText) {
  EXPECT_EQ(AtTerminal("\xff \xe2\x82 \xc2\x9b \xe2"), R"(\xff \xe2\x82 \xc2\x9b \xe2)");
}

TEST(TerminalFilter, AnUnendedSequenceCostsOneLine) {
  EXPECT_EQ(AtTerminal("a\033]0;b\nc\033[1\nd"), "a\nc\nd");
}

std::vector<std::string> LinesOf(const Plot& plot, int columns, bool may_use_unicode = false) {
  return absl::StrSplit(plot.Render("loss", columns, may_use_unicode), '\n', absl::SkipEmpty());
}

TEST(Plot, DrawsAFallingLine) {
  Plot plot;
  for (int step = 0; step <= 10; ++step) plot.Add(step, 10 - step);
  EXPECT_THAT(
      LinesOf(plot, 16),
      ElementsAre("loss: last 0, 11 values", "10 |*", "   | *", "   |  *", "   |   *", "   |    *",
                  " 5 |     *", "   |      *", "   |       *", "   |        *", "   |         *",
                  " 0 |          *", "   +-----------", "    step 0   10"));
  EXPECT_THAT(LinesOf(plot, 16, /*may_use_unicode=*/true)[1], testing::StartsWith("10 ┤⠱⡀"));
}

TEST(Plot, KeepsOneSpikeAmongManyValues) {
  Plot plot;
  for (int step = 0; step <= 20'000; ++step) plot.Add(step, step == 10'000 ? 9 : 1);
  EXPECT_EQ(LinesOf(plot, 25)[1], "9 |          *");
}

TEST(Plot, TakesAnyNumber) {
  using Limits = std::numeric_limits<double>;
  Plot plot;
  plot.Add(1, Limits::quiet_NaN());
  EXPECT_THAT(LinesOf(plot, 80), ElementsAre("loss: last nan, 1 value, 1 not finite"));
  plot.Add(INT64_MIN, Limits::max());
  plot.Add(0, Limits::infinity());
  plot.Add(INT64_MAX, Limits::lowest());
  const std::vector<std::string> lines = LinesOf(plot, 1);
  EXPECT_THAT(lines[0], HasSubstr("2 not finite"));
  EXPECT_EQ(lines[1], " 1.7977e+308 |*");
  EXPECT_EQ(lines[11], "-1.7977e+308 |         *");
}

TEST(Plot, CountsTheValuesOfAJobWithoutSteps) {
  Plot plot;
  for (int i = 0; i < 3; ++i) plot.Add(0, 7);
  const std::vector<std::string> lines = LinesOf(plot, 14);
  EXPECT_EQ(lines[6], "7 |**********");
  EXPECT_THAT(lines.back(), EndsWith("value 1  3"));
}

TEST(FormatProgress, DrawsABarOnlyIfTheEndIsKnown) {
  v1::ProgressLine progress;
  progress.set_text("step 50");
  EXPECT_EQ(FormatProgress(progress), "step 50");
  progress.set_fraction(0.5);
  EXPECT_THAT(FormatProgress(progress), testing::MatchesRegex(R"(\[#+\.+\]  50%  step 50)"));
}

TEST(Table, AlignsByCharacters) {
  EXPECT_EQ(FormatTable({{{"né"}, {"x"}}, {{"a\n"}, {"y"}, {""}}}), "né     x\na\\x0a  y\n");
}

}  // namespace
}  // namespace muster::cli
