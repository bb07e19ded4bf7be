// Cluster: jobs, and the step that turns changes into effects.
#include "coordinator/core/cluster.h"

#include "common/rpc/time.h"
#include "common/text/printable.h"
#include "coordinator/core/attempt.h"
#include "coordinator/core/hardware.h"
#include "coordinator/core/software.h"
#include "coordinator/core/trainer_memory.h"

namespace muster {
namespace {

scheduler::Ticket TicketOf(const JobRecord& job) {
  return {job.spec().priority(), job.sequence(), job.id()};
}

// Through the same pass as a submitted job, since what waits affects which cards it gets.
std::optional<scheduler::Placement> PlaceNewcomer(const scheduler::Fleet& fleet,
                                                  const scheduler::Queue& queue,
                                                  const scheduler::Shape& shape, int priority) {
  constexpr int64_t kNewest = INT64_MAX;
  scheduler::Queue trial;
  int64_t sequence = 0;
  // None of them fits, so one job stands for each shape.
  for (const auto& [waiting, jobs] : queue.lines()) trial.Add(waiting, {.sequence = ++sequence});
  trial.Add(shape, {.priority = priority, .sequence = kNewest});
  for (scheduler::Start& start : Schedule(fleet, trial)) {
    if (start.sequence == kNewest) return std::move(start.placement);
  }
  return std::nullopt;
}

}  // namespace

Cluster::Cluster(const ClusterOptions& options, StoredState state, absl::Time now)
    : options_(options),
      epoch_(state.epoch),
      last_job_sequence_(state.last_job_sequence),
      last_tick_(now) {
  for (NodeRecord& record : state.nodes) {
    LiveNode& node = nodes_[record.node().name()];
    node.idle = IdleNode(record.node(), fleet_);
    node.record = std::move(record);
    node.last_heard = now;  // The coordinator's own absence is not held against a node.
    RefreshFleet(node);
  }
  for (JobRecord& record : state.unfinished_jobs) {
    LiveJob& job = jobs_[record.id()];
    job.record = std::move(record);
    Reconcile(job, now);
  }
  jobs_to_store_.clear();
}

void Cluster::Submit(JobRecord record, absl::Time now) {
  record.set_sequence(++last_job_sequence_);
  record.set_state(records::JOB_STATE_PENDING);
  *record.mutable_submit_time() = ToProto(now);
  if (!record.request_id().empty())
    unstored_requests_[{record.owner(), record.request_id()}] = record.id();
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

void Cluster::Reconcile(LiveJob& job, absl::Time now) {
  JobRecord& record = job.record;
  job.last_activity = now;
  jobs_to_store_.insert(record.id());
  if (IsRunning(record)) {
    JudgeIfComplete(record, now);
    for (int i = 0; i < LastAttempt(record).parts_size(); ++i) ReconcileNode(job, i);
  }
  if (IsRunning(record)) {
    running_jobs_.insert(record.id());
  } else {
    running_jobs_.erase(record.id());
  }
  if (IsFinal(record)) ended_jobs_.insert(record.id());
  const bool waits = !IsFinal(record) && !Hold(record) && !IsRunning(record);
  if (waits && !job.queued_as) {
    job.queued_as = ShapeOf(record);
    queue_.Add(*job.queued_as, TicketOf(record));
    WantPaths(job.queued_as->software.paths, now);
    needs_scheduling_ = true;
  } else if (!waits && job.queued_as) {
    queue_.Remove(*job.queued_as, TicketOf(record));
    job.queued_as.reset();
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

void Cluster::StartJob(const scheduler::Start& start, absl::Time now) {
  LiveJob& job = jobs_.at(start.job_id);
  v1::Placement placement = WithDeviceIds(start.placement, *job.queued_as);
  std::vector<std::string> addresses;
  for (const v1::NodeShare& share : placement.nodes()) {
    addresses.push_back(nodes_.at(share.node()).record.node().address());
  }
  BeginAttempt(job.record, std::move(placement), addresses, epoch_, now);
  job.saving_bytes.clear();
  job.activities.clear();
  Reconcile(job, now);
}

void Cluster::TakeAttemptReport(LiveJob& job, int node_index, const v1::AttemptReport& report,
                                absl::Time now) {
  // Progress is telemetry: watchers see it, but it is stored only along with a real change.
  const v1::Progress& progress = report.progress();
  if (report.has_progress() &&
      (node_index == 0 || progress.step() > job.record.progress().step())) {
    v1::Progress& shown = *job.record.mutable_progress();
    // A new attempt tells its precision long before its first step.
    if (progress.step() == 0 && progress.total_steps() == 0 && progress.metrics().empty()) {
      shown.set_precision(progress.precision());
    } else {
      shown = progress;
    }
    jobs_to_announce_.insert(job.record.id());
  }
  if (std::exchange(job.saving_bytes[node_index], report.saving_bytes()) != report.saving_bytes()) {
    job.last_activity = now;
  }
  const std::string activity = Printable(report.activity().substr(0, 200));
  if (std::exchange(job.activities[node_index], activity) != activity) {
    jobs_to_announce_.insert(job.record.id());
  }
  std::optional<v1::AttemptReport> refused;
  if (const std::string objection = JudgePython(job.record, node_index, report);
      !objection.empty()) {
    refused.emplace(report).mutable_failure()->set_message(objection);
  }
  const ReportEffects effects = ApplyReport(job.record, node_index, refused ? *refused : report);
  if (effects.all_nodes_affected ||
      (effects.record_changed && AllReached(LastAttempt(job.record), v1::ATTEMPT_PHASE_SAVED))) {
    Reconcile(job, now);
  } else if (effects.record_changed) {
    job.last_activity = now;
    jobs_to_store_.insert(job.record.id());
    RefreshFleet(nodes_.at(NodeOf(LastAttempt(job.record), node_index)));
  }
}

std::string Cluster::JudgePython(const JobRecord& job, int node_index,
                                 const v1::AttemptReport& report) const {
  const AttemptRecord& attempt = LastAttempt(job);
  if (!report.has_python() || attempt.started()) return "";
  const v1::NodeShare& share = attempt.placement().nodes(node_index);
  const LiveNode& node = nodes_.at(share.node());
  scheduler::ClassId device = node.idle.cpu_class;
  for (int i = 0; i < std::ssize(node.idle.gpus); ++i) {
    const bool is_used =
        std::ranges::count(share.device_ids(), node.record.node().devices(i).id()) > 0;
    if (is_used) device = node.idle.gpus[i].device_class;
  }
  return ObjectionToPython(job.spec(), report.python(), *node.idle.software,
                           fleet_.device_class(device));
}

std::string Cluster::ActivityOf(const JobRecord& job) const {
  const auto live = jobs_.find(job.id());
  if (live == jobs_.end() || !IsRunning(job)) return "";
  for (const auto& [node_index, activity] : live->second.activities) {
    if (!activity.empty())
      return absl::StrCat(NodeOf(LastAttempt(job), node_index), " is ", activity);
  }
  return "";
}

void Cluster::Abandon(LiveJob& job, int node_index, std::string_view why, absl::Time now) {
  AbandonPart(job.record, node_index, why);
  Reconcile(job, now);
}

void Cluster::Tick(absl::Time now) {
  // Time in which the coordinator itself did not run counts against nobody.
  const absl::Duration absent = now - std::exchange(last_tick_, now) - 2 * kTickInterval;
  const auto is_overdue = [&](absl::Time& since, absl::Duration timeout) {
    if (absent > absl::ZeroDuration()) since = std::min(since + absent, now);
    return now - since > timeout;
  };
  for (auto& [name, node] : nodes_) {
    if (is_overdue(node.last_heard, options_.node_timeout) && !node.record.lost()) {
      DeclareLost(node, now);
    }
  }
  ForgetUnwantedPaths(now);
  std::vector<LiveJob*> stalled;
  for (const std::string& id : running_jobs_) {
    LiveJob& job = jobs_.at(id);
    if (is_overdue(job.last_activity, options_.save_timeout) &&
        AllReached(LastAttempt(job.record), v1::ATTEMPT_PHASE_ENDED)) {
      stalled.push_back(&job);
    }
  }
  for (LiveJob* job : stalled) {
    for (int i = 0; i < LastAttempt(job->record).parts_size(); ++i) {
      if (!LastAttempt(job->record).parts(i).abandoned()) AbandonPart(job->record, i, "timed out");
    }
    Reconcile(*job, now);
  }
}

Effects Cluster::Settle(absl::Time now) {
  ReleaseHolds(now);
  if (needs_scheduling_) {
    for (const scheduler::Start& start : Schedule(fleet_, queue_)) StartJob(start, now);
    needs_scheduling_ = false;
  }
  Effects effects = {.sessions_to_close = std::exchange(sessions_to_close_, {})};
  for (const std::string& name : std::exchange(nodes_to_tell_, {})) {
    const LiveNode& node = nodes_.at(name);
    if (node.session != 0) effects.messages.emplace_back(node.session, MessageFor(node));
  }
  for (const std::string& name : std::exchange(nodes_to_store_, {})) {
    effects.nodes_to_store.push_back(nodes_.at(name).record);
  }
  for (const std::string& id : std::exchange(jobs_to_store_, {})) {
    jobs_to_announce_.insert(id);
    if (IsFinal(effects.jobs_to_store.emplace_back(jobs_.at(id).record))) jobs_.erase(id);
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

v1::PlanJobResponse Cluster::Plan(const v1::JobSpec& spec) const {
  const scheduler::Shape shape = ShapeOf(spec);
  v1::PlanJobResponse plan;
  std::optional<scheduler::Placement> placement =
      PlaceNewcomer(fleet_, queue_, shape, spec.priority());
  plan.set_starts_now(placement.has_value());
  if (!placement) {
    *plan.mutable_explanation() = ExplainWait(shape, fleet_);
    placement = FindPlacement(scheduler::FleetView::Idle(fleet_), shape);
  }
  if (!placement) return plan;
  *plan.mutable_placement() = WithDeviceIds(*placement, shape);
  int64_t bytes_per_rank = INT64_MAX;
  for (const v1::NodeShare& share : plan.placement().nodes()) {
    const v1::Node& node = nodes_.at(share.node()).record.node();
    bytes_per_rank = std::min(bytes_per_rank, BytesPerRank(spec, share, node));
  }
  if (const auto memory = PlanTrainerMemory(spec, plan.placement(), bytes_per_rank)) {
    *plan.mutable_memory_plan() = *memory;
  }
  return plan;
}

v1::Placement Cluster::WithDeviceIds(const scheduler::Placement& placement,
                                     const scheduler::Shape& shape) const {
  v1::Placement described = Describe(placement, shape, fleet_);
  for (int i = 0; i < described.nodes_size(); ++i) {
    v1::NodeShare& share = *described.mutable_nodes(i);
    const v1::Node& node = nodes_.at(share.node()).record.node();
    for (const int gpu : placement.shares[i].gpus) share.add_device_ids(node.devices(gpu).id());
  }
  return described;
}

}  // namespace muster
