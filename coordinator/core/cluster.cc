#include "coordinator/core/cluster.h"

#include "absl/strings/str_cat.h"
#include "common/jobs/findings.h"
#include "common/rpc/time.h"
#include "common/status/macros.h"
#include "coordinator/core/jobs/attempt.h"
#include "coordinator/core/jobs/buckets.h"
#include "coordinator/core/jobs/verdict.h"
#include "coordinator/core/nodes/joining.h"
#include "coordinator/core/scheduling/software.h"

namespace muster {
namespace {

constexpr int kHeartbeatsPerTimeout = 5;

}  // namespace

Cluster::Cluster(ClusterOptions options, StoredState state, absl::Time now)
    : options_(std::move(options)),
      epoch_(state.epoch),
      last_tick_(now),
      now_(now),
      jobs_(state.last_job_sequence) {
  dispatcher_.usage().SetHalfLife(options_.policy.half_life, now);
  for (NodeRecord& record : state.nodes) {
    quarantine_.Restore(record);
    nodes_.Restore(std::move(record), now);
  }
  // In the order of their starts, since the users' usage only moves forward.
  std::ranges::sort(state.unfinished_jobs, {}, [](const JobRecord& job) {
    return std::pair(
        IsRunning(job) ? FromProto(LastAttempt(job).start_time()) : absl::InfiniteFuture(),
        job.sequence());
  });
  for (JobRecord& record : state.unfinished_jobs) Reconcile(jobs_.Restore(std::move(record)), now);
  for (const UsageRecord& usage : state.recent_usage) {
    const absl::Time then = absl::FromUnixSeconds(usage.hour() * 3600 + 1800);
    dispatcher_.usage().Charge(usage.user(), static_cast<double>(usage.weighted_millis()) / 1000,
                               std::min(then, now));
  }
  changes_.jobs_to_store.clear();
}

void Cluster::Reconfigure(const ClusterOptions& options, absl::Time now) {
  const ClusterOptions before = std::exchange(options_, options);
  if (options.policy.topology_labels != before.policy.topology_labels) {
    nodes_.SetTopologyLabels(options.policy.topology_labels);
  }
  if (options.node_timeout != before.node_timeout) {
    nodes_.TellAll();
    // They still report at the old pace.
    failure_detector_.DoubtUntil(now + std::max(before.node_timeout, options.node_timeout));
  }
  dispatcher_.usage().SetHalfLife(options.policy.half_life, now);
  changes_.needs_scheduling = true;
  if (options.pools.empty() && before.pools.empty()) return;
  for (const auto& [id, job] : jobs_.all()) dispatcher_.Requeue(job.record, now);
}

void Cluster::Submit(JobRecord job, absl::Time now) {
  quarantine_.LiftFor(job.owner());
  Reconcile(jobs_.Add(std::move(job), now), now);
}

void Cluster::Stop(std::string_view job_id, v1::StopMode mode, absl::Time now) {
  LiveJob* job = jobs_.Find(job_id);
  if (job == nullptr || IsFinal(job->record)) return;
  RequestStop(job->record, mode, now);
  Reconcile(*job, now);
}

void Cluster::Amend(const JobRecord& job) {
  jobs_.At(job.id()).record = job;
  changes_.jobs_to_store.insert(job.id());
}

void Cluster::NoteNoRoom(std::string_view job_id, std::string why, absl::Time now) {
  LiveJob* job = jobs_.Find(job_id);
  if (job == nullptr || !IsRunning(job->record)) return;
  Propagate(*job, job->saving.NoteNoRoom(job->record, std::move(why), now), now);
}

const JobRecord* Cluster::FindJob(std::string_view id) const {
  const LiveJob* job = jobs_.Find(id);
  return job != nullptr ? &job->record : nullptr;
}

void Cluster::Reconcile(LiveJob& job, absl::Time now) {
  JobRecord& record = job.record;
  job.saving.NoteProgress(now);
  changes_.jobs_to_store.insert(record.id());
  if (IsRunning(record)) {
    const auto held = dispatcher_.UpdateRunning(record, now);
    if (JudgeIfComplete(record, std::bind_front(&Dispatcher::MayEverRun, &dispatcher_), now)) {
      job.saving = {};
      job.peer_loss = {};
      quarantine_.Weigh(record);
      TellSweep(record, now);
    }
    nodes_.UpdateParts(record, held);
  }
  jobs_.UpdateIndex(record);
  const bool is_held = holds_.Update(record, now);
  if (IsPending(record) && !is_held) {
    dispatcher_.Enqueue(record, now);
  } else {
    dispatcher_.Dequeue(record);
  }
}

void Cluster::Propagate(LiveJob& job, JobChange change, absl::Time now) {
  switch (change) {
    case JobChange::kNone:
      break;
    case JobChange::kTelemetry:
      changes_.jobs_to_announce.insert(job.record.id());
      break;
    case JobChange::kRecord:
      changes_.jobs_to_store.insert(job.record.id());
      break;
    case JobChange::kAssignments:
      Reconcile(job, now);
      break;
  }
}

void Cluster::TellSweep(const JobRecord& job, absl::Time now) {
  const v1::Finding& learnt = LastAttempt(job).finding();
  if (!job.has_sweep() || learnt.action().empty()) return;
  // Those that run find out for themselves.
  for (JobRecord* other : jobs_.PendingSiblings(job)) {
    v1::Finding finding = learnt;
    if (finding::Has(other->spec(), finding.kind()) ||
        !Adapt(*other->mutable_spec(), finding,
               std::bind_front(&Dispatcher::MayEverRun, &dispatcher_))) {
      continue;
    }
    changes_.jobs_to_store.insert(other->id());
    dispatcher_.DropNomination(*other);
    dispatcher_.Requeue(*other, now);
  }
}

absl::Status Cluster::Connect(const std::string& name, SessionId session,
                              const v1::SyncRequest& hello, absl::Time now) {
  RETURN_IF_ERROR(CheckHello(hello, name, nodes_.Find(name), options_));
  LiveNode& node = nodes_.OpenSession(name, session, hello);
  Report(name, session, hello, now);
  for (const v1::AttemptReport& report : hello.attempts()) ReadoptIfIntact(node, report, now);
  return absl::OkStatus();
}

void Cluster::Report(const std::string& name, SessionId session, const v1::SyncRequest& report,
                     absl::Time now) {
  LiveNode* node = nodes_.Find(name);
  if (node == nullptr || node->session != session) return;
  if (report.has_node() && CheckDescription(report.node(), options_).ok()) {
    const bool has_other_devices = nodes_.Redescribe(*node, name, report.node());
    if (has_other_devices) dispatcher_.Relocate(*node, now);
  }
  paths_.TakeAnswers(*node, report);
  nodes_.TakeHeartbeat(*node, report, now);
  // A copy, since an attempt that completes leaves the node's list.
  for (const auto& [job_id, part] : std::map(node->parts)) {
    LiveJob& job = jobs_.At(job_id);
    const AttemptRecord& attempt = LastAttempt(job.record);
    const v1::AttemptReport* reported = FindReport(report, attempt);
    // The whole gang saves together, and what its other ranks then do is no failure.
    const bool is_ending = reported != nullptr && (reported->has_failure() ||
                                                   reported->phase() >= v1::ATTEMPT_PHASE_ENDED);
    if (node->leaving && !is_ending && attempt.stop() == v1::STOP_MODE_UNSPECIFIED) {
      DisplaceAttempt(job.record, records::OUTCOME_INTERRUPTED,
                      absl::StrCat("node ", name, " was shut down"), now);
      Reconcile(job, now);
    }
    if (reported != nullptr) {
      TakeAttemptReport(job, *node, part.node_index, *reported, now);
    } else if (attempt.parts(part.node_index).phase() >= v1::ATTEMPT_PHASE_RUNNING) {
      AbandonPart(job.record, part.node_index, "lost its record of the attempt", now);
      Reconcile(job, now);
    }
  }
}

void Cluster::TakeAttemptReport(LiveJob& job, const LiveNode& node, int node_index,
                                const v1::AttemptReport& report, absl::Time now) {
  const AttemptRecord& attempt = LastAttempt(job.record);
  std::string objection;
  if (report.has_python() && !attempt.started()) {
    const std::vector<int> gpus = node.GpusOf(attempt.placement().nodes(node_index));
    const scheduler::ClassId device =
        gpus.empty() ? node.idle.cpu_class : node.idle.gpus[gpus.back()].device_class;
    objection = ObjectionToPython(job.record.spec(), report.python(), *node.idle.software,
                                  nodes_.fleet().device_class(device));
  }
  job.peer_loss.TakeReport(node_index, report, now);
  job.saving.NoteBytes(node_index, report.saving_bytes(), now);
  Propagate(job, job.monitor.TakeReport(job.record, node_index, report, objection, now), now);
}

void Cluster::DeclareLost(LiveNode& node, absl::Time now) {
  nodes_.MarkLost(node, now);
  for (const auto& [job_id, part] : std::map(node.parts)) {
    LiveJob& job = jobs_.At(job_id);
    AttemptRecord& attempt = LastAttempt(job.record);
    attempt.mutable_parts(part.node_index)->set_lost(true);
    // It has the job's results, which are worth the save timeout.
    if ((attempt.parts(part.node_index).phase() == v1::ATTEMPT_PHASE_ENDED &&
         attempt.stop() == v1::STOP_MODE_UNSPECIFIED) ||
        IsLastExporter(attempt, part.node_index)) {
      changes_.jobs_to_store.insert(job_id);
      continue;
    }
    // Peers that are late too are not told, so that the gang can go on if all come back.
    for (const v1::NodeShare& share : attempt.placement().nodes()) {
      LiveNode& peer = nodes_.At(share.node());
      if (failure_detector_.IsLate(peer, now)) nodes_.CloseSession(peer);
    }
    AbandonPart(job.record, part.node_index, "was lost", now);
    Reconcile(job, now);
  }
}

void Cluster::ReadoptIfIntact(LiveNode& returned, const v1::AttemptReport& report, absl::Time now) {
  LiveJob* job = jobs_.Find(JobOfAttempt(report.attempt_id()));
  if (job == nullptr || job->record.attempts().empty()) return;
  AttemptRecord& attempt = LastAttempt(job->record);
  const auto& shares = attempt.placement().nodes();
  const auto own = std::ranges::find(shares, returned.name(), &v1::NodeShare::node);
  if (attempt.id() != report.attempt_id() || own == shares.end()) return;
  const int node_index = static_cast<int>(own - shares.begin());
  if (!attempt.parts(node_index).lost()) return;
  // A peer that is back already has been told to kill its ranks.
  const auto is_back = [&](const v1::NodeShare& share) {
    return share.node() != returned.name() && nodes_.At(share.node()).is_connected();
  };
  if ((report.signalled() && !report.has_failure()) || !CanBeReadopted(job->record) ||
      std::ranges::any_of(shares, is_back) || !dispatcher_.MayRetakeDevices(job->record)) {
    attempt.mutable_parts(node_index)->set_lost(false);  // Its ranks are about to be killed.
    changes_.jobs_to_store.insert(job->record.id());
    return;
  }
  Readopt(job->record);
  for (const v1::NodeShare& share : shares) nodes_.ExpectBack(nodes_.At(share.node()), now);
  Reconcile(*job, now);
  TakeAttemptReport(*job, returned, node_index, report, now);
}

std::vector<std::string> Cluster::ForgetLostNodes(absl::Duration patience,
                                                  absl::Duration short_patience, absl::Time now) {
  std::set<std::string> names = nodes_.LostFor(patience, short_patience, now);
  if (names.empty()) return {};
  // A job's last attempt may yet be adopted again.
  for (const auto& [id, job] : jobs_.all()) {
    if (job.record.attempts().empty()) continue;
    for (const auto& share : LastAttempt(job.record).placement().nodes()) names.erase(share.node());
  }
  for (const std::string& name : names) nodes_.Forget(name, now);
  return {names.begin(), names.end()};
}

void Cluster::Tick(absl::Time now) {
  // Time in which the coordinator itself did not run counts against nobody.
  const absl::Duration absent =
      std::max(now - std::exchange(last_tick_, now) - 2 * kTickInterval, absl::ZeroDuration());
  for (LiveNode* node : failure_detector_.FindLost(absent, now)) DeclareLost(*node, now);
  quarantine_.Expire(now);
  arriving_files_.Tick(now);
  paths_.Expire(dispatcher_.state().queue, now);
  for (LiveJob* job : jobs_.Running()) {
    Propagate(*job, job->monitor.Tick(job->record, now), now);
    Propagate(*job, job->saving.Tick(job->record, options_.save_timeout, absent, now), now);
  }
  next_attempts_.Tick(now, [&](LiveJob& job) { Reconcile(job, now); });
}

v1::SyncResponse Cluster::MessageFor(const LiveNode& node) const {
  v1::SyncResponse message;
  message.set_epoch(epoch_);
  *message.mutable_undrain_marks() = node.record.undrain_marks();
  *message.mutable_heartbeat_interval() = ToProto(options_.node_timeout / kHeartbeatsPerTimeout);
  for (const auto& [job_id, part] : node.parts) {
    *message.add_assignments() = AssignmentFor(*part.job, part.node_index);
  }
  message.mutable_prefetch_trees()->Assign(node.prefetch_trees.begin(), node.prefetch_trees.end());
  paths_.AddTo(message);
  execs_.AddTo(node.name(), message);
  arriving_files_.AddTo(node.name(), message);
  return message;
}

Effects Cluster::Settle(absl::Time now) {
  now_ = now;
  const auto reconcile = [&](LiveJob& job) { Reconcile(job, now); };
  holds_.Release(now, reconcile);
  dispatcher_.Schedule(now, reconcile);

  Changes changes = std::exchange(changes_, {});
  Effects effects = {.usage_to_add = std::move(changes.usage_to_add),
                     .sessions_to_close = std::move(changes.sessions_to_close)};
  for (const std::string& name : changes.nodes_to_tell) {
    const LiveNode& node = nodes_.At(name);
    if (!node.is_connected()) continue;
    effects.messages.emplace_back(node.session, MessageFor(node));
    for (const auto& [id, part] : node.parts) {
      if (RuleOutReadoption(jobs_.At(id).record)) changes.jobs_to_store.insert(id);
    }
  }
  for (const std::string& name : changes.nodes_to_store) {
    effects.nodes_to_store.push_back(nodes_.At(name).record);
  }
  for (const std::string& id : changes.jobs_to_store) {
    const JobRecord& job = jobs_.At(id).record;
    effects.jobs_to_store.emplace_back(
        IsFinal(job) ? *effects.ended_jobs.emplace_back(jobs_.Remove(id)) : job);
  }
  changes.jobs_to_announce.merge(changes.jobs_to_store);
  effects.jobs_to_announce.assign(changes.jobs_to_announce.begin(), changes.jobs_to_announce.end());
  jobs_.ForgetRequests();
  return effects;
}

}  // namespace muster
