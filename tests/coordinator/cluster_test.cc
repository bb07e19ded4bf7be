#include <gmock/gmock.h>

#include "common/files/digest.h"
#include "coordinator/core/describe/plans.h"
#include "tests/coordinator/cluster_fixture.h"

namespace muster {
namespace {

using testing::HasSubstr;

TEST_F(ClusterTest, NoRankStartsUntilEveryNodeIsPrepared) {
  AddNode("a", {kA100});
  AddNode("b", {kA100});
  Submit(MakeSpec(2));
  Reach("a", v1::ATTEMPT_PHASE_PREPARED);
  EXPECT_FALSE(agents_["a"].told.assignments(0).start());
  Reach("b", v1::ATTEMPT_PHASE_PREPARED);
  EXPECT_TRUE(agents_["a"].told.assignments(0).start());
  EXPECT_EQ(agents_["b"].told.assignments(0).master_port(), 20000);
}

TEST_F(ClusterTest, EndingFreesTheDevicesButOnlySavingEndsTheJob) {
  AddNode("a", {kA100});
  const std::string first = Submit(MakeSpec(1));
  const std::string second = Submit(MakeSpec(1));
  EXPECT_FALSE(IsRunning(jobs_[second]));
  Reach("a", v1::ATTEMPT_PHASE_ENDED);
  EXPECT_TRUE(IsRunning(jobs_[first]) && IsRunning(jobs_[second]));
  Reach("a", v1::ATTEMPT_PHASE_SAVED);
  EXPECT_EQ(jobs_[first].state(), records::JOB_STATE_SUCCEEDED);
}

TEST_F(ClusterTest, ALostNodeOutranksTheCrashThatItCaused) {
  const std::string id = StartOnTwoNodes();
  Fail("a");
  Pass(absl::Seconds(14), /*silent=*/{"b"});
  EXPECT_TRUE(IsRunning(jobs_[id]));
  Pass(absl::Seconds(2), /*silent=*/{"b"});
  EXPECT_EQ(jobs_[id].state(), records::JOB_STATE_PENDING);
  EXPECT_EQ(LastAttempt(jobs_[id]).reason(), "node b was lost");
}

TEST_F(ClusterTest, ASignalledAttemptNeverSucceeds) {
  const std::string id = StartOnTwoNodes();
  cluster_->Stop(id, v1::STOP_MODE_TERMINATE, now_);
  ReportOf("b").set_signalled(true);
  for (const char* name : {"a", "b"}) Reach(name, v1::ATTEMPT_PHASE_SAVED);
  EXPECT_EQ(jobs_[id].state(), records::JOB_STATE_STOPPED);
  EXPECT_NE(jobs_[id].exit_code(), 0);
}

TEST_F(ClusterTest, ACheckpointCommitsOnceEveryPartIsIn) {
  const std::string id = StartOnTwoNodes();
  v1::CheckpointPart part;
  part.mutable_announcement()->set_sequence(1);
  part.mutable_announcement()->set_path("step-1");
  part.set_tree(DigestOf("part"));
  *ReportOf("a").add_checkpoints() = part;
  Send("a");
  EXPECT_EQ(jobs_[id].checkpoints().committed_size(), 0);
  EXPECT_EQ(agents_["b"].told.assignments(0).wanted_checkpoints(0).path(), "step-1");
  *ReportOf("b").add_checkpoints() = part;
  Pass(absl::Seconds(2));  // Repeats change nothing.
  ASSERT_EQ(jobs_[id].checkpoints().committed_size(), 1);
  EXPECT_EQ(jobs_[id].checkpoints().committed(0).trees_size(), 2);
}

TEST_F(ClusterTest, AnOverflowRulesOutFp16) {
  AddNode("a", {kT4});
  v1::JobSpec spec = MakeSpec(1, {"fp16", "fp32"});
  spec.set_repick("never");
  const std::string id = Submit(spec);
  ReportOf("a").set_overflow(true);
  Fail("a");
  EXPECT_EQ(LastAttempt(jobs_[id]).placement().precision(), "fp32");
}

TEST_F(ClusterTest, ASaveThatStallsIsNoSuccess) {
  AddNode("a", {kT4});
  const std::string id = Submit(MakeSpec(1));
  Reach("a", v1::ATTEMPT_PHASE_ENDED);
  Pass(absl::Minutes(11));
  EXPECT_EQ(jobs_[id].state(), records::JOB_STATE_FAILED);
  EXPECT_EQ(LastAttempt(jobs_[id]).root_cause().kind(), "storage");
}

TEST_F(ClusterTest, ResultsThatWaitForRoomAreWaitedForUnlessTheJobIsStopped) {
  AddNode("a", {kT4});
  const auto refuse_for = [&](const std::string& id, int seconds) {
    for (int i = 0; i < seconds; ++i) {
      cluster_->NoteNoRoom(id, "the disk is full", now_);
      Pass(absl::Seconds(1));
    }
  };
  const std::string patient = Submit(MakeSpec(1));
  Reach("a", v1::ATTEMPT_PHASE_ENDED);
  refuse_for(patient, 3600);
  EXPECT_EQ(cluster_->jobs().At(patient).saving.WhyNoRoom(), "the disk is full");
  Reach("a", v1::ATTEMPT_PHASE_SAVED);
  EXPECT_EQ(jobs_[patient].state(), records::JOB_STATE_SUCCEEDED);

  for (const auto& [mode, seconds] :
       {std::pair(v1::STOP_MODE_KILL, 10), std::pair(v1::STOP_MODE_TERMINATE, 610)}) {
    const std::string stopped = Submit(MakeSpec(1));
    Reach("a", v1::ATTEMPT_PHASE_ENDED);
    cluster_->Stop(stopped, mode, now_);
    refuse_for(stopped, seconds / 2);
    EXPECT_TRUE(IsRunning(jobs_[stopped]));
    refuse_for(stopped, seconds / 2);
    EXPECT_EQ(jobs_[stopped].state(), records::JOB_STATE_STOPPED);
  }
}

TEST_F(ClusterTest, ANodeThatIsLostWithTheResultsIsWaitedForAndThenReplaced) {
  AddNode("a", {kT4});
  const std::string id = Submit(MakeSpec(1));
  Reach("a", v1::ATTEMPT_PHASE_ENDED);
  AddNode("b", {kT4});
  Pass(absl::Minutes(5), {"a"});
  EXPECT_TRUE(nodes_["a"].lost() && IsRunning(jobs_[id]) && jobs_[id].attempts_size() == 1);
  Pass(absl::Minutes(6), {"a"});
  ASSERT_EQ(jobs_[id].attempts_size(), 2);
  EXPECT_EQ(jobs_[id].attempts(0).outcome(), records::OUTCOME_INTERRUPTED);
  EXPECT_TRUE(jobs_[id].attempts(0).parts(0).has_unstored_files());
}

TEST_F(ClusterTest, HeartbeatsAndProgressAreNotStored) {
  const std::string id = StartOnTwoNodes();
  ReportOf("a").mutable_progress()->set_step(5);
  cluster_->Report("a", agents_["a"].session, StateOf(agents_["a"]), now_);
  const Effects effects = cluster_->Settle(now_);
  EXPECT_TRUE(effects.jobs_to_store.empty() && effects.nodes_to_store.empty());
  EXPECT_THAT(effects.jobs_to_announce, testing::ElementsAre(id));
}

TEST_F(ClusterTest, WhenMostNodesFallSilentNoneIsLostForALongWhile) {
  const std::string id = StartOnTwoNodes();
  AddNode("c", {kT4});
  Pass(absl::Minutes(4), {"a", "b"});
  EXPECT_TRUE(IsRunning(jobs_[id]));
  EXPECT_FALSE(nodes_["a"].lost());
  // One comes back well before the other.
  Connect("a");
  Pass(absl::Seconds(10), {"b"});
  Connect("b");
  for (const char* name : {"a", "b"}) Reach(name, v1::ATTEMPT_PHASE_SAVED);
  EXPECT_EQ(jobs_[id].state(), records::JOB_STATE_SUCCEEDED);
  EXPECT_EQ(jobs_[id].attempts_size(), 1);
}

TEST_F(ClusterTest, AnAttemptThatWasNotReplacedIsAdoptedAgain) {
  const std::string id = StartOnTwoNodes();
  Pass(absl::Minutes(6), {"a", "b"});
  ASSERT_EQ(jobs_[id].state(), records::JOB_STATE_PENDING);
  for (const char* name : {"b", "a"}) Connect(name);
  for (const char* name : {"a", "b"}) Reach(name, v1::ATTEMPT_PHASE_SAVED);
  EXPECT_EQ(jobs_[id].state(), records::JOB_STATE_SUCCEEDED);
  EXPECT_EQ(jobs_[id].attempts_size(), 1);
}

TEST_F(ClusterTest, TheCoordinatorsOwnAbsenceLosesNoNode) {
  AddNode("a", {kA100});
  const std::string id = Submit(MakeSpec(1));
  now_ += absl::Hours(1);
  Pass(absl::Seconds(10), {"a"});
  EXPECT_TRUE(IsRunning(jobs_[id]));
  Pass(absl::Seconds(6), {"a"});
  EXPECT_TRUE(nodes_["a"].lost());
}

TEST_F(ClusterTest, RestartsBackOffWhileTheyFailAtOnce) {
  AddNode("a", {kA100});
  v1::JobSpec spec = MakeSpec(1);
  spec.set_restarts(10);
  const std::string id = Submit(spec);
  for (const int seconds : {0, 1, 2, 4, 8}) {
    Fail("a");
    const absl::Time failed = now_;
    if (seconds == 4) Restart();
    while (!IsRunning(jobs_[id])) {
      ASSERT_EQ(ExplainWaiting(*cluster_, jobs_[id]).wait(), "backoff");
      Pass(Cluster::kTickInterval);
    }
    EXPECT_EQ(now_ - failed, absl::Seconds(seconds));
  }
  Pass(absl::Minutes(1));
  Fail("a");
  EXPECT_TRUE(IsRunning(jobs_[id]));
}

TEST_F(ClusterTest, AJobThatRestartsKeepsItsPlaceWhileItsFilesAreStored) {
  AddNode("a", {kA100});
  for (const int gpus : {1, 0}) {
    v1::JobSpec spec = MakeSpec(gpus, {"bf16", "fp32"});
    spec.mutable_resources()->set_cpus(agents_["a"].node.cpus());
    spec.set_restarts(1);
    const std::string id = Submit(spec);
    Reach("a", v1::ATTEMPT_PHASE_RUNNING);
    Pass(absl::Minutes(1));
    const std::string waiting = Submit(spec);
    ReportOf("a").mutable_failure()->set_exit_code(3);
    Send("a");
    Reach("a", v1::ATTEMPT_PHASE_ENDED);
    Pass(absl::Seconds(5));
    ASSERT_TRUE(IsPending(jobs_[waiting])) << gpus;
    Reach("a", v1::ATTEMPT_PHASE_SAVED);
    ASSERT_EQ(jobs_[id].attempts_size(), 2) << gpus;
    Fail("a");
    ASSERT_TRUE(IsRunning(jobs_[waiting])) << gpus;
    Reach("a", v1::ATTEMPT_PHASE_SAVED);
  }
}

TEST_F(ClusterTest, AJobThatRestartsStillGivesWayToAHigherPriority) {
  AddNode("a", {kA100});
  v1::JobSpec spec = MakeSpec(1);
  spec.set_restarts(1);
  spec.set_preemptible(true);
  const std::string id = Submit(spec);
  Reach("a", v1::ATTEMPT_PHASE_RUNNING);
  Pass(absl::Hours(1));
  ReportOf("a").mutable_failure()->set_exit_code(3);
  Send("a");
  spec.set_priority(10);
  const std::string urgent = Submit(spec);
  Reach("a", v1::ATTEMPT_PHASE_SAVED);
  EXPECT_TRUE(IsRunning(jobs_[urgent]));
  EXPECT_TRUE(IsPending(jobs_[id]));
}

TEST_F(ClusterTest, AJobThatWouldStartOverWaitsAWhileForItsLostNode) {
  AddNode("a", {kA100});
  const std::string id = Submit(MakeSpec(1));
  Reach("a", v1::ATTEMPT_PHASE_RUNNING);
  AddNode("b", {kA100});
  Pass(absl::Hours(1));
  Pass(absl::Minutes(3), {"a"});
  EXPECT_THAT(ExplainWaiting(*cluster_, jobs_[id]).summary(), HasSubstr("time to come back"));
  Connect("a");
  EXPECT_TRUE(IsRunning(jobs_[id]) && jobs_[id].attempts_size() == 1);
  Pass(absl::Minutes(8), {"a"});
  EXPECT_EQ(NodeOf(LastAttempt(jobs_[id]), 0), "b");
}

TEST_F(ClusterTest, TheEndOfAnEarlierJobChangesNoneThatStillWaits) {
  constexpr int kJobs = 30;
  AddNode("a", {kA100});
  v1::JobSpec later = MakeSpec(1);
  for (int i = 0; i < kJobs; ++i) later.add_after(Submit(MakeSpec(1)));
  std::string last;
  for (int i = 0; i < kJobs; ++i) last = Submit(later);
  jobs_stored_ = 0;
  for (int i = 1; i < kJobs; ++i) {
    if (i == kJobs / 2) Restart();
    Reach("a", v1::ATTEMPT_PHASE_SAVED);
  }
  EXPECT_LE(jobs_stored_, 2 * kJobs);
  EXPECT_EQ(ExplainWaiting(*cluster_, jobs_[last]).summary(),
            absl::StrCat("it comes after job ", later.after(kJobs - 1), " (", later.name(), ")"));
  Reach("a", v1::ATTEMPT_PHASE_SAVED);
  EXPECT_EQ(ExplainWaiting(*cluster_, jobs_[last]).wait(), "busy");
}

TEST_F(ClusterTest, ANodeThatStaysAwayIsForgottenUnlessAJobMayReturnToIt) {
  for (const char* name : {"a", "b"}) AddNode(name, {kA100});
  const std::string id = Submit(MakeSpec(1));
  Reach("a", v1::ATTEMPT_PHASE_RUNNING);
  Pass(absl::Minutes(10), {"a", "b"});
  const auto forget = [&](absl::Duration patience) {
    std::vector<std::string> names = cluster_->ForgetLostNodes(patience, absl::Seconds(1), now_);
    Settle();
    return names;
  };
  EXPECT_THAT(forget(absl::Hours(1)), testing::IsEmpty());
  EXPECT_THAT(forget(absl::Minutes(1)), testing::ElementsAre("b"));
  cluster_->Stop(id, v1::STOP_MODE_KILL, now_);
  Settle();
  EXPECT_THAT(forget(absl::Minutes(1)), testing::ElementsAre("a"));
  Connect("b");
  EXPECT_TRUE(IsRunning(jobs_[Submit(MakeSpec(1))]));
}

constexpr char kEccError[] = "RuntimeError: CUDA error: uncorrectable ECC error encountered";
constexpr char kHubError[] = "HfHubHTTPError: 429 Client Error: Too Many Requests";

class SuspicionTest : public ClusterTest {
 protected:
  void SetUp() override {
    for (const char* name : {"a", "b"}) AddNode(name, {kA100});
  }

  void FailWith(const std::string& name, const std::string& error) {
    ReportOf(name).mutable_cause()->set_kind("exception");
    ReportOf(name).mutable_cause()->set_message(error);
    Fail(name);
    Pass(absl::Seconds(1));
  }

  // It starts on `a`, fails there, and tries again on `b`.
  void RunJob(const std::string& error, bool fails_elsewhere_too, const std::string& owner = "") {
    v1::JobSpec spec = MakeSpec(1);
    spec.mutable_command()->set_shell(absl::StrCat("script ", jobs_.size()));
    spec.set_restarts(1);
    const std::string id = Submit(spec, owner);
    ASSERT_EQ(NodeOf(LastAttempt(jobs_[id]), 0), "a");
    FailWith("a", error);
    ASSERT_EQ(NodeOf(LastAttempt(jobs_[id]), 0), "b");
    fails_elsewhere_too ? FailWith("b", error) : Reach("b", v1::ATTEMPT_PHASE_SAVED);
  }

  void Convict(const std::vector<std::string>& owners) {
    for (const std::string& owner : owners) {
      ASSERT_EQ(nodes_["a"].quarantine(), "");
      RunJob(kEccError, /*fails_elsewhere_too=*/false, owner);
      Restart();
    }
    ASSERT_THAT(nodes_["a"].quarantine(), HasSubstr("3 jobs in a row failed on it"));
  }
};

TEST_F(SuspicionTest, ANodeWhoseOwnErrorsFailJobsIsOutUntilAnUndrain) {
  Convict({"ada", "bob", "ada"});
  EXPECT_EQ(NodeOf(LastAttempt(jobs_[Submit(MakeSpec(1))]), 0), "b");
  const std::string waiting = Submit(MakeSpec(1));
  EXPECT_FALSE(IsRunning(jobs_[waiting]));
  v1::DrainNodeRequest undrain;
  undrain.set_node("a");
  undrain.set_undrain(true);
  ASSERT_TRUE(cluster_->nodes().Drain(undrain, now_).ok());
  Settle();
  EXPECT_TRUE(IsRunning(jobs_[waiting]));
}

TEST_F(SuspicionTest, ABucketsErrorsSayNothingAgainstANode) {
  v1::JobSpec spec = MakeSpec(1);
  spec.set_restarts(1);
  for (int i = 0; i < 5; ++i) {
    const std::string id = Submit(spec);
    ASSERT_EQ(NodeOf(LastAttempt(jobs_[id]), 0), "a");
    ReportOf("a").mutable_cause()->set_kind("bucket");
    Fail("a");
    Pass(absl::Seconds(1));
    Reach(NodeOf(LastAttempt(jobs_[id]), 0), v1::ATTEMPT_PHASE_SAVED);
    ASSERT_EQ(jobs_[id].state(), records::JOB_STATE_SUCCEEDED);
    EXPECT_THAT(nodes_["a"].suspicions(), testing::IsEmpty());
  }
}

TEST_F(SuspicionTest, TheVerdictExpires) {
  Convict({"", "", ""});
  Pass(absl::Minutes(29));
  EXPECT_NE(nodes_["a"].quarantine(), "");
  Pass(absl::Minutes(1));
  EXPECT_EQ(nodes_["a"].quarantine(), "");
  RunJob(kEccError, /*fails_elsewhere_too=*/false);
  EXPECT_EQ(nodes_["a"].quarantine(), "") << "it takes three anew";
}

TEST_F(SuspicionTest, TheVerdictFallsWhenTheSameWorkFailsElsewhere) {
  Convict({"", "", ""});
  Submit(jobs_.begin()->second.spec());
  FailWith("b", kEccError);
  EXPECT_EQ(nodes_["a"].quarantine(), "");
}

TEST_F(SuspicionTest, OneUsersFailuresKeepNobodyElseOffANode) {
  Convict({"ada", "ada", "ada"});
  RunJob(kEccError, /*fails_elsewhere_too=*/false, "bob");
  EXPECT_NE(nodes_["a"].quarantine(), "") << "now two have failed there";
}

TEST_F(SuspicionTest, AScriptThatNeedsASecondTryCondemnsNoNode) {
  for (const char* owner : {"ada", "bob", "ada", "bob", "eve", "eve"}) {
    RunJob(kHubError, /*fails_elsewhere_too=*/false, owner);
  }
  EXPECT_EQ(nodes_["a"].quarantine(), "");
}

TEST_F(SuspicionTest, AnOutageThatPassesCondemnsNoNodeButOneThatOnlyItHasDoes) {
  const auto fail_on_a = [&] {
    Submit(MakeSpec(1));
    FailWith("a", kHubError);
  };
  for (int i = 0; i < 3; ++i) fail_on_a();
  v1::DrainNodeRequest drain;
  drain.set_node("a");
  ASSERT_TRUE(cluster_->nodes().Drain(drain, now_).ok());
  Submit(MakeSpec(1));
  Pass(absl::Seconds(1));
  Reach("b", v1::ATTEMPT_PHASE_SAVED);
  EXPECT_EQ(nodes_["a"].quarantine(), "");
  drain.set_undrain(true);
  ASSERT_TRUE(cluster_->nodes().Drain(drain, now_).ok());
  for (int i = 0; i < 2; ++i) fail_on_a();
  Submit(MakeSpec(1));
  Submit(MakeSpec(1));
  Reach("b", v1::ATTEMPT_PHASE_SAVED);
  FailWith("a", kHubError);
  EXPECT_NE(nodes_["a"].quarantine(), "");
}

TEST_F(SuspicionTest, BrokenScriptsCondemnNoNode) {
  for (int number = 0; number < 10; ++number) RunJob(kEccError, /*fails_elsewhere_too=*/true);
  EXPECT_EQ(nodes_["a"].quarantine() + nodes_["b"].quarantine(), "");
}

}  // namespace
}  // namespace muster
