// A guarantee shields only a job's GPUs' share of a node's cores, memory and disk.
#include <gmock/gmock.h>

#include "tests/coordinator/scheduler/fixtures.h"

namespace muster::scheduler {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

// Of a node's 16 cores, 64 GiB of memory and 100 GiB of disk, these amounts for each GPU.
Shape Asking(int gpus, int64_t memory_gib, int64_t cpus = 0, int64_t disk_gib = 0) {
  Shape shape = Fp16(gpus);
  shape.memory_bytes = memory_gib * kGiB;
  shape.cpus = cpus;
  shape.disk_bytes = disk_gib * kGiB;
  return shape;
}

class OverMaximum : public PolicyTest {
 protected:
  OverMaximum() { Reset(); }

  void Reset(std::string_view queues = "a: {guaranteed: 1}, b: {guaranteed: 7}") {
    world_ = {};
    world_.policy = *Read(absl::StrCat("queues: {", queues, "}"));
    Nodes(1, 8, kT4);
  }

  // Long enough for any protection to run out many times.
  int EvictionsInAWeek() {
    int preemptions = 0;
    for (int hour = 0; hour < 7 * 24; ++hour) {
      preemptions += std::ssize(Leaving());
      LetVictimsGo();
      Advance(absl::Hours(1));
    }
    return preemptions;
  }

  const JobInfo in_a_ = By("ann", 0, "a");
  const JobInfo in_b_ = By("bob", 0, "b");
};

TEST_F(OverMaximum, OfAnyResourceGivesWayToAnotherQueuesGuaranteeDespiteAnOptOut) {
  for (const Shape& shape : {Asking(1, 64), Asking(1, 0, 16), Asking(1, 0, 0, 100), Asking(1, 9)}) {
    for (const bool preemptible : {true, false}) {
      Reset();
      JobInfo info = in_a_;
      info.preemptible = preemptible;
      const int64_t hog = Submit(shape, info);
      const int64_t owner = Submit(Asking(7, 8, 2, 12), in_b_);
      ASSERT_THAT(Leaving(), ElementsAre(hog));
      EXPECT_EQ(last_.preemptions.at(0).victims.at(0).reason, PreemptionReason::kReclaim);
      EXPECT_EQ(EvictionsInAWeek(), 1);
      EXPECT_EQ(Where(owner), "fp16 0:7");
      End(owner);
      EXPECT_EQ(Where(hog), "fp16 0:1");
    }
  }
}

TEST_F(OverMaximum, IsKeptUnlessItIsWhatHoldsUpAGuaranteedJob) {
  const struct {
    const char* what;
    Shape holder;
    Shape waiter;
    int guaranteed;
  } cases[] = {{"the holder has only its share", Asking(1, 8), Asking(7, 9), 7},
               {"the waiter borrows", Asking(1, 64), Asking(7, 1), 6},
               {"the waiter has no GPUs", Asking(1, 0, 16), Cores(1), 7},
               {"the waiter needs the holder's GPU", Asking(1, 64), Asking(8, 1), 8},
               {"the waiter needs the holder's share", Asking(1, 64), Asking(7, 9), 7},
               {"the waiter fits", Asking(1, 32), Asking(7, 4), 7}};
  for (const auto& c : cases) {
    Reset(absl::StrCat("a: {guaranteed: 1}, b: {guaranteed: ", c.guaranteed, "}"));
    Submit(c.holder, in_a_);
    Submit(c.waiter, ByAdmin(1000, "b"));
    EXPECT_EQ(EvictionsInAWeek(), 0) << c.what;
  }
}

TEST_F(OverMaximum, IsKeptByAnAdminsOptOutAndAgainstItsOwnQueue) {
  JobInfo fixed = ByAdmin(0, "a");
  fixed.preemptible = false;
  Submit(Asking(1, 64), fixed);
  Submit(Asking(7, 1), in_b_);
  EXPECT_EQ(EvictionsInAWeek(), 0);

  Reset();
  Submit(Asking(1, 64), By("ann", 0, "b"));
  Submit(Asking(1, 1), in_b_);
  EXPECT_EQ(EvictionsInAWeek(), 0);
}

TEST_F(OverMaximum, OfTwoSuchJobsOnlyTheOneThatAsksForLessStopsTheOther) {
  for (const auto& [first, second] : {std::pair(40, 40), {40, 48}, {48, 40}}) {
    Reset();
    const int64_t holder = Submit(Asking(1, first), in_a_);
    const int64_t waiter = Submit(Asking(1, second), in_b_);
    EXPECT_EQ(EvictionsInAWeek(), second < first ? 1 : 0);
    EXPECT_EQ(Where(second < first ? waiter : holder), "fp16 0:1");
  }
}

TEST_F(OverMaximum, ThreeJobsThatClashOverThreeResourcesComeToRest) {
  Reset("a: {guaranteed: 1}, b: {guaranteed: 1}, c: {guaranteed: 1}");
  Submit(Asking(1, 52, 0, 40), in_a_);
  Submit(Asking(1, 24, 12, 0), in_b_);
  Submit(Asking(1, 0, 6, 70), By("cy", 0, "c"));
  EXPECT_LE(EvictionsInAWeek(), 2);
  EXPECT_EQ(EvictionsInAWeek(), 0);
}

TEST_F(OverMaximum, SeveralHoldersAndABorrowerGoTogetherAndNoOtherJob) {
  Reset("a: {guaranteed: 3}, b: {guaranteed: 5}, c: {}");
  const int64_t first = Submit(Asking(1, 30), in_a_);
  const int64_t second = Submit(Asking(1, 30), in_a_);
  Submit(Asking(1, 4), in_a_);
  const int64_t borrower = Submit(Fp16(2), By("cy", 0, "c"));
  const int64_t owner = Submit(Asking(5, 8), in_b_);
  ASSERT_THAT(Leaving(), ElementsAre(first, second, borrower));
  LetVictimsGo();
  EXPECT_EQ(Where(owner), "fp16 0:5");
}

TEST_F(OverMaximum, IsProtectedAfterAnInterruptionAsABorrowerIs) {
  JobInfo interrupted = in_a_;
  interrupted.interruptions = 1;
  const int64_t hog = Submit(Asking(1, 64), interrupted);
  const int64_t owner = Submit(Asking(7, 1), in_b_);
  EXPECT_THAT(Leaving(), IsEmpty());
  EXPECT_EQ(Why(owner).start, now_ + world_.policy.min_run);
  Advance(world_.policy.min_run);
  EXPECT_THAT(Leaving(), ElementsAre(hog));
}

TEST_F(OverMaximum, ThatStartsInThePassThatBlocksTheOwnerIsLookedAtAgain) {
  JobInfo fixed = in_a_;
  fixed.preemptible = false;
  const int64_t hog = Enqueue(Asking(1, 64), fixed);
  Submit(Asking(7, 1), in_b_);
  ASSERT_EQ(Where(hog), "fp16 0:1");
  ASSERT_EQ(last_.wake_at, now_ + absl::Seconds(1));
  Advance(absl::Seconds(1));
  EXPECT_THAT(Leaving(), ElementsAre(hog));
}

TEST_F(OverMaximum, CannotBeReservedAgainstAGuarantee) {
  Submit(Asking(3, 1), in_b_);
  Advance(absl::Minutes(1));
  const int64_t hog = Submit(Asking(1, 64), in_a_);
  ASSERT_EQ(last_.reservations.at(0).sequence, hog);
  EXPECT_EQ(Where(Submit(Asking(4, 1), in_b_)), "fp16 0:4");
  EXPECT_EQ(Where(Submit(Asking(1, 1), in_b_)), "waits");
}

TEST_F(OverMaximum, OfARunningJobIsNotShieldedByAnotherThatWaitsBehindIt) {
  Reset("a: {guaranteed: 2}, b: {guaranteed: 6}");
  world_.running.usage().Charge("bob", 1e9, now_);
  const int64_t running = Submit(Asking(1, 64), in_a_);
  Submit(Asking(1, 64), in_a_);
  const int64_t owner = Submit(Asking(6, 1), in_b_);
  ASSERT_THAT(Leaving(), ElementsAre(running));
  LetVictimsGo();
  EXPECT_EQ(Where(owner), "fp16 0:6");
}

TEST_F(OverMaximum, IsFoundAmongHundredsOfNodes) {
  Reset("a: {guaranteed: 2400}, b: {guaranteed: 7}");
  Nodes(299, 8, kT4);
  for (int i = 0; i < 299; ++i) Enqueue(Asking(6, 10), in_a_);
  Step();
  const int64_t hog = Submit(Asking(1, 64), in_a_);
  Shape whole = Asking(7, 1);
  whole.nodes = 1;
  Submit(whole, in_b_);
  EXPECT_THAT(Leaving(), ElementsAre(hog));
}

}  // namespace
}  // namespace muster::scheduler
