#include "common/training/options.h"

#include <gtest/gtest.h>

#include <string>
#include <vector>

#include "trainer/exit.h"
#include "trainer/flags.h"

namespace muster {
namespace {

using Arguments = std::vector<std::string_view>;

std::string Refusal(const Arguments& arguments) {
  try {
    ParseFlags(arguments);
  } catch (const InputError& error) {
    return error.what();
  }
  return "accepted";
}

TEST(ParseFlags, TakesValuesAfterAnEqualsSignOrASpace) {
  const TrainerOptions options =
      ParseFlags(Arguments{"--data=a=b.txt", "--batch-size", "8", "--learning-rate=2e-4"}).options;
  EXPECT_EQ(options.data, "a=b.txt");
  EXPECT_EQ(options.batch_size, 8);
  EXPECT_EQ(options.learning_rate, 2e-4);
}

TEST(ParseFlags, RefusalsNameTheFlagAndWhatItTakes) {
  const struct {
    Arguments arguments;
    std::string want;
  } cases[] = {
      {{}, "--data is required"},
      {{"--data"}, "--data needs a value"},
      {{"--data", "--steps=1"}, "--data needs a value"},
      {{"--lora-rank=8"}, "unknown argument \"--lora-rank\""},
      {{"--model=gpt2"}, "--model \"gpt2\" is not supported"},
      {{"--method=lora"}, "--method \"lora\" is not supported"},
      {{"--batch-size=0"}, "--batch-size must be between 1 and 65536, not 0"},
      {{"--steps=1.5"}, "--steps must be a whole number"},
      {{"--seed=99999999999999999999"}, "--seed must be a whole number"},
      {{"--learning-rate=nan"}, "--learning-rate must be between"},
      {{"--epochs="}, "--epochs must be a number"},
      {{"--checkpoint-every=0"}, "--checkpoint-every must be"},
      {{"--checkpoint-every="}, "--checkpoint-every must be"},
      {{"--checkpoint-every=1h30"}, "--checkpoint-every must be"},
      {{"--checkpoint-every=5ms"}, "--checkpoint-every must be"},
      {{"--data=a", "--steps=1", "--epochs=1"}, "--steps cannot be combined with epochs"},
      {{"--data=a", "--steps=1", "--warmup-steps=2"}, "--warmup-steps must be at most steps"},
      {{"--data=a", "--micro-batch-size=17"}, "--micro-batch-size must be at most batch_size"},
      {{"--data=a", "--width=100"}, "--width must be a multiple of 8"},
  };
  for (const auto& c : cases) EXPECT_EQ(Refusal(c.arguments).substr(0, c.want.size()), c.want);
}

TEST(SetTrainerOption, CheckpointEveryIsStepsOrADuration) {
  TrainerOptions options;
  ASSERT_FALSE(SetTrainerOption(options, "checkpoint_every", "100"));
  EXPECT_EQ(options.checkpoint_every_steps, 100);
  ASSERT_FALSE(SetTrainerOption(options, "checkpoint_every", "1h30m"));
  EXPECT_FALSE(options.checkpoint_every_steps);
  EXPECT_EQ(options.checkpoint_every_seconds, 5400);
}

}  // namespace
}  // namespace muster
