// What keeps one user from taking the cluster.
#include <gmock/gmock.h>

#include "coordinator/scheduler/sharing/membership.h"
#include "tests/coordinator/scheduler/fixtures.h"

namespace muster::scheduler {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using Users = PolicyTest;

TEST(Membership, OpensQueuesAndPicksTheDefault) {
  const Policy policy = *Read(R"(
groups: {lab: [ann, bob], staff: "cy, bob"}
queues:
  urgent: {members: [cy]}
  open: {}
  research: {members: [lab], default_for: [eve]}
  default: {members: [staff]}
  night: {default_for: [dan]}
)");
  EXPECT_THAT(QueuesOpenTo(policy, "ann", false), ElementsAre("open", "research", "night"));
  EXPECT_THAT(QueuesOpenTo(policy, "lab", false), ElementsAre("open", "night"));
  EXPECT_EQ(QueuesOpenTo(policy, "ann", true).size(), 5);
  const std::pair<const char*, const char*> defaults[] = {{"ann", "research"}, {"bob", "default"},
                                                          {"cy", "default"},   {"dan", "night"},
                                                          {"eve", "research"}, {"zed", "open"}};
  for (const auto& [user, queue] : defaults) EXPECT_EQ(DefaultQueueOf(policy, user, false), queue);

  const Policy closed = *Read(
      "{groups: {lab: [ann, bob]}, queues: {b: {default_for: lab, members: lab}, a: {default_for: "
      "bob, members: lab}}}");
  EXPECT_EQ(DefaultQueueOf(closed, "ann", false), "b");
  EXPECT_EQ(DefaultQueueOf(closed, "bob", false), "a");
  EXPECT_EQ(DefaultQueueOf(closed, "zed", false), "");
  EXPECT_EQ(DefaultQueueOf(closed, "zed", true), "b");
  EXPECT_EQ(DefaultQueueOf({}, "zed", false), "default");
}

TEST_F(Users, APlainPriorityOrdersAndPreemptsOnlyOnesOwnJobs) {
  Nodes(1, 1, kT4);
  const int64_t first = Submit(Fp16(1), By("ann"));
  const int64_t earlier = Submit(Fp16(1), By("cy"));
  const int64_t low = Submit(Fp16(1), By("bob"));
  const int64_t high = Submit(Fp16(1), By("bob", 100));
  EXPECT_THAT(Leaving(), IsEmpty());
  EXPECT_EQ(Why(high).place, 2);
  EXPECT_EQ(Why(low).place, 3);
  End(first);
  ASSERT_NE(Where(earlier), "waits");
  End(earlier);
  ASSERT_NE(Where(high), "waits");
  Submit(Fp16(1), By("bob", 101));
  EXPECT_THAT(Leaving(), ElementsAre(high));
}

TEST_F(Users, AQueueGrantsPriorityOverOthersAndAdminsHaveIt) {
  Nodes(1, 2, kT4);
  Submit(Fp16(1), By("ann", 1000));
  Submit(Fp16(1), By("ann", 1000));
  Submit(Fp16(1), ByAdmin(1));
  EXPECT_EQ(Leaving().size(), 1);
  LetVictimsGo();

  world_ = {.policy = *Read("queues: {default: {max_priority: 5}}")};
  Nodes(1, 1, kT4);
  const int64_t victim = Submit(Fp16(1), By("ann", 4));
  Submit(Fp16(1), By("bob", 9));
  EXPECT_THAT(Leaving(), ElementsAre(victim));
}

TEST_F(Users, AnOptOutWithoutAGuaranteeGivesWayToAnAdmin) {
  JobInfo fixed = By("ann", 5);
  fixed.preemptible = false;
  for (const bool is_guaranteed : {false, true}) {
    world_ = {.policy = *Read(is_guaranteed ? "queues: {default: {guaranteed: 1}}" : "{}")};
    Nodes(1, 1, kT4);
    Submit(Fp16(1), fixed);
    Submit(Fp16(1), By("ann", 9));
    Submit(Fp16(1), By("bob", 9));
    EXPECT_THAT(Leaving(), IsEmpty());
    Submit(Fp16(1), ByAdmin(1));
    EXPECT_EQ(Leaving().empty(), is_guaranteed);
  }
}

TEST_F(Users, AJobLeftInAnUnlistedQueueStartsButHoldsUpNoGuarantee) {
  Nodes(1, 1, kT4);
  world_.policy = *Read("queues: {lab: {guaranteed: 1}}");
  JobInfo fixed = By("ann");
  fixed.preemptible = false;
  const int64_t left = Submit(Fp16(1), fixed);
  EXPECT_EQ(Where(left), "fp16 0:1");
  Submit(Fp16(1), By("bob", 0, "lab"));
  EXPECT_THAT(Leaving(), ElementsAre(left));
}

TEST_F(Users, AMaximumBindsStartsAndGrowthAndHoldsUpNoOtherUser) {
  Nodes(1, 8, kT4);
  world_.policy = *Read("queues: {default: {max_per_user: 3}}");
  const int64_t first = Submit(Fp16(1), By("ann"));
  JobInfo elastic = By("ann", 1);
  elastic.resumes = elastic.saves = true;
  elastic.least_gpus = 1;
  elastic.most_gpus = 8;
  const int64_t grower = Submit(Fp16(1), elastic);
  EXPECT_EQ(Where(grower), "fp16 0:2");
  const int64_t held_back = Submit(Fp16(1), By("ann"));
  EXPECT_EQ(Why(held_back).wait, Wait::kQuota);
  EXPECT_THAT(Why(held_back).reason, HasSubstr("maximum of 3 for one user"));
  EXPECT_EQ(Why(Submit(Fp16(4), By("cy"))).wait, Wait::kRules);
  EXPECT_EQ(Where(Submit(Fp16(3), By("bob"))), "fp16 0:3");
  world_.queue.Remove(held_back);
  Advance(absl::Hours(1));
  EXPECT_THAT(Leaving(), IsEmpty());
  End(first);
  LetVictimsGo();
  EXPECT_EQ(Where(grower), "fp16 0:3");
}

TEST_F(Users, OneAtItsMaximumPreemptsOnlyItsOwnAndCanStillMove) {
  Nodes(1, 4, kT4);
  world_.policy = *Read("queues: {default: {max_per_user: 1, max_priority: 9}}");
  const int64_t own = Submit(Fp16(1), By("ann", 1));
  Advance(absl::Hours(1));
  Submit(Fp16(1), By("bob"));
  JobInfo moving = By("ann", 2);
  moving.resumes = moving.saves = moving.moves = true;
  const int64_t mover = Submit(Either(1), moving);
  EXPECT_THAT(Leaving(), ElementsAre(own));
  LetVictimsGo();
  Nodes(1, 1, kA100);
  Advance(absl::Hours(1));
  LetVictimsGo();
  EXPECT_EQ(Where(mover), "bf16 1:1");
  EXPECT_EQ(Where(own), "waits");
}

TEST_F(Users, ABacklogOfCpuJobsTakesTurnsWithAnotherUsers) {
  Nodes(1, 0, kT4);
  const int64_t first = Submit(Cores(16), By("ann"));
  Submit(Cores(16), By("ann"));
  const int64_t other = Submit(Cores(16), By("bob"));
  Advance(absl::Minutes(1));
  End(first);
  EXPECT_NE(Where(other), "waits");
}

TEST_F(Users, AWideJobBehindAnEndlessOneIdlesCardsOnlyForAWhile) {
  for (const bool is_own : {false, true}) {
    world_ = {};
    Nodes(1, 8, kT4);
    world_.running.usage().Charge("cy", 1e9, now_);
    const int64_t endless = Submit(Fp16(1), By(is_own ? "bob" : "ann"));
    const int64_t wide = Submit(Fp16(8), By("bob"));
    const int64_t small = Submit(Fp16(1), By("cy"));
    if (!is_own) {
      EXPECT_EQ(Why(small).wait, Wait::kHeld);
      ASSERT_EQ(last_.wake_at, now_ + world_.policy.reserve_for);
      Advance(world_.policy.reserve_for);
    }
    EXPECT_NE(Where(small), "waits");
    EXPECT_EQ(Where(Submit(Fp16(1), By("bob"))), "waits");
    End(endless);
    End(small);
    EXPECT_EQ(Where(wide), "fp16 0:8");
  }
}

TEST_F(Users, AWideJobOutlastsAStreamOfLongOnes) {
  Nodes(1, 4, kT4);
  world_.running.usage().Charge("cy", 1e12, now_);
  for (int i = 0; i < 4; ++i) {
    Submit(Fp16(1), By("cy"));
    Advance(absl::Hours(2));
  }
  const int64_t wide = Submit(Fp16(4), By("bob"));
  for (int i = 0; i < 20 && Where(wide) == "waits"; ++i) {
    Submit(Fp16(1), By("cy"));
    for (int64_t job = 0; job < next_; ++job) {
      const RunningJob* running = world_.running.Find(job);
      if (running != nullptr && now_ - running->started_at >= absl::Hours(8)) End(job);
    }
    Advance(absl::Hours(2));
  }
  EXPECT_EQ(Where(wide), "fp16 0:4");
}

TEST_F(Users, AShortJobBackfillsBehindAnEndlessOne) {
  Nodes(1, 8, kT4);
  Submit(Fp16(1));
  Submit(Fp16(8));
  EXPECT_EQ(Where(Submit(Fp16(1), {.time_limit = absl::Minutes(5)})), "fp16 0:1");
  const int64_t longer = Submit(Fp16(1), {.time_limit = absl::Hours(3)});
  EXPECT_EQ(Why(longer).hint, "`preemptible: true` would start it now");
  Advance(absl::Hours(2));
  EXPECT_EQ(Where(longer), "waits");
  Advance(absl::Hours(1));
  EXPECT_EQ(Where(longer), "fp16 0:1");
}

TEST_F(Users, AQuickPassServesTheFrontOfManyShapesAndAFullOneTheRest) {
  Nodes(1, 2, kT4);
  const int64_t front = Enqueue(Fp16(1));
  for (int i = 0; i < 1000; ++i) {
    Shape elsewhere = Fp16(1);
    elsewhere.labels = {{"rack", absl::StrCat(i)}};
    Enqueue(elsewhere);
  }
  const int64_t back = Enqueue(Either(1));
  const Decisions quick = DecideQuickly(world_.state(), now_);
  EXPECT_TRUE(quick.is_partial);
  world_.Apply(quick, now_);
  EXPECT_NE(Where(front), "waits");
  EXPECT_EQ(Where(back), "waits");
  Step();
  EXPECT_FALSE(last_.is_partial);
  EXPECT_NE(Where(back), "waits");
}

}  // namespace
}  // namespace muster::scheduler
