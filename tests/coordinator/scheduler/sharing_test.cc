#include <gmock/gmock.h>

#include "tests/coordinator/scheduler/fixtures.h"

namespace muster::scheduler {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

const JobInfo kYielding = {.preemptible = true};
const JobInfo kSaving = {.preemptible = true, .saves = true};
// It saves too, but never loads that.
const JobInfo kStartingOver = {.preemptible = true, .resumes = false, .saves = true};

JobInfo In(const char* queue, int priority = 0) {
  return {.priority = priority, .queue = queue, .preemptible = true};
}

using Sharing = PolicyTest;
using Preempting = PolicyTest;
using Reserving = PolicyTest;

TEST(PolicyKeys, NamesTheFault) {
  const std::pair<const char*, const char*> cases[] = {
      {"queues: {a: {guaranteed: 4, max: 2}}", "`queues.a` guarantees more GPUs than its `max`"},
      {"queues: {a: {guaranteed: 4, models: {T4: {guaranteed: 5}}}}", "more than its total"},
      {"queues: {a: {guaranted: 4}}", "guaranteed"},
      {"queues: {'a b': {max: 1}}", "needs a name"},
      {"queues: {a: {members: []}}", "`queues.a.members` lists nobody"},
      {"queues: {a: {members: , max: 1}}", "`queues.a.members` lists nobody"},
      {"queues: {a: {members: [a/b]}}", "a name must be"},
      {"queues: {a: {default_for: x}, b: {default_for: x}}", "keep one"},
      {"groups: {all: [lab], lab: [ann]}", "list its users"},
      {"min_run: 0s", "at least 1s"}};
  for (const auto& [text, want] : cases)
    EXPECT_THAT(Read(text).status().message(), HasSubstr(want));
  EXPECT_EQ(Read("turn: never")->turn, absl::InfiniteDuration());
}

TEST_F(Sharing, IdleQuotaIsLentAndReclaimedDownToTheGuarantee) {
  Nodes(1, 4, kT4);
  world_.policy = *Read("queues: {a: {guaranteed: 2}, b: {guaranteed: 3}}");
  for (int i = 0; i < 4; ++i) {
    Submit(Fp16(1), In("a", 5));
    Advance(absl::Minutes(1));
  }
  const int64_t too_wide = Submit(Fp16(3), In("b"));
  EXPECT_THAT(Leaving(), IsEmpty());
  world_.queue.Remove(too_wide);
  const int64_t owner = Submit(Fp16(2), In("b"));
  EXPECT_THAT(Leaving(), ElementsAre(2, 3));  // Which have run least.
  EXPECT_EQ(last_.preemptions.at(0).victims.at(0).reason, PreemptionReason::kReclaim);
  LetVictimsGo();
  EXPECT_EQ(Where(owner), "fp16 0:2");
  EXPECT_THAT(Leaving(), IsEmpty());
}

TEST_F(Sharing, AShareOfOneModelIsNotSpentOnAnother) {
  Nodes(1, 2, kA100);
  Nodes(1, 2, kT4);
  world_.policy = *Read("queues: {a: {guaranteed: 2, models: {A100: {guaranteed: 2}}}}");
  const int64_t borrower = Submit(Bf16(2), In("b"));
  Shape on_t4 = Fp16(2);
  on_t4.models = {"T4"};
  EXPECT_EQ(Where(Submit(on_t4, In("a"))), "fp16 1:2");
  Submit(Bf16(2), In("a"));
  EXPECT_THAT(Leaving(), ElementsAre(borrower));
}

TEST_F(Sharing, MaximaHoldAndChangeAtOnce) {
  Nodes(1, 4, kA100);
  Nodes(1, 4, kT4);
  world_.policy = *Read("queues: {a: {max: 2, models: {A100: {max: 1}}}}");
  EXPECT_EQ(Where(Submit(Either(1), In("a"))), "bf16 0:1");
  EXPECT_EQ(Where(Submit(Either(1), In("a"))), "fp16 1:1");
  const int64_t third = Submit(Either(1), In("a"));
  EXPECT_EQ(Why(third).wait, Wait::kQuota);
  EXPECT_EQ(Why(Submit(Bf16(2), In("a"))).wait, Wait::kRules);
  world_.policy = *Read("queues: {a: {max: 3}}");
  Step();
  EXPECT_EQ(Where(third), "bf16 0:1");
}

TEST_F(Sharing, AQueueAtItsMaximumPreemptsItsOwn) {
  Nodes(1, 4, kT4);
  world_.policy = *Read("queues: {a: {max: 1}}");
  const int64_t low = Submit(Fp16(1), In("a"));
  const int64_t high = Submit(Fp16(1), In("a", 1));
  EXPECT_THAT(Leaving(), ElementsAre(low));
  Step();
  EXPECT_EQ(Where(high), "waits");
  LetVictimsGo();
  EXPECT_EQ(Where(high), "fp16 0:1");
}

TEST_F(Sharing, JobsOptOutOnlyWithinTheGuarantee) {
  Nodes(1, 4, kT4);
  world_.policy = *Read("queues: {a: {guaranteed: 1}}");
  EXPECT_EQ(Where(Submit(Fp16(1), {.queue = "a"})), "fp16 0:1");
  const Forecast why = Why(Submit(Fp16(1), {.queue = "a"}));
  EXPECT_EQ(why.wait, Wait::kOptOut);
  EXPECT_EQ(why.hint, "`preemptible: true` would start it now");
}

TEST_F(Sharing, AQueueCapsPrioritiesAndTime) {
  Nodes(1, 1, kT4);
  world_.policy = *Read("queues: {a: {max_priority: 1, time_limit: 2h}}");
  const int64_t first = Submit(Fp16(1), In("a", 1));
  EXPECT_EQ(Why(Submit(Fp16(1), In("a", 100))).start, now_ + absl::Hours(2));
  EXPECT_THAT(Leaving(), IsEmpty());
  Advance(absl::Hours(2));
  EXPECT_THAT(last_.timed_out, ElementsAre(first));
}

TEST_F(Sharing, UsersAlternateAndOldUseFades) {
  Nodes(1, 2, kT4);
  for (const char* user : {"ann", "ann", "bob", "bob"}) Enqueue(Fp16(1), {.user = user});
  Step();
  EXPECT_EQ(Where(2), "fp16 0:1");
  EXPECT_EQ(Where(1), "waits");
  Advance(absl::Hours(1));
  const int64_t newcomer = Submit(Fp16(1), {.user = "cy"});
  EXPECT_EQ(Why(newcomer).place, 1);
  EXPECT_EQ(Why(3).place, 3);
  End(0);
  EXPECT_EQ(Where(newcomer), "fp16 0:1");
  const Usage& usage = world_.running.usage();
  EXPECT_NEAR(usage.Past("ann", now_), 3600 * 0.4, 25);
  EXPECT_NEAR(usage.Past("ann", now_ + absl::Hours(24)), usage.Past("ann", now_) / 2, 1e-6);
}

TEST_F(Preempting, TheVictimLosesLeastAndItsCardIsKept) {
  Nodes(3, 1, kT4);
  for (int i = 0; i < 3; ++i) Submit(Fp16(1), kYielding);
  Advance(absl::Hours(1));
  world_.running.NoteSave(1, now_, /*on_signal=*/false);
  Advance(absl::Minutes(1));
  const int64_t urgent = Submit(Fp16(1), {.priority = 1});
  EXPECT_THAT(Leaving(), ElementsAre(1));
  EXPECT_EQ(Why(urgent).wait, Wait::kEvicting);
  Enqueue(Fp16(1), {.priority = 2});
  LetVictimsGo();
  EXPECT_EQ(Where(urgent), "fp16 1:1");
}

TEST_F(Preempting, NobodyIsEvictedInVain) {
  Nodes(1, 2, kA100);
  Nodes(1, 2, kT4);
  Submit(Bf16(1));
  const int64_t beside_it = Submit(Bf16(1), kYielding);
  Submit(Fp16(2), kYielding);
  const int64_t wide = Submit(Bf16(2), {.priority = 1});
  EXPECT_THAT(Leaving(), IsEmpty());
  world_.queue.Remove(wide);
  Submit(Bf16(1), {.priority = 1});
  EXPECT_THAT(Leaving(), ElementsAre(beside_it));
}

TEST_F(Preempting, ANominationLapsesWithItsNode) {
  Nodes(1, 1, kT4);
  Submit(Fp16(1), kYielding);
  const int64_t urgent = Submit(Fp16(1), {.priority = 1});
  Node node = world_.fleet.nodes().front();
  node.unavailable_reason = "is lost";
  world_.fleet.Put(node);
  Nodes(1, 1, kT4);
  Step();
  EXPECT_THAT(last_.lapsed_nominations, ElementsAre(urgent));
  EXPECT_EQ(Where(urgent), "fp16 1:1");
}

TEST_F(Preempting, AJobThatNeverSavesFinishesUnderConstantPressure) {
  Nodes(1, 1, kT4);
  const int64_t job = Submit(Fp16(1), kYielding);
  absl::Duration longest;
  for (int round = 0; round < 8; ++round) {
    const absl::Time started = now_;
    const int64_t urgent = Submit(Fp16(1), {.priority = 1});
    if (Leaving().empty()) Advance(last_.wake_at - now_);
    ASSERT_THAT(Leaving(), ElementsAre(job));
    EXPECT_GE(now_ - started, 2 * longest);
    longest = now_ - started;
    LetVictimsGo();
    End(urgent);
  }
  EXPECT_GT(longest, absl::Hours(48));
}

TEST_F(Preempting, OnlyJobsThatSaveTakeTurns) {
  Nodes(2, 1, kT4);
  Submit(Fp16(1), kYielding);
  const int64_t saver = Submit(Fp16(1), kSaving);
  const int64_t newcomer = Submit(Fp16(1), kSaving);
  ASSERT_EQ(last_.wake_at, now_ + world_.policy.turn);
  Advance(world_.policy.turn);
  ASSERT_THAT(Leaving(), ElementsAre(saver));
  LetVictimsGo();
  EXPECT_EQ(Where(newcomer), "fp16 1:1");
  Advance(world_.policy.turn);
  EXPECT_THAT(Leaving(), IsEmpty());
}

TEST_F(Preempting, AJobThatCannotResumeGoesLastHoweverLittleItLoses) {
  Nodes(2, 1, kT4);
  const int64_t resuming = Submit(Fp16(1), kYielding);
  Advance(absl::Hours(10));
  const int64_t fragile = Submit(Fp16(1), kStartingOver);
  Submit(Fp16(1), {.priority = 1});
  EXPECT_THAT(Leaving(), ElementsAre(resuming));
  Submit(Fp16(1), {.priority = 1});
  EXPECT_THAT(Leaving(), ElementsAre(resuming, fragile));
}

TEST_F(Preempting, ALaterPrecisionIsTakenToSpareAJobThatCannotResume) {
  Nodes(1, 1, kA100);
  Nodes(1, 1, kT4);
  Submit(Bf16(1), kStartingOver);
  const int64_t resuming = Submit(Fp16(1), kYielding);
  Submit(Either(1), {.priority = 1});
  EXPECT_THAT(Leaving(), ElementsAre(resuming));
}

TEST_F(Preempting, AnUnevenGangSparesAJobThatCannotResume) {
  Nodes(1, 4, kT4);
  Nodes(1, 2, kT4);
  Nodes(1, 1, kT4);
  Submit(Fp16(4), kStartingOver);
  const int64_t two = Submit(Fp16(2), kYielding);
  const int64_t one = Submit(Fp16(1), kYielding);
  Shape gang = Fp16(3);
  gang.nodes = 2;
  gang.uneven = true;
  Submit(gang, {.priority = 1});
  EXPECT_THAT(Leaving(), ElementsAre(two, one));
}

TEST_F(Preempting, AJobTakesTurnsMovesAndGrowsOnlyOnceItResumes) {
  JobInfo moving = kStartingOver;
  moving.moves = true;
  JobInfo elastic = kStartingOver;
  elastic.least_gpus = 1;
  elastic.most_gpus = 2;
  const std::pair<JobInfo, PreemptionReason> cases[] = {{kStartingOver, PreemptionReason::kTurn},
                                                        {moving, PreemptionReason::kMove},
                                                        {elastic, PreemptionReason::kGrow}};
  for (const auto& [info, reason] : cases) {
    world_ = {};
    Nodes(1, 1, kT4);
    const int64_t job = Submit(Either(1), info);
    if (reason == PreemptionReason::kTurn) {
      Submit(Fp16(1), kSaving);
    } else {
      Nodes(1, 2, kA100);
    }
    Advance(absl::Hours(100));
    EXPECT_THAT(Leaving(), IsEmpty());
    world_.running.NoteResumes(job, /*resumes=*/true);
    Step();
    EXPECT_EQ(last_.preemptions.at(0).victims.at(0).reason, reason);
  }
}

TEST_F(Reserving, AJobThatCannotResumeBackfillsOnlyWithinItsLimit) {
  Nodes(1, 4, kA100);
  Submit(Bf16(1), {.time_limit = absl::Hours(2)});
  Submit(Bf16(4));
  EXPECT_EQ(Where(Submit(Bf16(1), kStartingOver)), "waits");
  EXPECT_EQ(Where(Submit(Bf16(1), kYielding)), "bf16 0:1");
  JobInfo brief = kStartingOver;
  brief.time_limit = absl::Hours(1);
  EXPECT_EQ(Where(Submit(Bf16(1), brief)), "bf16 0:1");
}

TEST_F(Reserving, AJobThatTurnsOutNotToResumeKeepsWhatItWasLent) {
  Nodes(1, 2, kA100);
  const int64_t first = Submit(Bf16(1));
  const int64_t wide = Submit(Bf16(2));
  const int64_t borrower = Submit(Bf16(1), kYielding);
  world_.running.NoteResumes(borrower, /*resumes=*/false);
  End(first);
  EXPECT_THAT(Leaving(), IsEmpty());
  End(borrower);
  EXPECT_EQ(Where(wide), "bf16 0:2");
}

TEST_F(Reserving, OnlyJobsThatCannotDelayAWideOneBackfill) {
  Nodes(1, 4, kA100);
  Nodes(1, 1, kT4);
  const int64_t first = Submit(Bf16(1), {.time_limit = absl::Hours(2)});
  const int64_t wide = Submit(Bf16(4));
  EXPECT_EQ(Why(wide).start, now_ + absl::Hours(2));
  const int64_t endless = Submit(Bf16(1));
  const Forecast why = Why(endless);
  EXPECT_EQ(why.wait, Wait::kHeld);
  EXPECT_EQ(why.place, 2);
  EXPECT_EQ(why.hint, "`time_limit: 120m` would start it now");
  EXPECT_EQ(Where(Submit(Bf16(1), {.time_limit = absl::Hours(3)})), "waits");
  const int64_t brief = Submit(Bf16(1), {.time_limit = absl::Hours(1)});
  EXPECT_EQ(Where(brief), "bf16 0:1");
  const int64_t yielding = Submit(Bf16(2), kYielding);
  EXPECT_EQ(Where(yielding), "bf16 0:2");
  EXPECT_EQ(Where(Submit(Either(1))), "fp16 1:1");
  End(brief);
  End(first);
  ASSERT_THAT(Leaving(), ElementsAre(yielding));
  LetVictimsGo();
  EXPECT_EQ(Where(wide), "bf16 0:4");
}

TEST_F(Reserving, AStreamOfSmallJobsDoesNotStarveAWideOne) {
  for (const JobInfo& small : {JobInfo(), kYielding, kSaving, kStartingOver}) {
    world_ = {};
    Nodes(3, 4, kT4);
    const int64_t oldest = next_;
    for (int i = 0; i < 12; ++i) Submit(Fp16(1), small);
    const int64_t wide = Submit(Fp16(8));
    EXPECT_EQ(Why(wide).wait, Wait::kBusy);
    // Each of the first jobs ends in turn, and two more come.
    for (int i = 0; i < 12 && Where(wide) == "waits"; ++i) {
      End(oldest + i * 5 % 12);
      Submit(Fp16(1), small);
      Submit(Fp16(1), small);
      LetVictimsGo();
    }
    EXPECT_NE(Where(wide), "waits");
  }
}

}  // namespace
}  // namespace muster::scheduler
