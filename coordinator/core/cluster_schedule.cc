// Cluster: keeps the scheduler's indexes in step with the records, and acts on its decisions.
#include "absl/strings/str_cat.h"
#include "common/rpc/time.h"
#include "common/text/printable.h"
#include "coordinator/core/accounting.h"
#include "coordinator/core/adaptation.h"
#include "coordinator/core/attempt.h"
#include "coordinator/core/cluster.h"
#include "coordinator/core/hardware.h"
#include "coordinator/core/ticket.h"
#include "coordinator/core/verdict.h"

namespace muster {
namespace {

using scheduler::FleetView;

// Full passes are this far apart for each shape, so that they take a bounded part of the time.
constexpr absl::Duration kFullPassIntervalPerShape = absl::Microseconds(100);

}  // namespace

void Cluster::Reconfigure(const ClusterOptions& options, absl::Time now) {
  if (options.policy.topology_labels != options_.policy.topology_labels) {
    fleet_.SetTopologyLabels(options.policy.topology_labels);
  }
  if (options.node_timeout != options_.node_timeout) {
    TellAllNodes();
    // They still report at the old pace.
    verdicts_from_ = now + std::max(options_.node_timeout, options.node_timeout);
  }
  const bool has_pools = !options.pools.empty() || !options_.pools.empty();
  running_.usage().SetHalfLife(options.policy.half_life, now);
  options_ = options;
  needs_scheduling_ = true;
  if (!has_pools) return;
  for (auto& [id, job] : jobs_) {
    if (queue_.Find(job.record.sequence()) != nullptr) Enqueue(job, now);
  }
}

scheduler::Job Cluster::AsWaiting(const JobRecord& job, absl::Time now) const {
  scheduler::Shape shape = ShapeOf(job);
  scheduler::Ticket ticket = TicketOf(job, now);
  if (ticket.fallback_after > absl::ZeroDuration()) {
    scheduler::Shape strict = shape;
    strict.precisions.resize(1);
    ticket.awaits_pool = FindPool(options_.pools, strict) != nullptr;
  }
  return {std::make_shared<const scheduler::Shape>(std::move(shape)), std::move(ticket)};
}

void Cluster::Enqueue(LiveJob& job, absl::Time now) {
  scheduler::Job waiting = AsWaiting(job.record, now);
  WantPaths(waiting.shape->software.paths, now);
  queue_.Add(*waiting.shape, std::move(waiting.ticket));
  needs_scheduling_ = true;
}

// A node on which a job failed before it got anywhere may be the cause, so it tries another.
void Cluster::AvoidSuspect(LiveJob& job) {
  const scheduler::Job& queued = *queue_.Find(job.record.sequence());
  if (job.record.attempts().empty()) return;
  const AttemptRecord& attempt = LastAttempt(job.record);
  const auto suspect = nodes_.find(Suspicions::SuspectOf(job.record));
  if (suspect == nodes_.end() || attempt.has_first_step_time() || attempt.has_checkpoint_time()) {
    return;
  }
  scheduler::Shape shape = *queued.shape;
  shape.avoided_node = suspect->second.id;
  FleetView view = FleetView::AsItIs(fleet_);
  view.SeeAs(job.record.owner());
  const auto elsewhere = FindPlacement(view, shape);
  if (!elsewhere || Name(elsewhere->precision) != attempt.placement().precision()) return;
  running_.DropClaim(job.record.sequence());
  queue_.Add(shape, queued.ticket);
  avoiding_jobs_.insert(job.record.id());
}

void Cluster::TrackRunning(LiveJob& live, absl::Time now) {
  const JobRecord& job = live.record;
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
    const LiveNode& node = nodes_.at(share.node());
    scheduler::Share& held = start.placement.shares.emplace_back(node.id, share.ranks());
    for (int i = 0; i < std::ssize(node.idle.gpus); ++i) {
      const std::string& id = node.record.node().devices(i).id();
      if (std::ranges::count(share.device_ids(), id) > 0) held.gpus.push_back(i);
    }
  }
  running_.Add(AsWaiting(job, now), std::move(start), fleet_, started_at);
  if (!attempt.has_checkpoint_time()) return;
  live.noted_checkpoint = FromProto(attempt.checkpoint_time());
  running_.NoteSave(job.sequence(), std::min(live.noted_checkpoint, now),
                    running_.Find(job.sequence())->ticket.saves);
}

void Cluster::ReconcileRunning(LiveJob& job, absl::Time now) {
  JobRecord& record = job.record;
  const int64_t sequence = record.sequence();
  if (!HoldsDevices(record)) {
    const scheduler::RunningJob* running = running_.Find(sequence);
    if (running == nullptr) return;
    AttemptRecord& attempt = LastAttempt(record);
    // Else whatever waits would take its place while its files are being saved.
    if (queue_.size() > 0 && attempt.has_failure() && MayTryAgain(record)) {
      running_.KeepDevices(sequence);
    }
    running_.Remove(sequence, now);
    *attempt.mutable_free_time() = ToProto(now);
    std::ranges::move(UnbookedUsage(record, now), std::back_inserter(usage_to_add_));
    *attempt.mutable_booked_time() = attempt.free_time();
    needs_scheduling_ = true;
    return;
  }
  if (running_.Find(sequence) == nullptr) TrackRunning(job, now);
  const scheduler::RunningJob& running = *running_.Find(sequence);
  const AttemptRecord& attempt = LastAttempt(record);
  if (attempt.stop() != v1::STOP_MODE_UNSPECIFIED && !running.leaving) {
    running_.Leave(sequence);
    needs_scheduling_ = true;
  }
  if (const bool resumes = Resumes(record); resumes != running.ticket.resumes) {
    running_.NoteResumes(sequence, resumes);
    needs_scheduling_ = true;
  }
  if (attempt.has_checkpoint_time() &&
      FromProto(attempt.checkpoint_time()) != job.noted_checkpoint) {
    job.noted_checkpoint = FromProto(attempt.checkpoint_time());
    running_.NoteSave(sequence, now, running.ticket.saves);
    needs_scheduling_ = true;
  }
}

void Cluster::StartJob(const scheduler::Start& start, absl::Time now) {
  LiveJob& job = jobs_.at(start.job_id);
  const scheduler::Job queued = *queue_.Find(start.sequence);
  v1::Placement placement = WithDevices(start.placement, *queued.shape);
  std::vector<std::string> addresses;
  for (const v1::NodeShare& share : placement.nodes()) {
    addresses.push_back(nodes_.at(share.node()).record.node().address());
  }
  BeginAttempt(job.record, std::move(placement), addresses, epoch_, now);
  running_.Add(queued, start, fleet_, now);
  const scheduler::RunningJob& running = *running_.Find(start.sequence);
  AttemptRecord& attempt = LastAttempt(job.record);
  if (std::ranges::count(attempt.placement().native_precisions(), "bf16") == 0) {
    attempt.set_can_move_to_bf16(
        CanMoveToBf16(job.record.spec(), [this](const v1::JobSpec& next) { return MayRun(next); }));
  }
  attempt.set_backfills(std::max<int64_t>(start.backfills, 0));
  if (start.deadline < absl::InfiniteFuture())
    *attempt.mutable_deadline() = ToProto(start.deadline);
  if (queued.shape->wants_gpus()) {
    attempt.set_speed(running.speed / running.shape->gpus);
    attempt.set_slowest_speed(fleet_.speed(running.classes.front().first));
  }
  job.attempt = {.is_timed = true};
  job.not_before.reset();
  Reconcile(job, now);
}

void Cluster::Displace(const scheduler::Eviction& eviction, absl::Time now) {
  for (const scheduler::Victim& victim : eviction.victims) {
    LiveJob& job = jobs_.at(victim.job_id);
    const bool is_own = victim.sequence == eviction.start.sequence;
    const v1::Placement next =
        is_own ? WithDevices(eviction.start.placement, ShapeOf(job.record)) : v1::Placement();
    DisplaceAttempt(job.record, is_own ? records::OUTCOME_MOVED : records::OUTCOME_PREEMPTED,
                    WhyDisplaced(victim.grounds, eviction.start.job_id, next), now);
    Reconcile(job, now);
  }
}

void Cluster::Schedule(absl::Time now) {
  // An event costs a quick pass, or a burst of jobs with distinct shapes would be quadratic.
  const bool is_full = now >= wake_at_ || !avoiding_jobs_.empty();
  scheduler::Decisions decisions =
      is_full ? Decide(scheduler_state(), now) : DecideQuickly(scheduler_state(), now);
  if (decisions.is_partial) {
    const absl::Time due = now + kFullPassIntervalPerShape * queue_.lines().size();
    decisions.wake_at = std::min({decisions.wake_at, wake_at_, due});
  }
  running_.Apply(decisions, queue_);
  for (const int64_t sequence : decisions.timed_out) {
    LiveJob& job = jobs_.at(running_.Find(sequence)->ticket.job_id);
    EndAtTimeLimit(job.record, now);
    Reconcile(job, now);
  }
  for (const scheduler::Eviction& eviction : decisions.evictions) Displace(eviction, now);
  for (const scheduler::Start& start : decisions.starts) StartJob(start, now);
  reservations_ = std::move(decisions.reservations);
  wake_at_ = decisions.wake_at;
  needs_scheduling_ = false;
  // Avoiding a node is never worth a wait.
  for (const std::string& id : std::exchange(avoiding_jobs_, {})) {
    LiveJob& job = jobs_.at(id);
    if (queue_.Find(job.record.sequence()) != nullptr) Enqueue(job, now);
  }
}

v1::Placement Cluster::WithDevices(const scheduler::Placement& placement,
                                   const scheduler::Shape& shape) const {
  v1::Placement described = Describe(placement, shape, fleet_);
  for (int i = 0; i < described.nodes_size(); ++i) {
    v1::NodeShare& share = *described.mutable_nodes(i);
    const LiveNode& node = nodes_.at(share.node());
    for (const int gpu : placement.shares[i].gpus) {
      share.add_device_ids(node.record.node().devices(gpu).id());
      share.add_device_models(fleet_.device_class(node.idle.gpus[gpu].device_class).model);
    }
  }
  return described;
}

}  // namespace muster
