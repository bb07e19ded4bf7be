#include "coordinator/core/cluster.h"

#include <gmock/gmock.h>

#include <random>

#include "common/files/digest.h"
#include "tests/coordinator/nodes.h"

namespace muster {
namespace {

using testing::HasSubstr;

// The core, with maps for its store and for what each agent was last told and last said.
class ClusterTest : public testing::Test {
 protected:
  struct Agent {
    v1::Node node;
    SessionId session = 0;
    v1::SyncResponse told;
    std::map<std::string, v1::AttemptReport> reports;  // By attempt id.
  };

  void AddNode(const std::string& name, const std::vector<DeviceFacts>& gpus) {
    agents_[name].node = MakeNode(name, gpus);
    Connect(name);
  }

  void Connect(const std::string& name) {
    Agent& agent = agents_[name];
    v1::SyncRequest hello = StateOf(agent);
    *hello.mutable_node() = agent.node;
    ASSERT_TRUE(cluster_->Connect(name, agent.session = ++last_session_, hello, now_).ok());
    Settle();
  }

  std::string Submit(const v1::JobSpec& spec) {
    JobRecord job;
    job.set_id(absl::StrCat("j-", jobs_.size()));
    *job.mutable_spec() = spec;
    cluster_->Submit(job, now_);
    Settle();
    return job.id();
  }

  // Of the node's first assignment.
  v1::AttemptReport& ReportOf(const std::string& name) {
    const std::string& id = agents_[name].told.assignments(0).attempt_id();
    agents_[name].reports[id].set_attempt_id(id);
    agents_[name].reports[id].set_master_port(20000);
    return agents_[name].reports[id];
  }

  void Send(const std::string& name) {
    cluster_->Report(name, agents_[name].session, StateOf(agents_[name]), now_);
    Settle();
  }

  void Reach(const std::string& name, v1::AttemptPhase phase) {
    ReportOf(name).set_phase(phase);
    Send(name);
  }

  void Fail(const std::string& name) {
    ReportOf(name).mutable_failure()->set_exit_code(3);
    Reach(name, v1::ATTEMPT_PHASE_SAVED);
  }

  std::string StartOnTwoNodes() {
    AddNode("a", {kA100});
    AddNode("b", {kA100});
    std::string id = Submit(MakeSpec(2));
    for (const char* name : {"a", "b"}) Reach(name, v1::ATTEMPT_PHASE_RUNNING);
    return id;
  }

  void Pass(absl::Duration time, const std::string& silent = "") {
    for (const absl::Time end = now_ + time; now_ < end;) {
      cluster_->Tick(now_ += Cluster::kTickInterval);
      Settle();
      for (const auto& [name, agent] : agents_) {
        if (name != silent) Send(name);
      }
    }
  }

  void Restart() {
    StoredState state = {.epoch = ++epoch_, .last_job_sequence = std::ssize(jobs_)};
    for (const auto& [id, job] : jobs_) {
      if (!IsFinal(job)) state.unfinished_jobs.push_back(job);
    }
    for (const auto& [name, node] : nodes_) state.nodes.push_back(node);
    cluster_.emplace(ClusterOptions(), std::move(state), now_);
    for (const auto& [name, agent] : agents_) Connect(name);
  }

  void Settle() {
    const Effects effects = cluster_->Settle(now_);
    for (const JobRecord& job : effects.jobs_to_store) jobs_[job.id()] = job;
    for (const NodeRecord& node : effects.nodes_to_store) nodes_[node.node().name()] = node;
    for (const auto& [session, message] : effects.messages) {
      for (auto& [name, agent] : agents_) {
        if (agent.session == session) agent.told = message;
      }
    }
  }

  static v1::SyncRequest StateOf(const Agent& agent) {
    v1::SyncRequest state;
    for (const auto& [id, report] : agent.reports) *state.add_attempts() = report;
    return state;
  }

  absl::Time now_ = absl::UnixEpoch();
  int64_t epoch_ = 1;
  SessionId last_session_ = 0;
  std::optional<Cluster> cluster_{std::in_place, ClusterOptions(), StoredState(), now_};
  std::map<std::string, Agent> agents_;
  std::map<std::string, JobRecord> jobs_;
  std::map<std::string, NodeRecord> nodes_;
};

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
  Pass(absl::Seconds(14), /*silent=*/"b");
  EXPECT_TRUE(IsRunning(jobs_[id]));
  Pass(absl::Seconds(2), /*silent=*/"b");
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
  spec.set_restarts(1);
  spec.set_repick("never");
  const std::string id = Submit(spec);
  ReportOf("a").set_overflow(true);
  Fail("a");
  EXPECT_EQ(LastAttempt(jobs_[id]).placement().precision(), "fp32");
}

TEST_F(ClusterTest, ASaveThatStallsIsReported) {
  AddNode("a", {kT4});
  const std::string id = Submit(MakeSpec(1));
  Reach("a", v1::ATTEMPT_PHASE_ENDED);
  Pass(absl::Minutes(11));
  ASSERT_TRUE(IsFinal(jobs_[id]));
  EXPECT_THAT(LastAttempt(jobs_[id]).warnings(0), HasSubstr("timed out"));
}

TEST_F(ClusterTest, HeartbeatsAndProgressAreNotStored) {
  const std::string id = StartOnTwoNodes();
  ReportOf("a").mutable_progress()->set_step(5);
  cluster_->Report("a", agents_["a"].session, StateOf(agents_["a"]), now_);
  const Effects effects = cluster_->Settle(now_);
  EXPECT_TRUE(effects.jobs_to_store.empty() && effects.nodes_to_store.empty());
  EXPECT_THAT(effects.jobs_to_announce, testing::ElementsAre(id));
}

class ClusterUnderFaults : public ClusterTest, public testing::WithParamInterface<int> {
 protected:
  // Takes each of the node's attempts one phase on, as far as its assignment allows.
  void Work(const std::string& name, bool fails) {
    Agent& agent = agents_[name];
    std::map<std::string, v1::AttemptReport> reports;
    for (const v1::Assignment& assignment : agent.told.assignments()) {
      v1::AttemptReport& report = reports[assignment.attempt_id()] =
          agent.reports[assignment.attempt_id()];
      report.set_attempt_id(assignment.attempt_id());
      report.set_master_port(20000);
      const bool is_stopped = assignment.stop() != v1::STOP_MODE_UNSPECIFIED;
      const bool waits =
          report.phase() == v1::ATTEMPT_PHASE_PREPARED && !assignment.start() && !is_stopped;
      if (waits || report.phase() == v1::ATTEMPT_PHASE_SAVED) continue;
      report.set_phase(static_cast<v1::AttemptPhase>(report.phase() + 1));
      if (report.phase() != v1::ATTEMPT_PHASE_ENDED) continue;
      report.set_signalled(is_stopped);
      if (fails) report.mutable_failure()->set_exit_code(3);
    }
    agent.reports = std::move(reports);
    Send(name);
  }

  void ExpectNoSharedGpu() {
    std::set<std::string> held;
    for (const auto& [id, job] : jobs_) {
      for (int i = 0; IsRunning(job) && i < LastAttempt(job).parts_size(); ++i) {
        if (Reached(LastAttempt(job).parts(i), v1::ATTEMPT_PHASE_ENDED)) continue;
        for (const std::string& gpu : LastAttempt(job).placement().nodes(i).device_ids()) {
          ASSERT_TRUE(held.insert(gpu).second) << gpu;
        }
      }
    }
  }
};

TEST_P(ClusterUnderFaults, NoGpuIsSharedAndEveryJobEndsForAReason) {
  std::mt19937 random(GetParam());
  const std::string names[] = {"a", "b", "c"};
  for (const std::string& name : names) AddNode(name, {name == "a" ? kT4 : kA100, kT4});
  for (int step = 0; step < 300; ++step) {
    const std::string& name = names[random() % 3];
    const unsigned dice = random() % 100;
    if (dice < 10) {
      v1::JobSpec spec = MakeSpec(1 << (random() % 3));
      spec.set_restarts(1);
      Submit(spec);
    } else if (dice < 12) {
      Restart();
    } else if (dice < 14) {
      Pass(absl::Seconds(16), /*silent=*/name);
      Connect(name);
    } else if (dice < 16) {
      cluster_->Stop(absl::StrCat("j-", random() % 30), v1::STOP_MODE_TERMINATE, now_);
      Settle();
    } else {
      Work(name, /*fails=*/dice > 90);
    }
    ExpectNoSharedGpu();
  }
  for (int step = 0; step < 1500; ++step) Work(names[step % 3], /*fails=*/false);

  ASSERT_FALSE(jobs_.empty());
  for (const auto& [id, job] : jobs_) {
    ASSERT_TRUE(IsFinal(job)) << id;
    const auto failures =
        std::ranges::count(job.attempts(), records::OUTCOME_FAILED, &AttemptRecord::outcome);
    if (job.stop_requested()) continue;
    EXPECT_EQ(job.state(), failures == 2 ? records::JOB_STATE_FAILED : records::JOB_STATE_SUCCEEDED)
        << id;
  }
}

INSTANTIATE_TEST_SUITE_P(Seeds, ClusterUnderFaults, testing::Range(0, 25));

}  // namespace
}  // namespace muster
