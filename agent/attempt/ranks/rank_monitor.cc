#include "agent/attempt/ranks/rank_monitor.h"

#include "absl/strings/str_replace.h"
#include "agent/attempt/launch/host_resources.h"
#include "agent/attempt/masking.h"
#include "agent/environment/accounts/access.h"
#include "agent/environment/python/inspect.h"
#include "agent/supervisor/output.h"
#include "common/jobs/findings.h"
#include "common/jobs/root_cause.h"
#include "common/os/impersonation.h"
#include "common/os/steady_clock.h"
#include "common/precision/precision.h"

namespace muster {
namespace {

using Condition = EventReader::Condition;

constexpr absl::Duration kProgressInterval = absl::Milliseconds(100);
constexpr absl::Duration kEndingInterval = absl::Milliseconds(50);
constexpr absl::Duration kMetricsInterval = absl::Milliseconds(500);
// For GPU faults, hangs, and file systems that send no notifications.
constexpr absl::Duration kRecheckInterval = absl::Seconds(1);
constexpr std::string_view kStacksFolder = "muster-stacks";
constexpr std::string_view kNoHook = "the script's Python runs without Muster's hook";
constexpr std::string_view kKeepHook =
    "have the command keep PYTHONPATH or LD_PRELOAD, and the MUSTER_ variables";

// The log is masked, but a secret that a highlighter has split is whole again without its colours.
std::map<int, OutputLines> MaskedTails(const fs::path& log,
                                       const std::vector<std::string>& secrets) {
  std::map<int, OutputLines> tails = ReadOutputTails(log);
  if (secrets.empty()) return tails;
  supervisor::Masker masker(secrets);
  for (auto& [rank, lines] : tails) {
    for (OutputLine& line : lines) {
      line.text = masker.Add(line.text);
      line.text += masker.Flush();
    }
  }
  return tails;
}

// The node tells of its usual Python, but a job that cannot reach it gets another, or none.
absl::Status CheckHasUsualPython(const AttemptState& attempt, const v1::JobSpec& spec) {
  if (!attempt.account || spec.has_trainer() || !spec.image().empty() ||
      !spec.python_env().empty()) {
    return absl::OkStatus();
  }
  const std::optional<fs::path> python = [&] {
    const RevertToSelf agent;
    return FindPythonOnPath(attempt.context.site.inherited);
  }();
  return python ? CheckAccess(attempt.account->name, "the node's Python", *python, X_OK)
                : absl::OkStatus();
}

}  // namespace

RankMonitor::RankMonitor(AttemptState& attempt, SupervisorClient& supervisor,
                         Snapshotter& snapshots, LogShipper& metrics)
    : attempt_(attempt),
      assigned_(attempt.launch->assignment()),
      spec_(assigned_.spec()),
      supervisor_(supervisor),
      snapshots_(snapshots),
      metrics_(metrics),
      exit_(attempt, supervisor),
      events_(attempt.folder.events(),
              std::bind_front(LocateCheckpoint, attempt.folder, std::cref(spec_)), attempt.secrets),
      liveness_(assigned_, attempt.folder, attempt.is_adopted, SteadyNow()),
      rescue_(spec_, attempt.folder),
      stopper_(spec_, attempt.folder, supervisor, snapshots, liveness_),
      work_(assigned_.share().first_rank(), assigned_.share().ranks()),
      memory_kills_(attempt.cgroups),
      hook_(attempt.folder, SteadyNow()) {}

absl::Duration RankMonitor::Poll() {
  const std::shared_ptr<const v1::Assignment> assignment = attempt_.control.assignment();
  const v1::StopMode wanted = attempt_.control.WantedStop();
  const absl::Time now = SteadyNow();
  CheckForFault(*attempt_.context.hardware.Current());
  // Before the events, which then hold all that a failed rank had to say.
  const supervisor::Journal journal = supervisor_.ReadJournal();
  if (assignment->examine() && !std::exchange(has_dumped_stacks_, true)) DumpAllStacks();
  attempt_.log->Notify();
  const bool may_have_more = events_.ReadMore();
  TakeFinding(Condition::kAlways);
  CheckForHook(now);
  // What a job saved from a broken GPU, or in a way that does not suit it, could not be trusted.
  const bool must_kill = !device_fault_.empty() || finding_ || is_ended_for_hook();
  const bool has_lost_rank =
      !must_kill && !attempt_.control.IsDismissed() &&
      (assignment->has_lost_rank() || (journal.failure && wanted != v1::STOP_MODE_KILL));
  const RankStopper::Gang gang = {
      .is_broken = assignment->is_broken(),
      .awaits_rescue = rescue_.Poll(has_lost_rank, events_.rescue(), journal, now),
      .is_rescued = !rescued().empty()};
  const bool is_ending = stopper_.Poll(must_kill ? v1::STOP_MODE_KILL : wanted, gang, journal, now);

  if (!may_have_more) {
    if (journal.failure) TakeFinding(Condition::kOnFailure);
    TakeEvents();
    memory_kills_.Look(now);
    // The verdict that led to the stack dump stands.
    if (!has_dumped_stacks_ && !is_ending) {
      liveness_.Look(now, {.event_lines = events_.lines(),
                           .steps = events_.steps(),
                           .is_past_last_step = events_.is_past_last_step(),
                           .is_gpu_busy = IsGpuBusy()});
      WarnIfQuiet();
    }
    for (const auto& [rank, seconds] : work_.TakeDue(now)) ReportOf(rank).set_work_seconds(seconds);
    if (journal.failure && journal.ends.size() != diagnosed_ends_ && diagnosing_.IsDue()) {
      diagnosing_.Run([&] { Diagnose(journal); });
    }
    Report(journal, /*has_exited=*/false);
  }

  if (const auto progress = now >= progress_due_ ? events_.TakeProgress() : std::nullopt) {
    attempt_.control.PublishProgress(*progress);
    progress_due_ = now + kProgressInterval;
  }
  if (now >= metrics_due_) {
    metrics_.Notify();
    metrics_due_ = now + kMetricsInterval;
  }
  if (may_have_more) return absl::ZeroDuration();
  if (is_ending) return kEndingInterval;
  return now < progress_due_ ? progress_due_ - now : kRecheckInterval;
}

void RankMonitor::TakeLastEvents(const supervisor::Journal& journal) {
  while (events_.ReadMore()) continue;
  events_.Finish();
  TakeFinding(Condition::kAlways);
  if (journal.failure) TakeFinding(Condition::kOnFailure);
  if (journal.done && !journal.failure && !journal.signalled) TakeFinding(Condition::kOnSuccess);
  const bool has_overflowed =
      events_.overflow() || (finding_ && finding_->kind() == finding::kOverflow);
  if (!has_overflowed) events_.ReleaseHeldCheckpoint();
  TakeEvents();
  if (!has_overflowed) snapshots_.SetSpoiltSince(std::nullopt);
}

void RankMonitor::DiagnoseEnd(const supervisor::Journal& journal) {
  if (const auto progress = events_.TakeProgress()) attempt_.control.PublishProgress(*progress);
  // A rank crashes on a broken GPU before the next survey would show it.
  if (journal.failure && !assigned_.share().device_ids().empty()) {
    CheckForFault(*attempt_.context.hardware.Fresh());
  }
  if (journal.failure || journal.signalled) Diagnose(journal);
}

void RankMonitor::DumpAllStacks() {
  const StackDump dump = DumpStacks(attempt_.folder, assigned_.share(), DumpScope::kAll);
  for (const RankStack& each : dump.ranks) {
    v1::RankReport& report = ReportOf(each.rank);
    report.set_activity(each.activity);
    // The report has its start, should the disk be what hangs.
    report.set_stack(Excerpt(Masked(each.stack, attempt_.secrets), Keep::kStart));
  }
  KeepStacks(dump);
}

void RankMonitor::WarnIfQuiet() {
  const std::string suspicion = quiet_warning_.empty() ? liveness_.Suspicion() : "";
  if (suspicion.empty()) return;
  const StackDump dump = liveness_.DumpIdleStacks(std::bind_front(&RankMonitor::KeepStacks, this));
  quiet_warning_ = absl::StrCat("the job may have hung: ", suspicion);
  const auto odd = std::ranges::max_element(dump.ranks, {}, &RankStack::activity);
  if (odd != dump.ranks.end() && !odd->place.empty()) {
    const std::string place = absl::StrReplaceAll(Masked(odd->place, attempt_.secrets),
                                                  {{attempt_.folder.workdir().native() + "/", ""}});
    absl::StrAppend(
        &quiet_warning_, "; rank ", odd->rank,
        odd->activity == v1::RANK_ACTIVITY_WAITING ? " waits for others at " : " is at ",
        Printable(place));
  }
  absl::StrAppend(&quiet_warning_, "; it runs on, and `muster fetch` brings the stacks in ",
                  kStacksFolder, "/; `hang_timeout` would end such a pause");
}

void RankMonitor::KeepStacks(const StackDump& dump) const {
  const fs::path folder = attempt_.folder.output() / kStacksFolder;
  for (const RankStack& each : dump.ranks) {
    MakeFolders(folder).IgnoreError();
    const std::string name =
        absl::StrCat("attempt-", assigned_.attempt(), "-rank-", each.rank, ".txt");
    WriteToFile(folder / name, Masked(each.stack, attempt_.secrets), O_TRUNC, 0644).IgnoreError();
  }
}

void RankMonitor::TakeEvents() {
  if (std::optional<EventReader::Announced> announced = events_.TakeAnnouncement()) {
    snapshots_.Announce(announced->number, std::move(announced->checkpoint));
  }
  // What is left of a deleted folder must not replace the last snapshot.
  snapshots_.SetSpoiltSince(supervisor_.IsJournalDeleted() ? absl::InfinitePast()
                                                           : events_.spoilt_since());
  for (const Event::Work& work : events_.TakeWork()) work_.Add(work.rank, work.seconds);
  for (const auto& [rank, digest] : events_.lone_trainings()) {
    const int local_rank = rank - assigned_.share().first_rank();
    if (local_rank < 0 || local_rank >= assigned_.share().ranks()) continue;
    ReportOf(rank).set_lone_training(digest);
  }
}

void RankMonitor::TakeFinding(Condition condition) {
  const v1::Finding* found = events_.FindingOn(condition);
  if (!finding_ && found != nullptr) finding_ = *found;
}

void RankMonitor::CheckForHook(absl::Time now) {
  if (lacks_hook_ || GuardModeOf(spec_) == GuardMode::kOff || !NeedsPythonHook(spec_)) return;
  lacks_hook_ = hook_.IsMissing(now);
  // Nothing would notice if the fallback did it harm.
  if (lacks_hook_ && !finding_ && assigned_.can_move_to_bf16() &&
      ParsePrecision(spec_.precision(0)) == Precision::kBf16 && !is_ended_for_hook()) {
    finding_.emplace().set_kind(finding::kNeedsBf16);
    finding_->set_evidence(absl::StrCat(kNoHook, ", which guards a fallback"));
  }
}

void RankMonitor::CheckForFault(const Hardware& hardware) {
  if (device_fault_.empty()) device_fault_ = FaultAmong(assigned_.share(), hardware.node);
}

void RankMonitor::Diagnose(const supervisor::Journal& journal) {
  diagnosed_ends_ = journal.ends.size();
  diagnosis_ = FindRootCause(
      {.journal = journal,
       .output = MaskedTails(attempt_.folder.log(), attempt_.secrets),
       .first_rank = assigned_.share().first_rank(),
       .ranks = assigned_.share().ranks(),
       .is_launcher = !StartsEachRank(spec_) || events_.launcher_restarts().has_value(),
       .has_peers = assigned_.world_size() > 1,
       .has_gpus = !assigned_.share().device_ids().empty(),
       .memory_limit_bytes =
           attempt_.cgroups.limits_memory() ? spec_.resources().memory_bytes() : 0,
       .short_of_memory = memory_kills_.Victims(journal, SteadyNow())});
  if (!diagnosis_) return;
  v1::RootCause& cause = diagnosis_->cause;
  if (cause.has_rank()) cause.set_device(DeviceOf(cause.rank()));
  if (cause.next_step().empty()) cause.set_next_step(events_.hint());
  if (journal.failure && diagnosis_->is_oom_kill && !was_crowded_out_)
    was_crowded_out_ = WasCrowdedOut();
}

// While the ranks' cgroups are still there.
bool RankMonitor::WasCrowdedOut() {
  // A container's limit is its runtime's to know.
  const bool may_be_own = (!spec_.image().empty() && spec_.resources().memory_bytes() > 0) ||
                          attempt_.cgroups.MayHaveReachedMemoryLimit();
  return !may_be_own && attempt_.context.memory.WasCrowdedOut(attempt_.folder.mark());
}

void RankMonitor::Report(const supervisor::Journal& journal, bool has_exited) {
  // A rank that leaves early may be overtaken by those that crash on its closed connections.
  const bool may_be_overtaken = diagnosis_ && KindOf(diagnosis_->cause) == CauseKind::kPeerLost;
  bool has_failed = false;
  for (const supervisor::Journal::End& end : journal.ends) {
    has_failed |= end.exit.code != 0;
    if (end.exit.code != 0 || end.was_signalled) continue;
    ReportOf(end.exit.rank).set_finished(!has_failed || may_be_overtaken);
  }
  v1::AttemptReport& report = attempt_.report;
  if (events_.resumes()) report.set_resumption(v1::RESUMPTION_AUTOMATIC);
  snapshots_.Report(report);
  report.set_overflow(events_.overflow());
  *report.mutable_rescue() = events_.rescue().outcome;
  report.mutable_warnings()->Assign(attempt_.warnings.begin(), attempt_.warnings.end());
  report.mutable_warnings()->Add(events_.warnings().begin(), events_.warnings().end());
  if (!quiet_warning_.empty()) report.add_warnings(quiet_warning_);
  report.set_signalled(journal.signalled);
  report.set_signalled_exit_code(journal.signalled_exit_code);
  report.set_liveness(has_exited ? v1::LIVENESS_UNSPECIFIED : liveness_.verdict().liveness);
  report.set_stall(has_exited ? "" : liveness_.verdict().stall);
  report.set_examined(has_dumped_stacks_ || has_exited);
  report.set_launcher_restarts(events_.launcher_restarts().value_or(0));
  report.clear_ranks();
  for (const auto& [number, rank] : ranks_) *report.add_ranks() = rank;
  ReportFailure(journal);
  exit_.Report(journal, has_exited);
  if (has_exited && journal.failure) {
    const absl::Status python = CheckHasUsualPython(attempt_, spec_);
    if (!python.ok()) report.add_warnings(python.message());
  }
  attempt_.PublishPhase(has_exited ? v1::ATTEMPT_PHASE_ENDED : v1::ATTEMPT_PHASE_RUNNING);
}

// Each explanation replaces those before it.
void RankMonitor::ReportFailure(const supervisor::Journal& journal) {
  v1::AttemptReport& report = attempt_.report;
  if (diagnosis_) *report.mutable_cause() = diagnosis_->cause;
  report.set_has_lost_peer(diagnosis_ && diagnosis_->has_lost_peer);
  if (journal.failure) {
    v1::Failure& failure = *report.mutable_failure() = FailureOf(*journal.failure);
    if (!events_.hint().empty()) absl::StrAppend(failure.mutable_message(), ": ", events_.hint());
  } else if (journal.shut_down) {
    SetFailure(MakeCause(CauseKind::kNode, "a shutdown ended the ranks"), /*interrupted=*/true,
               report);
  }
  if (diagnosis_ && diagnosis_->is_oom_kill && was_crowded_out_.value_or(false)) {
    v1::RootCause cause = diagnosis_->cause;
    cause.set_message(
        "another job took more than its share of the node's memory, and the kernel killed this "
        "one");
    cause.clear_next_step();
    SetFailure(std::move(cause), /*interrupted=*/true, report);
  }
  if (finding_) {
    *report.mutable_finding() = *finding_;
    SetFailure(MakeCause(finding::CauseOf(finding_->kind()), finding_->evidence()),
               /*interrupted=*/false, report);
  } else if (is_ended_for_hook()) {
    SetFailure(
        MakeCause(CauseKind::kHook,
                  absl::StrCat("`precision_guard: enforce` ended the job: ", kNoHook), kKeepHook),
        /*interrupted=*/false, report);
  } else if (lacks_hook_) {
    report.add_warnings(
        absl::StrCat(kNoHook, ", so nothing checks its precision or its ranks; ", kKeepHook));
  }
  if (!device_fault_.empty() && (journal.failure || journal.signalled)) {
    SetFailure(MakeCause(CauseKind::kNode, device_fault_), /*interrupted=*/true, report);
    if (events_.rescue().is_followed) {
      report.mutable_rescue()->set_objection("a faulty GPU may have spoilt what the ranks held");
    }
  }
}

v1::RankReport& RankMonitor::ReportOf(int rank) {
  const auto [entry, is_new] = ranks_.try_emplace(rank);
  if (is_new) {
    entry->second.set_rank(rank);
    entry->second.set_device(DeviceOf(rank));
  }
  return entry->second;
}

std::string RankMonitor::DeviceOf(int rank) const {
  const v1::NodeShare& share = assigned_.share();
  if (share.device_ids().empty()) return "CPU";
  const int local_rank = rank - share.first_rank();
  if (local_rank < 0 || local_rank >= share.device_ids_size()) return "";
  const std::shared_ptr<const Hardware> hardware = attempt_.context.hardware.Current();
  for (int i = 0; i < hardware->node.devices_size(); ++i) {
    const v1::Device& device = hardware->node.devices(i);
    if (device.id() == share.device_ids(local_rank)) {
      return absl::StrCat("GPU ", i, " (", device.model(), ")");
    }
  }
  return "";
}

bool RankMonitor::IsGpuBusy() const {
  const std::shared_ptr<const Hardware> hardware = attempt_.context.hardware.Current();
  return std::ranges::any_of(assigned_.share().device_ids(), [&](const std::string& id) {
    const auto reading = hardware->telemetry.find(id);
    return reading != hardware->telemetry.end() && reading->second.utilization_percent() > 0;
  });
}

}  // namespace muster
