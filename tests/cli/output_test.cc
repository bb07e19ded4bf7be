#include <gtest/gtest.h>

#include "cli/output_lines.h"
#include "cli/progress_bar.h"
#include "cli/table.h"

namespace muster::cli {
namespace {

const int kWithoutColour = ::setenv("NO_COLOR", "1", 1);

std::string Shown(const std::vector<std::pair<int, std::string>>& writes) {
  OutputLines lines(/*shows_one_rank=*/false);
  std::string text;
  for (const auto& [rank, data] : writes) {
    v1::LogChunk chunk;
    chunk.set_world_size(2);
    chunk.set_rank(rank);
    chunk.set_data(data);
    text += lines.Add(chunk);
  }
  return text + lines.Flush();
}

TEST(OutputLines, KeepsEachRanksLinesWhole) {
  EXPECT_EQ(Shown({{0, "a"}, {1, "b\nc"}, {0, "d\n\n"}}), "[1] b\n[0] ad\n[0] \n[1] c\n");
}

TEST(OutputLines, LetsAProgressBarRedrawItself) {
  EXPECT_EQ(Shown({{0, "1%\r2%\r"}, {0, "\n"}}), "[0] 1%\r[0] 2%\r\n");
  EXPECT_EQ(Shown({{0, "1%\r"}, {1, "b\n"}}), "[0] 1%\r\n[1] b\n");
}

TEST(ProgressBar, EstimatesFromThePaceThatItHasSeen) {
  v1::Job job;
  job.set_state("running");
  ProgressBar bar;
  EXPECT_EQ(bar.Render(job, absl::UnixEpoch(), 65), "");
  job.mutable_progress()->set_total_steps(100);
  job.mutable_progress()->set_step(40);  // As after a resume.
  bar.Render(job, absl::UnixEpoch(), 65);
  job.mutable_progress()->set_step(50);
  (*job.mutable_progress()->mutable_metrics())["loss"] = 2.31;
  EXPECT_EQ(bar.Render(job, absl::FromUnixSeconds(20), 65),
            "[#####.....]  50%  step 50/100  loss 2.310  1m40s left");
}

TEST(Table, AlignsByCharacters) {
  EXPECT_EQ(FormatTable({{{"né"}, {"x"}}, {{"a\n"}, {"y"}, {""}}}), "né     x\na\\x0a  y\n");
}

}  // namespace
}  // namespace muster::cli
