#include "common/training/memory_plan.h"

#include <gtest/gtest.h>

#include <vector>

#include "common/training/defaults.h"
#include "common/training/flags.h"
#include "common/training/memory_estimate.h"
#include "trainer/models/families.h"

namespace muster {
namespace {

constexpr int64_t kGibibyte = int64_t{1} << 30;

// A Llama of 360 million parameters.
Workload OnGpus(int ranks, std::vector<std::string_view> flags = {}) {
  flags.insert(flags.begin(), {"--data=a", "--model=m", "--method=full", "--batch-size=12"});
  const ModelConfig config = ParseModelConfig(R"({"model_type": "llama", "vocab_size": 49152,
      "hidden_size": 960, "intermediate_size": 2560, "num_hidden_layers": 32,
      "num_attention_heads": 15, "num_key_value_heads": 5, "tie_word_embeddings": true})");
  return {config, ResolveOptions(ParseTrainerFlags(flags), config), Precision::kFp32, true, ranks};
}

TEST(PlanMemory, ALargeCardSavesNothingAndASmallOneWhatItMust) {
  Workload workload = OnGpus(1, {"--sequence-length=2048"});
  const MemoryPlan small = PlanMemory(workload, 6 * kGibibyte);
  EXPECT_TRUE(small.fits);
  EXPECT_TRUE(small.settings.gradient_checkpointing);
  EXPECT_TRUE(small.settings.offload_optimizer);
  EXPECT_GT(small.use.host_bytes, 8 * workload.config.Parameters());

  workload.precision = Precision::kBf16;
  const MemorySettings large = PlanMemory(workload, 80 * kGibibyte).settings;
  EXPECT_EQ(large, (MemorySettings{.micro_batch_size = large.micro_batch_size}));
  EXPECT_GT(large.micro_batch_size, 1);
}

TEST(PlanMemory, MoreMemoryIsNeverSlowerAndTheLeastIsExact) {
  for (const int ranks : {1, 2, 5, 16}) {
    SCOPED_TRACE(ranks);
    const Workload workload = OnGpus(ranks);
    const int64_t least = LeastDeviceBytes(workload);
    EXPECT_FALSE(PlanMemory(workload, least - 1).fits);
    double time = 1e9;
    for (int64_t bytes = least; bytes < 100 * kGibibyte; bytes += bytes / 20) {
      const MemoryPlan plan = PlanMemory(workload, bytes);
      ASSERT_TRUE(plan.fits);
      EXPECT_LE(plan.use.device_bytes, bytes);
      EXPECT_LT((plan.settings.micro_batch_size - 1) * ranks, 12);
      EXPECT_LE(RelativeStepTime(workload, plan.settings), time);
      time = RelativeStepTime(workload, plan.settings);
    }
  }
}

TEST(PlanMemory, ObeysTheOptionsEvenIfNothingFits) {
  const struct {
    int ranks;
    std::vector<std::string_view> flags;
    MemorySettings want;
  } cases[] = {
      {2, {"--memory=manual"}, {1, false, false, false}},
      {2, {"--memory=manual", "--shard-optimizer=true"}, {1, false, true, false}},
      {2, {"--offload-optimizer=false"}, {1, true, true, false}},
      {1, {"--gradient-checkpointing=false", "--shard-optimizer=true"}, {1, false, false, true}},
      {1, {"--micro-batch-size=5"}, {5, true, false, true}},
      {4, {"--micro-batch-size=5", "--memory=manual"}, {3, false, false, false}},
  };
  for (const auto& c : cases) {
    const MemoryPlan plan = PlanMemory(OnGpus(c.ranks, c.flags), kGibibyte);
    EXPECT_FALSE(plan.fits);
    EXPECT_EQ(plan.settings, c.want) << Describe(plan);
  }
}

TEST(PlanMemory, ACpuHasNowhereToOffloadTo) {
  Workload workload = OnGpus(1, {"--offload-optimizer=true"});
  workload.on_gpu = false;
  EXPECT_FALSE(PlanMemory(workload, kGibibyte).settings.offload_optimizer);
}

TEST(LeastDeviceBytes, FallsFromFullToLoraToQlora) {
  const int64_t lora = LeastDeviceBytes(OnGpus(1, {"--method=lora"}));
  EXPECT_LT(lora, LeastDeviceBytes(OnGpus(1)));
  EXPECT_LT(LeastDeviceBytes(OnGpus(1, {"--method=qlora"})), lora);
}

TEST(StepDown, ReachesTheSmallestPlanInAFewSteps) {
  const Workload workload = OnGpus(2, {"--batch-size=512"});
  MemoryPlan plan = PlanMemory(workload, 80 * kGibibyte);
  int steps = 0;
  while (const std::optional<MemoryPlan> next = StepDown(workload, plan.settings)) {
    ASSERT_LT(next->use.device_bytes, plan.use.device_bytes);
    plan = *next;
    ++steps;
  }
  EXPECT_EQ(plan.use.device_bytes, LeastDeviceBytes(workload));
  EXPECT_GE(steps, 3);
  EXPECT_LE(steps, 15);
}

TEST(Describe, NamesWhatIsSwitchedOn) {
  EXPECT_EQ(
      Describe({{4, true, false, true}, {3 * kGibibyte / 2}}),
      "micro-batches of 4, gradient checkpointing, the optimizer in host memory, about 1.5 GiB");
}

}  // namespace
}  // namespace muster
