#include "trainer/loop/schedule.h"

#include <gtest/gtest.h>

#include <vector>

#include "common/training/input_error.h"
#include "trainer/loop/loss_scaler.h"

namespace muster {
namespace {

TEST(Schedule, WarmsUpThenDecaysToATenth) {
  const Schedule schedule = {.total_steps = 110, .warmup_steps = 10, .peak_learning_rate = 1};
  EXPECT_DOUBLE_EQ(schedule.LearningRate(1), 0.1);
  EXPECT_DOUBLE_EQ(schedule.LearningRate(10), 1);
  EXPECT_DOUBLE_EQ(schedule.LearningRate(60), 0.55);
  EXPECT_DOUBLE_EQ(schedule.LearningRate(110), 0.1);
}

TEST(MakeSchedule, RoundsEpochsUpToSteps) {
  TrainerOptions options;
  options.epochs = 2.5;
  options.batch_size = 16;
  EXPECT_EQ(MakeSchedule(options, 100).total_steps, 16);
  options.warmup_steps = 17;
  EXPECT_THROW(MakeSchedule(options, 100), InputError);
}

TEST(MakeSchedule, TheDefaultRunIsShortForAnyText) {
  EXPECT_EQ(MakeSchedule({}, 1).total_steps, 20);
  EXPECT_EQ(MakeSchedule({}, 1'000'000'000).total_steps, 400);
}

TEST(MicroBatches, ShareOutAnUnevenBatch) {
  using Pieces = std::vector<Rows>;
  EXPECT_EQ(MicroBatches({100, 7}, 0, 2, 3), (Pieces{{100, 3}}));
  EXPECT_EQ(MicroBatches({100, 7}, 1, 2, 3), (Pieces{{103, 3}, {106, 1}}));
  EXPECT_EQ(MicroBatches({100, 1}, 0, 2, 3), (Pieces{{100, 0}}));
}

TEST(LossScaler, HalvesOnASkipAndDoublesAfterARunOfGoodSteps) {
  LossScaler scaler(Precision::kFp16, {.fp16_scale = 8});
  scaler.Update(true);
  scaler.Update(false);
  for (int step = 1; step < LossScaler::kStepsBeforeGrowth; ++step) scaler.Update(true);
  EXPECT_EQ(scaler.scale(), 4);
  scaler.Update(true);
  EXPECT_EQ(scaler.scale(), 8);
  EXPECT_EQ(scaler.state().skipped_steps, 1);
}

TEST(LossScaler, CollapsesBelowAScaleOfOne) {
  LossScaler scaler(Precision::kFp16, {.fp16_scale = 2});
  scaler.Update(false);
  EXPECT_FALSE(scaler.Collapsed());
  scaler.Update(false);
  EXPECT_TRUE(scaler.Collapsed());
}

TEST(LossScaler, OtherPrecisionsNeverScaleAndCollapseOnlyOnSkipsInARow) {
  LossScaler scaler(Precision::kBf16, {});
  scaler.Update(false);
  scaler.Update(true);
  for (int step = 1; step < LossScaler::kMostSkippedInARow; ++step) scaler.Update(false);
  EXPECT_FALSE(scaler.Collapsed());
  scaler.Update(false);
  EXPECT_TRUE(scaler.Collapsed());
  EXPECT_EQ(scaler.scale(), 1);
}

}  // namespace
}  // namespace muster
