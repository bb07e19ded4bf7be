#pragma once

#include <gtest/gtest.h>

#include "coordinator/core/cluster.h"
#include "tests/coordinator/nodes.h"

namespace muster {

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

  std::string Submit(const v1::JobSpec& spec, const std::string& owner = "") {
    JobRecord job;
    job.set_owner(owner);
    *job.mutable_awaited_job_ids() = spec.after();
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

  void Pass(absl::Duration time, const std::set<std::string>& silent = {}) {
    for (const absl::Time end = now_ + time; now_ < end;) {
      cluster_->Tick(now_ += Cluster::kTickInterval);
      Settle();
      for (const auto& [name, agent] : agents_) {
        if (!silent.contains(name)) Send(name);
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
    jobs_stored_ += std::ssize(effects.jobs_to_store);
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
  int64_t jobs_stored_ = 0;
  SessionId last_session_ = 0;
  std::optional<Cluster> cluster_{std::in_place, ClusterOptions(), StoredState(), now_};
  std::map<std::string, Agent> agents_;
  std::map<std::string, JobRecord> jobs_;
  std::map<std::string, NodeRecord> nodes_;
};

}  // namespace muster
