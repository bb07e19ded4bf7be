#include "common/training/options.h"

#include <gtest/gtest.h>

#include <string>
#include <vector>

#include "common/training/defaults.h"
#include "common/training/flags.h"
#include "common/training/input_error.h"
#include "common/training/trust.h"
#include "trainer/models/families.h"

namespace muster {
namespace {

using Flags = std::vector<std::string_view>;
using Names = std::vector<std::string>;

TrainerOptions Resolved(Flags flags) {
  flags.insert(flags.begin(), "--data=a");
  const TrainerOptions options = ParseTrainerFlags(flags);
  return ResolveOptions(options,
                        options.is_tiny()
                            ? TinyModelConfig(options)
                            : ParseModelConfig(R"({"model_type": "gpt2", "n_positions": 512})"));
}

std::string Refusal(const Flags& flags) {
  try {
    TotalSteps(Resolved(flags), 1'000'000);
  } catch (const InputError& error) {
    return error.what();
  }
  return "accepted";
}

TEST(TrainerFlags, AreReadInBothSpellings) {
  const TrainerOptions options =
      Resolved({"--model", "a/b", "--method=QLoRA", "--learning-rate", "3e-4", "--packing=false",
                "--output=merged", "--shard-optimizer=true", "--data-format=csv", "--memory=manual",
                "--trusted-models=a/*, b/c", "--trusted-models=/models/*"});
  EXPECT_EQ(options.method, Method::kQlora);
  EXPECT_EQ(options.learning_rate, 3e-4);
  EXPECT_FALSE(options.packing);
  EXPECT_EQ(Name(options.output), "merged");
  EXPECT_EQ(options.shard_optimizer, true);
  EXPECT_EQ(options.offload_optimizer, std::nullopt);
  EXPECT_EQ(options.data_format, DataFormat::kCsv);
  EXPECT_EQ(options.memory, MemoryMode::kManual);
  EXPECT_EQ(options.trusted_models, (Names{"a/*", "b/c", "/models/*"}));
}

TEST(TrainerFlags, CheckpointEveryIsStepsOrADuration) {
  EXPECT_EQ(Resolved({"--checkpoint-every=100"}).checkpoint_every.steps, 100);
  const TrainerOptions options = Resolved({"--checkpoint-every=9", "--checkpoint-every=1h30m"});
  EXPECT_EQ(options.checkpoint_every.steps, std::nullopt);
  EXPECT_EQ(options.checkpoint_every.seconds, 5400);
}

TEST(TrainerFlags, RefusalsNameTheOptionAndWhatItTakes) {
  const std::string long_name = "--model=" + std::string(4097, 'a');
  const struct {
    Flags flags;
    std::string want;
  } cases[] = {
      {{"--steps"}, "--steps needs a value"},
      {{"--model", "--steps=1"}, "--model needs a value"},
      {{"--rank=8"}, "unknown argument \"--rank\""},
      {{"--data="}, "--data must not be empty"},
      {{long_name}, "--model must have at most 4096 bytes"},
      {{"--text-column=a\nb"}, "--text-column must not hold control characters"},
      {{"--method=dora"}, "--method \"dora\" is not supported: choose from full, lora, qlora"},
      {{"--packing=yes"}, "--packing must be true or false"},
      {{"--batch-size=0"}, "--batch-size must be between 1 and 65536, not 0"},
      {{"--steps=1.5"}, "--steps must be a whole number"},
      {{"--seed=99999999999999999999"}, "--seed must be a whole number"},
      {{"--learning-rate=nan"}, "--learning-rate must be between"},
      {{"--epochs="}, "--epochs must be a number"},
      {{"--checkpoint-every=0"}, "--checkpoint-every must be"},
      {{"--checkpoint-every=100.0"}, "--checkpoint-every must be"},
      {{"--checkpoint-every=1h30"}, "--checkpoint-every must be"},
      {{"--checkpoint-every=5ms"}, "--checkpoint-every must be"},
      {{"--steps=1", "--epochs=1"}, "--steps cannot be combined with epochs"},
      {{"--steps=1", "--warmup-steps=2"}, "--warmup-steps must be at most steps"},
      {{"--warmup-steps=401"}, "warmup_steps is 401, but the run has only 400 steps"},
      {{"--epochs=10000", "--batch-size=1"}, "the epochs come to more than"},
      {{"--micro-batch-size=17"}, "--micro-batch-size must be at most batch_size (16)"},
      {{"--model=m", "--micro-batch-size=9"}, "--micro-batch-size must be at most batch_size (8)"},
      {{"--width=100"}, "--width must be a multiple of 8"},
      {{"--sequence-length=8193"}, "--sequence-length must be between 2 and 8192 for tiny"},
      {{"--method=lora"}, "--method lora needs a pretrained model"},
      {{"--revision=v1"}, "--revision does not apply to tiny"},
      {{"--lora-rank=8"}, "--lora-rank applies only to the methods lora and qlora"},
      {{"--model=m", "--method=full", "--output=merged"}, "--output applies only to the methods"},
      {{"--model=m", "--layers=2"}, "--layers applies only to the model tiny"},
      {{"--text-column=a", "--prompt-column=b"}, "--prompt-column cannot be combined with text"},
      {{"--model=m", "--lora-targets=c_attn,"}, "--lora-targets has an entry that must not be"},
      {{"--model=m", "--lora-targets=q_proj"}, "lora_targets names \"q_proj\""},
      {{"--model=m", "--sequence-length=513"}, "sequence_length is 513, but the model"},
  };
  for (const auto& c : cases) EXPECT_EQ(Refusal(c.flags).substr(0, c.want.size()), c.want);
  EXPECT_EQ(CheckTrainerOptions({}).value().option, "data");
}

TEST(ResolveOptions, FillsInOnlyWhatWasLeftOpen) {
  const TrainerOptions lora = Resolved({"--model=m", "--lora-rank=4"});
  EXPECT_EQ(lora.method, Method::kLora);
  EXPECT_EQ(lora.learning_rate, 2e-4);
  EXPECT_EQ(lora.sequence_length, 512);
  EXPECT_EQ(lora.lora_alpha, 8);

  const TrainerOptions full = Resolved({"--model=m", "--method=full", "--sequence-length=64"});
  EXPECT_EQ(full.learning_rate, 2e-5);
  EXPECT_EQ(full.sequence_length, 64);
  EXPECT_EQ(full.lora_targets, Names());
  EXPECT_EQ(Resolved({}).learning_rate, 3e-3);
}

TEST(ResolveOptions, GivesEqualTargetsOneSpelling) {
  const Names all = {"c_attn", "c_fc", "c_proj"};
  EXPECT_EQ(Resolved({"--model=m"}).lora_targets, all);
  EXPECT_EQ(Resolved({"--model=m", "--lora-targets=all-linear"}).lora_targets, all);
  EXPECT_EQ(Resolved({"--model=m", "--lora-targets=c_proj, c_fc,c_attn,c_fc"}).lora_targets, all);
}

TEST(TotalSteps, FollowsTheEpochsOrElseTheModel) {
  const struct {
    Flags flags;
    int64_t rows_per_epoch, want;
  } cases[] = {
      {{"--steps=7"}, 1000, 7},
      {{"--epochs=2"}, 100, 13},
      {{"--epochs=0.001"}, 1, 1},
      {{"--epochs=1.1", "--batch-size=1"}, 100, 110},
      {{}, 1, 20},
      {{}, 100, 100},
      {{}, 10000, 400},
      {{"--model=m"}, 1, 20},
      {{"--model=m"}, 8000, 3000},
  };
  for (const auto& c : cases) EXPECT_EQ(TotalSteps(Resolved(c.flags), c.rows_per_epoch), c.want);
}

TEST(IsTrustedModel, MatchesWholeNamesOfTheSameKind) {
  const struct {
    Names patterns;
    const char* source;
    bool want;
  } cases[] = {
      {{}, "any/model", true},
      {{"*"}, "/any/folder", true},
      {{"a/b", "Lab/*"}, "lab/Model", true},
      {{"lab/*"}, "lab-two/model", false},
      {{"lab/*"}, "my-lab/model", false},
      {{"lab/model"}, "lab/model-2", false},
      {{"lab/mode?"}, "lab/model", false},
      {{"*/model"}, "/tmp/model", false},
      {{"/models/*"}, "/models/a/b", true},
      {{"/models/*"}, "/Models/a", false},
      {{"/models/*"}, "/models/../home/a", false},
      {{"./*"}, "./mine", true},
      {{"./*"}, "/mine", false},
  };
  for (const auto& c : cases) EXPECT_EQ(IsTrustedModel(c.patterns, c.source), c.want) << c.source;
}

}  // namespace
}  // namespace muster
