#include <gmock/gmock.h>

#include "tests/coordinator/scheduler/fixtures.h"

namespace muster::scheduler {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using Placing = PolicyTest;

TEST_F(Placing, AJobGetsTheFastestCardsUntilBf16IsScarce) {
  Nodes(1, 1, kT4);
  Nodes(1, 1, kV100);
  Nodes(1, 2, kA100);
  EXPECT_EQ(Where(Submit(Fp16(1))), "fp16 2:1");
  EXPECT_EQ(Where(Submit(Fp16(1))), "fp16 1:1");
  EXPECT_EQ(Where(Submit(Fp16(1))), "fp16 0:1");
  EXPECT_EQ(Where(Submit(Fp16(1))), "fp16 2:1");  // Rather than wait.
}

TEST_F(Placing, AJobFurtherBackKeepsBf16CardsFromOneThatGainsNothing) {
  Nodes(1, 1, kA100);
  Nodes(1, 1, kT4);
  const int64_t first = Enqueue(Fp16(1));
  const int64_t second = Submit(Bf16(1));
  EXPECT_EQ(Where(first), "fp16 1:1");
  EXPECT_EQ(Where(second), "bf16 0:1");
}

TEST_F(Placing, PacksTightly) {
  Nodes(2, 4, kT4);
  Nodes(1, 2, kT4);
  EXPECT_EQ(Where(Submit(Fp16(3))), "fp16 0:3");
  EXPECT_EQ(Where(Submit(Fp16(1))), "fp16 0:1");
  EXPECT_EQ(Where(Submit(Fp16(1))), "fp16 2:1");
  EXPECT_EQ(Where(Submit(Fp16(4))), "fp16 1:4");
}

TEST_F(Placing, AGangMixesModelsOnlyIfItMustOrIsToldTo) {
  Nodes(1, 2, kV100);
  Nodes(1, 2, kT4);
  Shape four = Fp16(4);
  four.mix_models = MixModels::kNever;
  EXPECT_EQ(Why(Submit(four)).wait, Wait::kHardware);
  const int64_t needs_both = Submit(Fp16(4));
  EXPECT_EQ(Where(needs_both), "fp16 0:2 1:2");
  End(needs_both);

  Shape on_t4 = Fp16(1);
  on_t4.models = {"T4"};
  Submit(on_t4);
  Submit(Fp16(1));
  Shape two = Fp16(2);
  const int64_t patient = Submit(two);
  EXPECT_EQ(Where(patient), "waits");
  world_.queue.Remove(patient);
  two.mix_models = MixModels::kAlways;
  EXPECT_EQ(Where(Submit(two)), "fp16 0:1 1:1");
}

TEST_F(Placing, AGangUsesTheFewestRacksAndKeepsTheirRanksTogether) {
  for (const char* rack : {"a", "b", "c", "b", "c", "c"}) Nodes(1, 1, kT4, {{"rack", rack}});
  const auto alone = [&](const Shape& shape) {
    const int64_t job = Submit(shape);
    std::string where = Where(job);
    End(job);
    return where;
  };
  EXPECT_EQ(alone(Fp16(2)), "fp16 1:1 3:1");
  EXPECT_EQ(alone(Fp16(3)), "fp16 2:1 4:1 5:1");
  EXPECT_EQ(alone(Fp16(5)), "fp16 1:1 3:1 2:1 4:1 5:1");
  Shape uneven = Fp16(3);
  uneven.uneven = true;
  EXPECT_EQ(alone(uneven), "fp16 2:1 4:1 5:1");
  world_.fleet.SetTopologyLabels({"switch"});
  EXPECT_EQ(alone(Fp16(3)), "fp16 0:1 1:1 2:1");
}

TEST_F(Placing, AGangStaysInOneZone) {
  Nodes(1, 1, kT4, {{"zone", "east"}, {"rack", "1"}});
  Nodes(1, 1, kT4, {{"zone", "west"}, {"rack", "1"}});
  Nodes(1, 1, kT4, {{"zone", "west"}, {"rack", "2"}});
  EXPECT_EQ(Where(Submit(Fp16(2))), "fp16 1:1 2:1");
}

TEST_F(Placing, FallbackAfterHoldsOnlyItsOwnJob) {
  Nodes(1, 1, kA100);
  Nodes(1, 3, kT4);
  Submit(Bf16(1));
  const int64_t never = Submit(Either(1), {.fallback_after = absl::InfiniteDuration()});
  const int64_t later = Submit(Either(1), {.fallback_after = absl::Minutes(5)});
  EXPECT_EQ(Where(Submit(Either(1))), "fp16 1:1");
  EXPECT_EQ(last_.wake_at, now_ + absl::Minutes(5));
  const Forecast why = Why(later);
  EXPECT_EQ(why.wait, Wait::kFirstChoice);
  EXPECT_EQ(why.start, now_ + absl::Minutes(5));
  EXPECT_THAT(why.hint, HasSubstr("fallback_after: 0s"));
  Advance(absl::Minutes(5));
  EXPECT_EQ(Where(later), "fp16 1:1");
  EXPECT_EQ(Where(never), "waits");
}

TEST_F(Placing, NobodyWaitsForAFirstChoiceThatCouldNeverBeHad) {
  Nodes(1, 1, kA100);
  Nodes(1, 2, kT4);
  EXPECT_EQ(Where(Submit(Either(2), {.fallback_after = absl::InfiniteDuration()})), "fp16 1:2");
}

TEST_F(Placing, AJobMovesToItsFirstChoiceOnceNobodyElseWantsIt) {
  Nodes(1, 2, kA100);
  Nodes(1, 2, kT4);
  const int64_t left = Submit(Bf16(1));
  const int64_t right = Submit(Bf16(1));
  const int64_t stayer = Submit(Either(1), {.saves = true});
  const int64_t mover = Submit(Either(1), {.saves = true, .moves = true});
  const int64_t wide = Submit(Bf16(2));
  End(left);
  Advance(absl::Hours(1));
  EXPECT_THAT(Leaving(), IsEmpty());
  End(right);
  End(wide);
  ASSERT_THAT(Leaving(), ElementsAre(mover));
  EXPECT_EQ(Where(Submit(Bf16(2), {.priority = 9})), "waits");  // One card is kept for it.
  LetVictimsGo();
  EXPECT_EQ(Where(mover), "bf16 0:1");
  EXPECT_EQ(Where(stayer), "fp16 1:1");
  Advance(absl::Hours(100));
  EXPECT_THAT(Leaving(), IsEmpty());
}

TEST_F(Placing, AJobThatHasJustStartedDoesNotMove) {
  Nodes(1, 1, kA100);
  Nodes(1, 1, kT4);
  const int64_t first = Submit(Bf16(1));
  const int64_t mover = Submit(Either(1), {.saves = true, .moves = true});
  End(first);
  EXPECT_THAT(Leaving(), IsEmpty());
  ASSERT_EQ(last_.wake_at, now_ + world_.policy.min_run);
  Advance(world_.policy.min_run);
  EXPECT_THAT(Leaving(), ElementsAre(mover));
}

}  // namespace
}  // namespace muster::scheduler
