#include "agent/diagnosis/hang_detector.h"

#include <gtest/gtest.h>

#include "agent/diagnosis/work_times.h"

namespace muster {
namespace {

using absl::Hours;
using absl::Minutes;
using absl::Seconds;
using enum HangDetector::Processes;

constexpr absl::Duration kNever = absl::InfiniteDuration();

// Shows a judge one observation a second.
class Job {
 public:
  explicit Job(HangDetector::Rules rules = {.has_peers = true}, HangDetector::Pace pace = {})
      : detector_(rules, pace, now_) {}

  Job& Step(int count, absl::Duration each = Seconds(1)) {
    for (int i = 0; i < count; ++i) {
      for (absl::Duration left = each; left > Seconds(1); left -= Seconds(1)) {
        EXPECT_NE(See({.processes = kBusy}).liveness, v1::LIVENESS_STALLED);
      }
      EXPECT_EQ(See({.steps = 1}).liveness, v1::LIVENESS_ALIVE);
    }
    return *this;
  }

  HangDetector::Verdict See(const HangDetector::Signs& signs, absl::Duration after = Seconds(1)) {
    return detector_.Observe(now_ += after, signs);
  }

  absl::Duration StallsAfter(const HangDetector::Signs& signs) {
    return TimeUntil(signs, [](const HangDetector::Verdict& verdict) {
      return verdict.liveness == v1::LIVENESS_STALLED;
    });
  }

  absl::Duration WarnsAfter(const HangDetector::Signs& signs) {
    return TimeUntil(signs,
                     [&](const auto& /*verdict*/) { return !detector_.Suspicion().empty(); });
  }

  absl::Duration SaysAllWaitAfter(const HangDetector::Signs& signs) {
    return TimeUntil(signs, [](const HangDetector::Verdict& verdict) {
      return verdict.liveness == v1::LIVENESS_UNSPECIFIED && !verdict.stall.empty();
    });
  }

  const HangDetector::Pace& pace() const { return detector_.pace(); }

 private:
  absl::Duration TimeUntil(const HangDetector::Signs& signs,
                           const std::function<bool(const HangDetector::Verdict&)>& holds) {
    for (absl::Duration time = Seconds(1); time <= Hours(48); time += Seconds(1)) {
      if (holds(See(signs))) return time;
    }
    return kNever;
  }

  absl::Time now_;
  HangDetector detector_;
};

TEST(HangDetector, GivesEachKindOfQuietItsOwnTime) {
  const struct {
    const char* name;
    HangDetector::Signs signs;
    absl::Duration want;
  } cases[] = {
      {"stopped", {.processes = kStopped}, Seconds(10)},
      {"stopped while another rank talks",
       {.has_spoken = true, .processes = kStopped},
       Seconds(10)},
      {"asleep", {.processes = kIdle}, Hours(6)},
      {"stuck in the kernel", {.processes = kBlocked}, Hours(6)},
      {"evaluating, or spinning in NCCL", {.processes = kBusy}, Hours(24)},
      {"out of sight", {.processes = kUnknown}, Hours(24)},
      {"printing", {.has_spoken = true, .processes = kIdle}, kNever},
      {"saving", {.has_written = true, .processes = kIdle}, kNever},
      {"after the last step", {.is_past_last_step = true, .processes = kIdle}, kNever},
      {"stopped after it", {.is_past_last_step = true, .processes = kStopped}, Seconds(10)},
  };
  for (const auto& c : cases) EXPECT_EQ(Job().Step(10).StallsAfter(c.signs), c.want) << c.name;
}

TEST(HangDetector, LeavesAloneWhatItCannotJudge) {
  EXPECT_EQ(Job().StallsAfter({.processes = kIdle}), kNever);
  EXPECT_EQ(Job().StallsAfter({.processes = kStopped}), kNever);
  EXPECT_EQ(Job().Step(3).StallsAfter({.processes = kIdle}), kNever);
  EXPECT_EQ(Job({.has_peers = false}).Step(10).StallsAfter({.processes = kBusy}), kNever);
}

TEST(HangDetector, WarnsOfAPauseLongBeforeItEndsOne) {
  EXPECT_EQ(Job().Step(10).WarnsAfter({.processes = kIdle}), Seconds(90));
  EXPECT_EQ(Job().Step(10).WarnsAfter({.processes = kBusy}), Minutes(30));
  EXPECT_EQ(Job({.has_peers = false}).Step(10).WarnsAfter({.processes = kBusy}), kNever);
  EXPECT_EQ(Job().Step(10).WarnsAfter({.is_past_last_step = true, .processes = kIdle}), kNever);
  EXPECT_EQ(Job({.timeout = Hours(1)}).Step(10).WarnsAfter({.processes = kIdle}), kNever);
}

TEST(HangDetector, LeavesRanksThatAllWaitToTheCoordinator) {
  EXPECT_EQ(Job().Step(10).SaysAllWaitAfter({.processes = kWaiting}), Seconds(30));
  EXPECT_EQ(Job().SaysAllWaitAfter({.processes = kWaiting}), Seconds(30));
  EXPECT_EQ(Job().Step(10, Minutes(1)).SaysAllWaitAfter({.processes = kWaiting}), Minutes(3));
  EXPECT_EQ(Job().Step(10).SaysAllWaitAfter({.processes = kIdle}), kNever);
  EXPECT_EQ(Job({.has_peers = false}).SaysAllWaitAfter({.processes = kWaiting}), kNever);
  // Another node's rank may be downloading.
  EXPECT_EQ(Job().Step(10).StallsAfter({.processes = kWaiting}), Hours(6));
}

TEST(HangDetector, LearnsFromTheStepsAndTheLongestGap) {
  EXPECT_EQ(Job().Step(10, Minutes(1)).WarnsAfter({.processes = kIdle}), Minutes(10));
  Job evaluating;
  evaluating.Step(10).Step(1, Hours(3)).Step(50);
  EXPECT_EQ(Job({}, evaluating.pace()).StallsAfter({.processes = kIdle}), Hours(9));
  EXPECT_EQ(evaluating.StallsAfter({.processes = kIdle}), Hours(9));
  EXPECT_EQ(evaluating.See({.processes = kIdle}).stall, "no step for 9h00m, where one takes 1s");
  EXPECT_EQ(evaluating.Step(5).StallsAfter({.processes = kStopped}), Seconds(10));
}

TEST(HangDetector, ItsOwnAbsenceCountsAgainstNobody) {
  Job job;
  EXPECT_EQ(job.Step(10).See({.processes = kIdle}, Hours(5)).liveness, v1::LIVENESS_ALIVE);
  job.See({.steps = 100}, Hours(5));
  EXPECT_EQ(job.WarnsAfter({.processes = kIdle}), Seconds(90));
}

TEST(HangDetector, ATimeoutGoesByOutputAndEventsAlone) {
  Job job({.timeout = Minutes(5)});
  EXPECT_EQ(job.StallsAfter({.has_spoken = true}), kNever);
  EXPECT_EQ(job.StallsAfter({.processes = kBusy}), Minutes(5));
  EXPECT_EQ(job.Step(10).StallsAfter({.processes = kStopped}), Minutes(5));
}

TEST(HangDetector, ANodeWithoutStepsAddsWhatItsProcessesShow) {
  Job first({.has_peers = true, .has_other_nodes = true});
  first.Step(10);
  for (int i = 0; i < 9; ++i) first.See({.processes = kBusy});
  EXPECT_EQ(first.See({.processes = kBusy}).liveness, v1::LIVENESS_UNSPECIFIED);

  Job on_cpus({.has_peers = true, .has_other_nodes = true});
  EXPECT_EQ(on_cpus.See({.processes = kBusy}).liveness, v1::LIVENESS_ALIVE);
  for (int i = 0; i < 9; ++i) {
    EXPECT_EQ(on_cpus.See({.processes = kIdle}).liveness, v1::LIVENESS_ALIVE);
  }
  EXPECT_EQ(on_cpus.See({.processes = kIdle}).liveness, v1::LIVENESS_UNSPECIFIED);
  Job on_gpus({.has_peers = true, .has_other_nodes = true, .spins_while_waiting = true});
  EXPECT_EQ(on_gpus.See({.processes = kBusy}).liveness, v1::LIVENESS_UNSPECIFIED);
  EXPECT_EQ(on_gpus.See({.has_written = true}).liveness, v1::LIVENESS_ALIVE);
  EXPECT_EQ(on_gpus.StallsAfter({.processes = kStopped}), Seconds(10));
}

TEST(HangDetector, ANodeThatEvaluatesVouchesForThoseThatWait) {
  Job evaluating({.has_peers = true, .has_other_nodes = true});
  Job waiting = evaluating.Step(10);
  for (int second = 0; second < 8 * 3600; ++second) {
    const bool pauses = second % 20 < 5;
    const v1::Liveness seen = evaluating.See({.processes = pauses ? kIdle : kBusy}).liveness;
    if (waiting.See({.processes = kIdle}).liveness != v1::LIVENESS_STALLED) continue;
    ASSERT_EQ(seen, v1::LIVENESS_ALIVE) << second;
  }
  Job on_gpus({.has_peers = true, .has_other_nodes = true, .spins_while_waiting = true});
  EXPECT_EQ(on_gpus.Step(10).StallsAfter({.processes = kIdle}), Hours(24));
}

TEST(WorkTimes, TakesTheMedianOfItsOwnRanksEveryFewSeconds) {
  WorkTimes times(/*first_rank=*/2, /*ranks=*/2);
  const absl::Time start;
  for (const double seconds : {1, 60, 2}) {
    EXPECT_TRUE(times.TakeDue(start).empty());
    for (const int rank : {1, 2, 4}) times.Add(rank, seconds);
  }
  EXPECT_EQ(times.TakeDue(start), (std::map<int, double>{{2, 2}}));
  for (int i = 0; i < 4; ++i) times.Add(2, 9);
  EXPECT_TRUE(times.TakeDue(start + Seconds(1)).empty());
  EXPECT_EQ(times.TakeDue(start + Seconds(2)), (std::map<int, double>{{2, 9}}));
}

}  // namespace
}  // namespace muster
