// The coordinator's store, which holds every commit against the truth.
#pragma once

#include "coordinator/core/cluster.h"
#include "coordinator/core/jobs/attempt.h"
#include "tests/coordinator/faults/model_node.h"

namespace muster::faults {

inline constexpr int kQueueMaximum = 4;  // Of the queue `small`.

class JudgedStore {
 public:
  explicit JudgedStore(Truth& truth) : truth_(truth) {}

  const std::map<std::string, JobRecord>& jobs() const { return jobs_; }

  StoredState BeginEpoch() {
    StoredState state = {.epoch = ++epoch_, .last_job_sequence = std::ssize(jobs_)};
    for (const auto& [id, job] : jobs_) {
      if (!IsFinal(job)) state.unfinished_jobs.push_back(job);
    }
    for (const auto& [name, node] : nodes_) state.nodes.push_back(node);
    return state;
  }

  void Commit(const Effects& effects) {
    for (const NodeRecord& node : effects.nodes_to_store) nodes_[node.node().name()] = node;
    for (const JobRecord& job : effects.jobs_to_store) {
      JobRecord& stored = jobs_[job.id()];
      truth_.Require(!IsFinal(stored), "a job that has ended stays as it is");
      JudgeCheckpoint(stored, job);
      JudgeSnapshot(stored, job);
      if (job.attempts_size() > stored.attempts_size()) JudgePlacement(job);
      JudgeOutcomes(job);
      stored = job;
    }
    if (!effects.jobs_to_store.empty()) JudgeHoldings();
  }

  // Ranks that the store does not count on must be fenced: whatever they send is refused.
  void JudgeRanks(const ModelNode& node, const Cluster& cluster) {
    for (const auto& [id, part] : node.parts()) {
      if (!part.has_ranks()) continue;
      const JobRecord& job = jobs_.at(part.assignment.job_id());
      const AttemptRecord& attempt = job.attempts(part.assignment.attempt() - 1);
      const PartRecord& record = attempt.parts(part.assignment.node_index());
      const bool is_awaited = IsRunning(job) && attempt.id() == LastAttempt(job).id() &&
                              !Reached(record, v1::ATTEMPT_PHASE_ENDED);
      truth_.Require(is_awaited || record.abandoned(), "ranks that run are awaited or given up");
      truth_.Require(
          (cluster.nodes().FindPart(node.description().name(), id) != nullptr) == is_awaited,
          "only awaited ranks may send logs");
    }
  }

 private:
  void JudgeCheckpoint(const JobRecord& before, const JobRecord& after) {
    const auto step_of = [](const JobRecord& job) {
      const auto& committed = job.checkpoints().committed();
      return committed.empty() ? 0 : std::stoi(committed.rbegin()->path());
    };
    truth_.Require(step_of(after) >= step_of(before), "no committed checkpoint is lost");
    if (step_of(after) <= step_of(before)) return;
    // The next attempt may have begun in the same commit.
    const AttemptRecord& attempt = LastAttempt(IsRunning(before) ? before : after);
    const v1::Checkpoint& checkpoint = *after.checkpoints().committed().rbegin();
    truth_.Require(checkpoint.trees_size() == attempt.parts_size(), "a checkpoint is whole");
    for (int i = 0; i < checkpoint.trees_size(); ++i) {
      const Origin& origin = truth_.OriginOf(checkpoint.trees(i));
      const bool is_current = origin.attempt_id == attempt.id() ||
                              (!IsRunning(before) && origin.attempt_id == LastAttempt(before).id());
      truth_.Require(is_current && origin.node_index == i && origin.step == step_of(after),
                     "a checkpoint is the current attempt's own");
    }
  }

  // What was acknowledged as stored can be read, whole.
  void JudgeSnapshot(const JobRecord& before, const JobRecord& after) {
    const auto& trees = after.checkpoints().folder_trees();
    const int step = truth_.StepOf(after.checkpoints());
    truth_.Require(step >= truth_.StepOf(before.checkpoints()), "no stored snapshot is lost");
    for (int i = 0; i < trees.size(); ++i) {
      const Origin& origin = truth_.OriginOf(trees[i]);
      const Gang& gang = truth_.gangs.at(origin.attempt_id);
      truth_.Require(!origin.is_torn, "nothing torn is resumed from");
      truth_.Require(
          origin.attempt_id == truth_.OriginOf(trees[0]).attempt_id && origin.step == step,
          "a snapshot shows one moment");
      truth_.Require(
          step == gang.first_step || (trees.size() == gang.nodes && origin.node_index == i),
          "a snapshot has every node's shard");
    }
    truth_.Require(
        after.state() != records::JOB_STATE_SUCCEEDED || step == truth_.steps.at(after.id()),
        "a job succeeds only once its results are stored");
  }

  void JudgePlacement(const JobRecord& job) {
    const AttemptRecord& attempt = LastAttempt(job);
    const v1::Placement& placement = attempt.placement();
    const v1::Resources& asked = job.spec().resources();
    int gpus = 0;
    for (const v1::NodeShare& share : placement.nodes()) {
      truth_.Require(!nodes_.at(share.node()).lost(), "a lost node gets no job");
      gpus += share.device_ids_size();
      const bool has_t4 = std::ranges::count(share.device_models(), "card 7.5") > 0;
      truth_.Require(!has_t4 || placement.precision() != "bf16", "no precision is emulated");
    }
    const int least = asked.min_gpus() > 0 ? asked.min_gpus() : asked.gpus();
    truth_.Require(gpus == placement.world_size() && gpus >= least && gpus <= asked.gpus(),
                   "a job gets all of its GPUs or none");
    truth_.Require(!job.fp16_overflowed() || placement.precision() != "fp16",
                   "fp16 is not tried after an overflow");
    truth_.Require(attempt.resume().SerializeAsString() == job.checkpoints().SerializeAsString(),
                   "an attempt resumes from the last checkpoint");
    truth_.Require(attempt_ids_.insert(attempt.id()).second, "no attempt's id is used twice");
  }

  void JudgeOutcomes(const JobRecord& job) {
    int failures = 0;
    for (const AttemptRecord& attempt : job.attempts()) {
      const Gang& gang = truth_.gangs[attempt.id()];
      truth_.Require(!attempt.failure().message().ends_with("lost its record of the attempt"),
                     "an old report is not taken for a node's present state");
      if (attempt.outcome() == records::OUTCOME_SUCCEEDED) {
        truth_.Require(std::ssize(gang.finished) == attempt.parts_size(),
                       "an attempt succeeds only if all of its ranks have");
      } else if (attempt.outcome() == records::OUTCOME_FAILED) {
        truth_.Require(gang.has_crashed || job.timed_out(), "only its own fault counts against it");
        ++failures;
      }
    }
    const bool is_spent = failures > job.spec().restarts();
    truth_.Require(!is_spent || IsFinal(job), "restarts are limited");
    truth_.Require(job.state() != records::JOB_STATE_FAILED || is_spent || job.timed_out() ||
                       job.stop_requested() || LastAttempt(job).overflowed(),
                   "a job fails only for a reason");
  }

  void JudgeHoldings() {
    std::set<std::string_view> held;
    int in_small_queue = 0;
    for (const auto& [id, job] : jobs_) {
      if (!HoldsDevices(job)) continue;
      const AttemptRecord& attempt = LastAttempt(job);
      for (int i = 0; i < attempt.parts_size(); ++i) {
        // A node that was given up kills its old ranks before it starts others.
        if (attempt.parts(i).abandoned()) continue;
        for (const std::string& gpu : attempt.placement().nodes(i).device_ids()) {
          truth_.Require(held.insert(gpu).second, "no GPU has two jobs");
          in_small_queue += job.spec().queue() == "small" ? 1 : 0;
        }
      }
    }
    truth_.Require(in_small_queue <= kQueueMaximum, "a queue keeps to its maximum");
  }

  Truth& truth_;
  int64_t epoch_ = 0;
  std::map<std::string, JobRecord> jobs_;
  std::map<std::string, NodeRecord> nodes_;
  std::set<std::string> attempt_ids_;
};

}  // namespace muster::faults
