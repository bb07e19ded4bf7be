// Cluster: jobs, and the step that turns changes into effects.
#include "coordinator/core/cluster.h"

#include "common/rpc/time.h"
#include "coordinator/core/attempt.h"
#include "coordinator/core/hardware.h"
#include "coordinator/core/verdict.h"

namespace muster {
namespace {

// Agents try again every second.
constexpr absl::Duration kRefusalPause = absl::Seconds(5);

}  // namespace

Cluster::Cluster(const ClusterOptions& options, StoredState state, absl::Time now)
    : options_(options),
      epoch_(state.epoch),
      last_job_sequence_(state.last_job_sequence),
      last_tick_(now),
      now_(now) {
  fleet_.SetTopologyLabels(options.policy.topology_labels);
  running_.usage().SetHalfLife(options.policy.half_life, now);
  for (NodeRecord& record : state.nodes) {
    LiveNode& node = nodes_[record.node().name()];
    node.idle = IdleNode(record.node(), fleet_);
    node.record = std::move(record);
    node.last_heard = now;  // The coordinator's own absence is not held against a node.
    if (node.record.lost() && !node.record.has_lost_time()) {
      *node.record.mutable_lost_time() = ToProto(now);
      nodes_to_store_.insert(node.record.node().name());
    }
    suspicions_.Restore(node.record);
    RefreshFleet(node);
  }
  // In the order of their starts, since the users' accounts only move forward.
  std::ranges::sort(state.unfinished_jobs, {}, [](const JobRecord& job) {
    return std::pair(
        IsRunning(job) ? FromProto(LastAttempt(job).start_time()) : absl::InfiniteFuture(),
        job.sequence());
  });
  for (JobRecord& record : state.unfinished_jobs) {
    ++job_counts_[record.owner()];
    LiveJob& job = jobs_[record.id()];
    job.record = std::move(record);
    Reconcile(job, now);
  }
  for (const UsageRecord& usage : state.recent_usage) {
    const absl::Time then = absl::FromUnixSeconds(usage.hour() * 3600 + 1800);
    running_.usage().Charge(usage.user(), static_cast<double>(usage.weighted_millis()) / 1000,
                            std::min(then, now));
  }
  jobs_to_store_.clear();
}

void Cluster::Submit(JobRecord record, absl::Time now) {
  record.set_sequence(++last_job_sequence_);
  record.set_state(records::JOB_STATE_PENDING);
  *record.mutable_submit_time() = ToProto(now);
  if (!record.request_id().empty())
    unstored_requests_[{record.owner(), record.request_id()}] = record.id();
  ++job_counts_[record.owner()];
  LiftQuarantinesFor(record.owner());
  LiveJob& job = jobs_[record.id()];
  job.record = std::move(record);
  Reconcile(job, now);
}

void Cluster::Stop(std::string_view job_id, v1::StopMode mode, absl::Time now) {
  const auto job = jobs_.find(job_id);
  if (job == jobs_.end() || IsFinal(job->second.record)) return;
  RequestStop(job->second.record, mode, now);
  Reconcile(job->second, now);
}

void Cluster::Amend(const JobRecord& job) {
  jobs_.at(job.id()).record = job;
  jobs_to_store_.insert(job.id());
}

void Cluster::NoteNoRoom(std::string_view job_id, std::string why, absl::Time now) {
  const auto found = jobs_.find(job_id);
  if (found == jobs_.end() || !IsRunning(found->second.record)) return;
  LiveJob& job = found->second;
  if (!job.no_room) jobs_to_announce_.insert(job.record.id());
  job.no_room = {std::move(why), job.no_room ? job.no_room->since : now, now};
  if (!job.record.stop_requested()) job.last_activity = now;
}

std::string Cluster::WhyNoRoom(const JobRecord& job) const {
  const auto live = jobs_.find(job.id());
  return live != jobs_.end() && live->second.no_room ? live->second.no_room->why : "";
}

bool Cluster::HasWaitedInVain(const LiveJob& job, absl::Time now) const {
  if (HoldsDevices(job.record)) return false;
  // Its owner needs a way to end a job that cannot be stored, and to delete it.
  const bool is_unwanted =
      job.record.stop_requested() && LastAttempt(job.record).stop() == v1::STOP_MODE_KILL;
  if (is_unwanted && job.no_room &&
      job.no_room->last_refusal - job.no_room->since > kRefusalPause) {
    return true;
  }
  return now - job.last_activity > options_.save_timeout;
}

void Cluster::Reconcile(LiveJob& job, absl::Time now) {
  JobRecord& record = job.record;
  job.last_activity = now;
  jobs_to_store_.insert(record.id());
  if (IsRunning(record)) {
    ReconcileRunning(job, now);
    const auto could_run = [this](const v1::JobSpec& next) { return MayRun(next); };
    if (JudgeIfComplete(record, could_run, now)) {
      WeighSuspicions(record);
      TellSweep(record, now);
    }
    for (int i = 0; i < LastAttempt(record).parts_size(); ++i) ReconcileNode(job, i);
  }
  if (IsRunning(record)) {
    running_jobs_.insert(record.id());
  } else {
    running_jobs_.erase(record.id());
    job.no_room.reset();
  }
  if (IsFinal(record)) ended_jobs_.insert(record.id());
  const bool waits = !IsFinal(record) && !Hold(record) && !IsRunning(record) && !BacksOff(job, now);
  const bool is_queued = queue_.Find(record.sequence()) != nullptr;
  if (waits && !is_queued) {
    Enqueue(job, now);
    AvoidSuspect(job);
  } else if (!waits && is_queued) {
    queue_.Remove(record.sequence());
    needs_scheduling_ = true;
  }
  if (!waits && !IsRunning(record) && running_.claims().contains(record.sequence())) {
    running_.DropClaim(record.sequence());
    needs_scheduling_ = true;
  }
}

void Cluster::ReconcileNode(LiveJob& job, int node_index) {
  const AttemptRecord& attempt = LastAttempt(job.record);
  LiveNode& node = nodes_.at(NodeOf(attempt, node_index));
  if (IsRunning(job.record) && !attempt.parts(node_index).abandoned()) {
    node.parts[job.record.id()] = node_index;
  } else {
    node.parts.erase(job.record.id());
  }
  nodes_to_tell_.insert(NodeOf(attempt, node_index));
  RefreshFleet(node);
}

void Cluster::Tick(absl::Time now) {
  // Time in which the coordinator itself did not run counts against nobody.
  const absl::Duration absent =
      std::max(now - std::exchange(last_tick_, now) - 2 * kTickInterval, absl::ZeroDuration());
  JudgeSilence(absent, now);
  ExpireQuarantines(now);
  ForgetUnwantedPaths(now);
  std::vector<LiveJob*> running;
  running.reserve(running_jobs_.size());
  for (const std::string& id : running_jobs_) running.push_back(&jobs_.at(id));
  for (LiveJob* job : running) {
    job->last_activity = std::min(job->last_activity + absent, now);
    WatchRanks(*job, now);
    if (job->no_room && now - job->no_room->last_refusal > kRefusalPause) {
      job->no_room.reset();
      jobs_to_announce_.insert(job->record.id());
    }
    if (!HasWaitedInVain(*job, now)) continue;
    GiveUpSaving(job->record, now);
    Reconcile(*job, now);
  }
}

Effects Cluster::Settle(absl::Time now) {
  now_ = now;
  ReleaseHolds(now);
  needs_scheduling_ |= now >= wake_at_;
  while (needs_scheduling_) Schedule(now);
  Effects effects = {.usage_to_add = std::exchange(usage_to_add_, {}),
                     .sessions_to_close = std::exchange(sessions_to_close_, {})};
  for (const std::string& name : std::exchange(nodes_to_tell_, {})) {
    const LiveNode& node = nodes_.at(name);
    if (node.session == 0) continue;
    effects.messages.emplace_back(node.session, MessageFor(node));
    for (const auto& [id, node_index] : node.parts) {
      if (RuleOutReadoption(jobs_.at(id).record)) jobs_to_store_.insert(id);
    }
  }
  for (const std::string& name : std::exchange(nodes_to_store_, {})) {
    effects.nodes_to_store.push_back(nodes_.at(name).record);
  }
  for (const std::string& id : std::exchange(jobs_to_store_, {})) {
    jobs_to_announce_.insert(id);
    JobRecord& job = jobs_.at(id).record;
    if (!IsFinal(job)) {
      effects.jobs_to_store.emplace_back(job);
      continue;
    }
    --job_counts_[job.owner()];
    effects.ended_jobs.push_back(std::make_unique<JobRecord>(std::move(job)));
    effects.jobs_to_store.emplace_back(*effects.ended_jobs.back());
    jobs_.erase(id);
  }
  effects.jobs_to_announce.assign(jobs_to_announce_.begin(), jobs_to_announce_.end());
  jobs_to_announce_.clear();
  unstored_requests_.clear();
  return effects;
}

const JobRecord* Cluster::FindJob(std::string_view id) const {
  const auto job = jobs_.find(id);
  return job == jobs_.end() ? nullptr : &job->second.record;
}

const JobRecord* Cluster::FindUnstoredRequest(std::string_view owner,
                                              std::string_view request_id) const {
  const auto request = unstored_requests_.find({std::string(owner), std::string(request_id)});
  return request == unstored_requests_.end() ? nullptr : FindJob(request->second);
}

std::vector<const JobRecord*> Cluster::JobsOn(const std::string& node) const {
  std::vector<const JobRecord*> jobs;
  if (const auto found = nodes_.find(node); found != nodes_.end()) {
    for (const auto& [id, node_index] : found->second.parts) jobs.push_back(&jobs_.at(id).record);
  }
  return jobs;
}

bool Cluster::WouldExceed(const std::string& owner, int64_t more, int64_t limit) const {
  const auto count = job_counts_.find(owner);
  const int64_t unfinished = more + (count == job_counts_.end() ? 0 : count->second);
  const auto is_owners = [&](const std::string& id) {
    return jobs_.at(id).record.owner() == owner;
  };
  return unfinished > limit && unfinished - std::ranges::count_if(running_jobs_, is_owners) > limit;
}

std::vector<const JobRecord*> Cluster::UnfinishedJobsNamed(std::string_view name) const {
  std::vector<const JobRecord*> found;
  for (const auto& [id, job] : jobs_) {
    const bool is_named = job.record.spec().name() == name || job.record.sweep().name() == name;
    if (is_named && !IsFinal(job.record)) found.push_back(&job.record);
  }
  return found;
}

const JobRecord* Cluster::FindJobAfter(const std::set<std::string>& job_ids) const {
  const auto is_meant = [&](const std::string& id) { return job_ids.contains(id); };
  for (const auto& [id, job] : jobs_) {
    if (!IsFinal(job.record) && std::ranges::any_of(job.record.spec().after(), is_meant)) {
      return &job.record;
    }
  }
  return nullptr;
}

std::vector<const JobRecord*> Cluster::RunningJobs() const {
  std::vector<const JobRecord*> running;
  for (const std::string& id : running_jobs_) {
    if (const JobRecord& job = jobs_.at(id).record; HoldsDevices(job)) running.push_back(&job);
  }
  return running;
}

}  // namespace muster
