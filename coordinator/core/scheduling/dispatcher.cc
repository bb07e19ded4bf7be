#include "coordinator/core/scheduling/dispatcher.h"

#include <ranges>

#include "common/rpc/time.h"
#include "coordinator/core/jobs/accounting.h"
#include "coordinator/core/jobs/adaptation.h"
#include "coordinator/core/jobs/attempt.h"
#include "coordinator/core/jobs/verdict.h"
#include "coordinator/core/nodes/bad_node_detector.h"
#include "coordinator/core/scheduling/admission.h"
#include "coordinator/core/scheduling/hardware.h"
#include "coordinator/core/scheduling/job_info.h"
#include "coordinator/scheduler/sharing/queue_quota.h"

namespace muster {
namespace {

// Full cycles are this far apart for each shape, so that they take a bounded part of the time.
constexpr absl::Duration kFullCycleIntervalPerShape = absl::Microseconds(100);

// Such a job keeps its devices from one attempt to the next, unless it is preempted.
bool WillRestart(const JobRecord& job) {
  return LastAttempt(job).has_failure() && MayTryAgain(job);
}

}  // namespace

Dispatcher::Dispatcher(const Surroundings& surroundings, const ClusterOptions& options,
                       int64_t epoch)
    : jobs_(surroundings.jobs),
      nodes_(surroundings.nodes),
      paths_(surroundings.paths),
      changes_(surroundings.changes),
      options_(options),
      epoch_(epoch) {}

void Dispatcher::Enqueue(const JobRecord& job, absl::Time now) {
  if (queue_.Find(job.sequence()) != nullptr) return;
  AddToQueue(job, now);
  if (!job.attempts().empty()) AvoidSuspect(job);
}

void Dispatcher::Dequeue(const JobRecord& job) {
  if (queue_.Find(job.sequence()) != nullptr) {
    queue_.Remove(job.sequence());
    changes_.needs_scheduling = true;
  }
  if (!IsRunning(job)) DropNomination(job);
}

void Dispatcher::Requeue(const JobRecord& job, absl::Time now) {
  if (queue_.Find(job.sequence()) != nullptr) AddToQueue(job, now);
}

void Dispatcher::DropNomination(const JobRecord& job) {
  changes_.needs_scheduling |= running_.nominations().contains(job.sequence());
  running_.DropNomination(job.sequence());
}

void Dispatcher::AddToQueue(const JobRecord& job, absl::Time now) {
  scheduler::Job waiting = AsWaiting(job, now);
  paths_.Want(waiting.shape->software.paths, now);
  queue_.Add(*waiting.shape, std::move(waiting.info));
  changes_.needs_scheduling = true;
}

// A node on which a job failed before it got anywhere may be the cause, so it tries another.
void Dispatcher::AvoidSuspect(const JobRecord& job) {
  const AttemptRecord& attempt = LastAttempt(job);
  const LiveNode* suspect = nodes_.Find(SuspectOf(job));
  if (suspect == nullptr || attempt.has_first_step_time() || attempt.has_checkpoint_time()) return;
  const scheduler::Job& queued = *queue_.Find(job.sequence());
  scheduler::Shape shape = *queued.shape;
  shape.avoided_node = suspect->id;
  scheduler::FleetView view = scheduler::FleetView::AsItIs(nodes_.fleet());
  view.SeeAs(job.owner());
  const auto elsewhere = FindPlacement(view, shape);
  if (!elsewhere || Name(elsewhere->precision) != attempt.placement().precision()) return;
  DropNomination(job);
  queue_.Add(shape, queued.info);
  avoiding_.insert(job.id());
}

std::shared_ptr<const scheduler::Shape> Dispatcher::UpdateRunning(JobRecord& job, absl::Time now) {
  const int64_t sequence = job.sequence();
  if (!HoldsDevices(job)) {
    if (running_.Find(sequence) != nullptr) FreeDevices(job, now);
    return nullptr;
  }
  if (running_.Find(sequence) == nullptr) AddToRunning(job, now);
  const scheduler::RunningJob& running = *running_.Find(sequence);
  const AttemptRecord& attempt = LastAttempt(job);
  if (attempt.stop() != v1::STOP_MODE_UNSPECIFIED && !running.leaving && !WillRestart(job)) {
    running_.Leave(sequence);
    changes_.needs_scheduling = true;
  }
  if (const bool resumes = Resumes(job); resumes != running.info.resumes) {
    running_.NoteResumes(sequence, resumes);
    changes_.needs_scheduling = true;
  }
  if (const absl::Time saved = FromProto(attempt.checkpoint_time());
      attempt.has_checkpoint_time() &&
      std::exchange(noted_checkpoints_[sequence], saved) != saved) {
    running_.NoteSave(sequence, now, running.info.saves);
    changes_.needs_scheduling = true;
  }
  return running.shape;
}

void Dispatcher::Relocate(const LiveNode& node, absl::Time now) {
  const std::span<const int64_t> here = running_.On(node.id);
  for (const int64_t sequence : std::vector(here.begin(), here.end())) {
    JobRecord& job = jobs_.At(running_.Find(sequence)->info.job_id).record;
    running_.Remove(sequence, now);
    UpdateRunning(job, now);
  }
}

// For an attempt that began before this coordinator did, or that is taken back.
void Dispatcher::AddToRunning(const JobRecord& job, absl::Time now) {
  const AttemptRecord& attempt = LastAttempt(job);
  const v1::Placement& placement = attempt.placement();
  const absl::Time recorded_start = FromProto(attempt.start_time());
  const absl::Time started_at = std::min(recorded_start, now);
  scheduler::Start start = {
      .job_id = job.id(),
      .placement = {*ParsePrecision(placement.precision()), *ParseVendor(placement.vendor())},
      .sequence = job.sequence(),
      .backfills = attempt.backfills() > 0 ? attempt.backfills() : scheduler::kNoJob};
  if (attempt.has_deadline()) {
    start.deadline = started_at + (FromProto(attempt.deadline()) - recorded_start);
  }
  for (const v1::NodeShare& share : placement.nodes()) {
    const LiveNode& node = nodes_.At(share.node());
    start.placement.shares.emplace_back(node.id, share.ranks()).gpus = node.GpusOf(share);
  }
  running_.Add(AsWaiting(job, now), std::move(start), nodes_.fleet(), started_at);
  if (!attempt.has_checkpoint_time()) return;
  const absl::Time saved = noted_checkpoints_[job.sequence()] =
      FromProto(attempt.checkpoint_time());
  running_.NoteSave(job.sequence(), std::min(saved, now),
                    running_.Find(job.sequence())->info.saves);
}

void Dispatcher::FreeDevices(JobRecord& job, absl::Time now) {
  AttemptRecord& attempt = LastAttempt(job);
  // Else whatever waits would take its place while its files are being saved.
  if (queue_.size() > 0 && WillRestart(job) && !running_.Find(job.sequence())->leaving) {
    running_.KeepDevices(job.sequence());
  }
  running_.Remove(job.sequence(), now);
  noted_checkpoints_.erase(job.sequence());
  *attempt.mutable_free_time() = ToProto(now);
  std::ranges::move(UnbookedUsage(job, now), std::back_inserter(changes_.usage_to_add));
  *attempt.mutable_booked_time() = attempt.free_time();
  changes_.needs_scheduling = true;
}

void Dispatcher::Schedule(absl::Time now, Reconciler reconcile) {
  changes_.needs_scheduling |= now >= wake_at_;
  while (changes_.needs_scheduling) {
    RunCycle(now, reconcile);
    changes_.needs_scheduling = false;
    // Avoiding a node is never worth a wait.
    for (const std::string& id : std::exchange(avoiding_, {})) Requeue(jobs_.At(id).record, now);
  }
}

void Dispatcher::RunCycle(absl::Time now, Reconciler reconcile) {
  // An event costs a quick cycle, or a burst of jobs with distinct shapes would be quadratic.
  const bool is_full = now >= wake_at_ || !avoiding_.empty();
  const scheduler::Decisions decisions =
      is_full ? Decide(state(), now) : DecideQuickly(state(), now);
  const absl::Time full_cycle_due =
      std::min(wake_at_, now + kFullCycleIntervalPerShape * queue_.shapes().size());
  wake_at_ = decisions.is_partial ? std::min(decisions.wake_at, full_cycle_due) : decisions.wake_at;
  running_.Apply(decisions, queue_);
  for (const int64_t sequence : decisions.timed_out) {
    LiveJob& job = jobs_.At(running_.Find(sequence)->info.job_id);
    EndAtTimeLimit(job.record, now);
    reconcile(job);
  }
  for (const scheduler::Preemption& preemption : decisions.preemptions) {
    for (const scheduler::Victim& victim : preemption.victims) {
      LiveJob& job = jobs_.At(victim.job_id);
      Preempt(job.record, victim, preemption.start, now);
      reconcile(job);
    }
  }
  for (const scheduler::Start& start : decisions.starts) {
    LiveJob& job = jobs_.At(start.job_id);
    Start(job, start, now);
    reconcile(job);
  }
}

void Dispatcher::Start(LiveJob& job, const scheduler::Start& start, absl::Time now) {
  const scheduler::Job queued = *queue_.Find(start.sequence);
  v1::Placement placement = WithDevices(start.placement, *queued.shape);
  std::vector<std::string> addresses;
  for (const v1::NodeShare& share : placement.nodes()) {
    addresses.push_back(nodes_.At(share.node()).record.node().address());
  }
  BeginAttempt(job.record, std::move(placement), addresses, epoch_, now);
  job.monitor = AttemptMonitor(/*saw_start=*/true);
  running_.Add(queued, start, nodes_.fleet(), now);
  const scheduler::RunningJob& running = *running_.Find(start.sequence);
  AttemptRecord& attempt = LastAttempt(job.record);
  if (std::ranges::count(attempt.placement().native_precisions(), Name(Precision::kBf16)) == 0) {
    attempt.set_can_move_to_bf16(
        CanMoveToBf16(job.record.spec(), std::bind_front(&Dispatcher::MayEverRun, this)));
  }
  attempt.set_backfills(std::max<int64_t>(start.backfills, 0));
  if (start.deadline < absl::InfiniteFuture()) {
    *attempt.mutable_deadline() = ToProto(start.deadline);
  }
  if (queued.shape->wants_gpus()) {
    attempt.set_speed(running.speed / running.shape->gpus);
    attempt.set_slowest_speed(nodes_.fleet().speed(running.classes.front().first));
  }
}

void Dispatcher::Preempt(JobRecord& job, const scheduler::Victim& victim,
                         const scheduler::Start& next, absl::Time now) const {
  const bool moves = victim.sequence == next.sequence;
  const v1::Placement target = moves ? WithDevices(next.placement, ShapeOf(job)) : v1::Placement();
  if (DisplaceAttempt(job, moves ? records::OUTCOME_MOVED : records::OUTCOME_PREEMPTED,
                      WhyDisplaced(victim.reason, next.job_id, target), now) &&
      !moves) {
    LastAttempt(job).set_preempted_for(next.job_id);
  }
}

bool Dispatcher::MayEverRun(const v1::JobSpec& spec) const {
  return muster::MayEverRun(spec, nodes_.fleet(), options_);
}

bool Dispatcher::MayRetakeDevices(const JobRecord& job) const {
  std::set<scheduler::ClassId> classes;
  int gpus = 0;
  for (const v1::NodeShare& share : LastAttempt(job).placement().nodes()) {
    const LiveNode& node = nodes_.At(share.node());
    if (nodes_.fleet().nodes()[node.id].tenants.HasOtherThan(job.owner(), /*counts_saving=*/true)) {
      return false;
    }
    const std::map<std::string, std::string> holders = node.DeviceHolders();
    for (const int gpu : node.GpusOf(share)) {
      if (holders.contains(node.record.node().devices(gpu).id())) return false;
      classes.insert(node.idle.gpus[gpu].device_class);
      ++gpus;
    }
  }
  const scheduler::QueueQuota quota(nodes_.fleet(), options_.policy, QueueOf(job.spec()), running_);
  const scheduler::ClassSet used(classes.begin(), classes.end());
  return gpus == 0 || (quota.OverMaximum(job.owner(), used, gpus, /*once_left=*/false) == 0 &&
                       (IsPreemptible(job.spec()) || quota.MayOptOut(used, gpus)));
}

scheduler::Job Dispatcher::AsWaiting(const JobRecord& job, absl::Time now) const {
  scheduler::Shape shape = ShapeOf(job);
  scheduler::JobInfo info = JobInfoOf(job, now);
  for (const AttemptRecord& attempt : job.attempts() | std::views::reverse) {
    if (!attempt.has_run_time()) continue;
    for (const v1::NodeShare& share : attempt.placement().nodes()) {
      if (const LiveNode* node = nodes_.Find(share.node())) info.former_nodes.push_back(node->id);
    }
    break;
  }
  if (info.fallback_after > absl::ZeroDuration()) {
    scheduler::Shape strict = shape;
    strict.precisions.resize(1);
    info.awaits_pool = FindPool(options_.pools, strict) != nullptr;
  }
  return {std::make_shared<const scheduler::Shape>(std::move(shape)), std::move(info)};
}

v1::Placement Dispatcher::WithDevices(const scheduler::Placement& placement,
                                      const scheduler::Shape& shape) const {
  v1::Placement described = Describe(placement, shape, nodes_.fleet());
  for (int i = 0; i < described.nodes_size(); ++i) {
    v1::NodeShare& share = *described.mutable_nodes(i);
    const LiveNode& node = nodes_.At(share.node());
    for (const int gpu : placement.shares[i].gpus) {
      share.add_device_ids(node.record.node().devices(gpu).id());
      share.add_device_models(nodes_.fleet().device_class(node.idle.gpus[gpu].device_class).model);
    }
  }
  return described;
}

}  // namespace muster
