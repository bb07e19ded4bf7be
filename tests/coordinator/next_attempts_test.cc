#include <gmock/gmock.h>

#include "common/files/digest.h"
#include "tests/coordinator/cluster_fixture.h"

namespace muster {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

const std::string kData = DigestOf("data");

v1::JobSpec WithData(v1::JobSpec spec) {
  spec.add_inputs()->set_tree(kData);
  return spec;
}

// A gang on a and b, with c to spare.
class GangTest : public ClusterTest {
 protected:
  GangTest() {
    for (const char* name : {"a", "b", "c"}) AddNode(name, {kA100});
    id_ = Submit(WithData(MakeSpec(2)));
    for (const char* name : {"a", "b"}) Reach(name, v1::ATTEMPT_PHASE_RUNNING);
  }

  void Close(const std::string& name) {
    cluster_->nodes().Disconnect(name, agents_[name].session, now_);
    Settle();
  }

  void LosePeer(const std::string& name) {
    ReportOf(name).set_has_lost_peer(true);
    Fail(name);
  }

  void Step(int step) {
    ReportOf("a").mutable_progress()->set_step(step);
    Send("a");
  }

  const AttemptRecord& First() { return jobs_[id_].attempts(0); }

  void ExpectAWaitOf(absl::Duration wait, const std::string& reason) {
    Pass(wait - absl::Seconds(1), /*silent=*/{"b"});
    EXPECT_FALSE(First().parts(1).abandoned());
    Pass(absl::Seconds(1), /*silent=*/{"b"});
    EXPECT_EQ(First().reason(), reason);
  }

  void ExpectTheFullTimeout() {
    const absl::Time last_heard = cluster_->nodes().At("b").last_heard;
    ExpectAWaitOf(last_heard + absl::Seconds(15.5) - now_, "node b was lost");
  }

  std::string id_;
};

TEST_F(GangTest, ADeadNodeCostsThreeSecondsAndNoRestart) {
  Close("b");
  LosePeer("a");
  ExpectAWaitOf(absl::Seconds(3), "node b went down");
  EXPECT_EQ(First().outcome(), records::OUTCOME_INTERRUPTED);
  EXPECT_TRUE(First().parts(1).has_unstored_files());
  EXPECT_EQ(NodeOf(LastAttempt(jobs_[id_]), 0), "a");
  EXPECT_EQ(NodeOf(LastAttempt(jobs_[id_]), 1), "c");
  EXPECT_FALSE(nodes_["b"].lost());  // Its other jobs keep their timeout.
}

TEST_F(GangTest, ALongStepDelaysTheNewsButChangesNothingElse) {
  Step(1);
  Close("b");
  Pass(absl::Seconds(8));
  LosePeer("a");
  Pass(Cluster::kTickInterval);
  EXPECT_EQ(First().reason(), "node b went down");
}

TEST_F(GangTest, ASilentNodeGetsItsTimeout) {
  LosePeer("a");
  ExpectTheFullTimeout();
}

TEST_F(GangTest, SoDoesOneThatNoPeerHasLost) {
  Close("b");
  Fail("a");
  ExpectTheFullTimeout();
}

TEST_F(GangTest, SoDoesOneWhoseAgentSaidThatItRestarts) {
  v1::SyncRequest notice = StateOf(agents_["b"]);
  notice.set_is_restarting(true);
  cluster_->Report("b", agents_["b"].session, notice, now_);
  Close("b");
  LosePeer("a");
  ExpectTheFullTimeout();
}

TEST_F(GangTest, SoDoesOneThatToldOfItsOwnCrash) {
  ReportOf("b").mutable_failure()->set_exit_code(3);
  Send("b");
  Close("b");
  LosePeer("a");
  ExpectTheFullTimeout();
}

TEST_F(GangTest, SoDoesOneWhoseRanksSteppedOnWithoutTheirAgent) {
  Close("b");
  Pass(absl::Seconds(1.5));
  Step(2);
  LosePeer("a");
  ExpectTheFullTimeout();
}

TEST_F(GangTest, SoDoesOneWhoseRanksWereLostMuchLaterInAJobWithoutSteps) {
  Close("b");
  Pass(absl::Seconds(4));
  LosePeer("a");
  ExpectTheFullTimeout();
}

TEST_F(GangTest, SoDoesOneThatWasStoringACheckpoint) {
  v1::Announcement& call = *ReportOf("b").add_checkpoints()->mutable_announcement();
  call.set_node_index(1);
  call.set_sequence(1);
  call.set_path("step-1");
  Send("b");
  Close("b");
  LosePeer("a");
  ExpectTheFullTimeout();
}

TEST_F(GangTest, SoDoesOneWithoutWhichTheJobCannotRun) {
  Submit(MakeSpec(1));
  Close("b");
  LosePeer("a");
  ExpectTheFullTimeout();
}

TEST_F(GangTest, SoDoesOneThatClosedWithMostOthers) {
  for (const char* name : {"b", "c"}) Close(name);
  Pass(Cluster::kTickInterval);
  Connect("c");
  LosePeer("a");
  ExpectTheFullTimeout();
}

TEST_F(GangTest, SoDoesOneThatANewCoordinatorHasNeverSeen) {
  Close("b");
  LosePeer("a");
  const auto away = agents_.extract("b");
  Restart();
  ExpectTheFullTimeout();
}

TEST_F(GangTest, AnAgentThatIsBackInTimeTellsOfTheCrashAndStoresItsFiles) {
  Close("b");
  LosePeer("a");
  Pass(absl::Seconds(2));
  Connect("b");
  Pass(absl::Seconds(5));
  ReportOf("b").set_folder_tree(DigestOf("its save"));
  Fail("b");
  EXPECT_EQ(First().outcome(), records::OUTCOME_FAILED);
  EXPECT_THAT(jobs_[id_].checkpoints().folder_trees(), ElementsAre(DigestOf("its save")));
}

TEST_F(GangTest, TheSpareNodeFetchesWhileTheAttemptEndsAndUntilItHasBegun) {
  Close("b");
  Pass(absl::Seconds(1));
  EXPECT_THAT(agents_["c"].told.prefetch_trees(), IsEmpty());
  LosePeer("a");
  Pass(Cluster::kTickInterval);
  EXPECT_THAT(agents_["c"].told.prefetch_trees(), ElementsAre(kData));
  EXPECT_THAT(agents_["a"].told.prefetch_trees(), IsEmpty());
  Pass(absl::Seconds(2));
  EXPECT_EQ(agents_["c"].told.assignments_size(), 1);
  EXPECT_THAT(agents_["c"].told.prefetch_trees(), IsEmpty());
}

TEST_F(GangTest, AHintForASilentNodeIsWithdrawnWhenItSpeaksAgain) {
  Pass(absl::Seconds(9), /*silent=*/{"b"});
  EXPECT_THAT(agents_["c"].told.prefetch_trees(), ElementsAre(kData));
  Pass(absl::Seconds(1));
  EXPECT_THAT(agents_["c"].told.prefetch_trees(), IsEmpty());
  EXPECT_EQ(jobs_[id_].attempts_size(), 1);
}

TEST_F(GangTest, NothingIsFetchedForAJobThatIsStopped) {
  cluster_->Stop(id_, v1::STOP_MODE_TERMINATE, now_);
  Close("b");
  Pass(absl::Seconds(9));
  EXPECT_THAT(agents_["c"].told.prefetch_trees(), IsEmpty());
}

TEST_F(ClusterTest, AJobThatWaitsForItsVictimHasItsFilesFetched) {
  AddNode("a", {kA100});
  Submit(MakeSpec(1));
  Reach("a", v1::ATTEMPT_PHASE_RUNNING);
  v1::JobSpec urgent = WithData(MakeSpec(1));
  urgent.set_priority(1);
  const std::string id = Submit(urgent);
  Pass(Cluster::kTickInterval);
  EXPECT_THAT(agents_["a"].told.prefetch_trees(), ElementsAre(kData));
  cluster_->Stop(id, v1::STOP_MODE_TERMINATE, now_);
  Pass(Cluster::kTickInterval);
  EXPECT_THAT(agents_["a"].told.prefetch_trees(), IsEmpty());
}

TEST_F(ClusterTest, OnlyALargeCachedTreeDrawsAJob) {
  for (const char* name : {"a", "b"}) AddNode(name, {kA100});
  const auto node_with = [&](int64_t bytes) {
    v1::SyncRequest report;
    (*report.mutable_cached()->mutable_size_bytes())[kData] = bytes;
    cluster_->Report("b", agents_["b"].session, report, now_);
    const std::string id = Submit(WithData(MakeSpec(1)));
    std::string node = NodeOf(LastAttempt(jobs_[id]), 0);
    Fail(node);
    return node;
  };
  EXPECT_EQ(node_with(kMiB), "a");
  EXPECT_EQ(node_with(kGiB), "b");
}

}  // namespace
}  // namespace muster
