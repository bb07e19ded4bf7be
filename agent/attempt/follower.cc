#include "agent/attempt/follower.h"

#include <sys/stat.h>

#include <csignal>
#include <cstring>

#include "absl/strings/str_replace.h"
#include "agent/attempt/event_masking.h"
#include "agent/attempt/idle_warning.h"
#include "agent/attempt/reservation.h"
#include "agent/diagnosis/examination.h"
#include "agent/supervisor/folder_watch.h"
#include "agent/supervisor/output.h"
#include "common/jobs/findings.h"
#include "common/jobs/grace.h"
#include "common/jobs/launch.h"
#include "common/os/impersonation.h"
#include "common/os/steady_clock.h"
#include "common/rpc/time.h"
#include "common/text/printable.h"

namespace muster {
namespace {

constexpr absl::Duration kProgressInterval = absl::Milliseconds(100);
constexpr absl::Duration kEndingInterval = absl::Milliseconds(50);
constexpr absl::Duration kMetricsInterval = absl::Milliseconds(500);
// For GPU faults, hangs, and file systems that send no notifications.
constexpr absl::Duration kRecheckInterval = absl::Seconds(1);
constexpr absl::Duration kDiagnosisInterval = absl::Milliseconds(250);
// The survivors of a failure are killed once they have shown no sign of saving for this long.
constexpr absl::Duration kQuietGrace = absl::Seconds(3);

constexpr std::string_view kStacksFolder = "muster-stacks";
constexpr std::string_view kNoHook = "the script's Python runs without Muster's hook";
constexpr std::string_view kKeepHook =
    "have the command keep PYTHONPATH or LD_PRELOAD, and the MUSTER_ variables";

v1::RootCause MakeCause(std::string_view kind, std::string_view message,
                        std::string_view next_step = "") {
  v1::RootCause cause;
  cause.set_kind(kind);
  cause.set_message(Printable(message));
  cause.set_next_step(next_step);
  return cause;
}

Fd HoldFolder(const fs::path& path) { return Fd(::open(path.c_str(), O_PATH | O_CLOEXEC)); }

// No rank of the built-in trainer can save without the others, and a signal needs no last words.
// Only a checkpoint that rank 0 is still writing out is worth a wait.
bool IsTrainerBeyondSaving(const v1::JobSpec& spec, const AttemptFolder& folder,
                           const std::optional<supervisor::RankExit>& failure) {
  if (!spec.has_trainer() || !failure || failure->signal == 0 || failure->signal == SIGABRT) {
    return false;
  }
  std::error_code ignored;
  return failure->rank == 0 || !fs::exists(folder.checkpoints() / ".partial", ignored);
}

Ending EndingOf(const supervisor::Journal& journal) {
  using End = supervisor::Journal::End;
  return {.is_clean =
              journal.done && !journal.killed && !journal.signalled &&
              std::ranges::all_of(journal.ends, [](const End& end) { return end.exit.code == 0; }),
          .was_cut_off = !journal.done || journal.killed ||
                         std::ranges::any_of(journal.ends,
                                             [](const End& end) { return end.exit.code > 128; })};
}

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

}  // namespace

void SetFailure(v1::RootCause cause, bool interrupted, v1::AttemptReport& report) {
  v1::Failure& failure = *report.mutable_failure();
  failure.set_message(cause.message());
  failure.set_exit_code(1);
  failure.set_interrupted(interrupted);
  *report.mutable_cause() = std::move(cause);
}

Follower::Follower(Setting setting, Supervised supervised, bool is_adopted)
    : setting_(std::move(setting)),
      assigned_(setting_.launch.assignment()),
      is_adopted_(is_adopted),
      supervised_(std::move(supervised)),
      job_folder_(HoldFolder(setting_.folder.root)),
      all_jobs_folder_(HoldFolder(setting_.folder.root.parent_path())),
      events_(setting_.folder.events(),
              std::bind_front(LocateCheckpoint, setting_.folder, std::cref(assigned_.spec())),
              setting_.secrets),
      vitals_(assigned_, setting_.folder, is_adopted, SteadyNow()),
      work_(assigned_.share().first_rank(), assigned_.share().ranks()),
      memory_kills_(setting_.cgroups),
      hook_(setting_.folder, SteadyNow()),
      overtime_(GraceOf(assigned_.spec()), LongestGraceOf(assigned_.spec())),
      diagnosing_(kDiagnosisInterval),
      noting_open_files_(kEndingInterval) {}

absl::Duration Follower::Look(const v1::Assignment& assignment, v1::StopMode stop) {
  const absl::Time now = SteadyNow();
  CheckForFault(*setting_.hardware.Current());
  // Before the events, which then hold all that a failed rank had to say.
  const supervisor::Journal journal = supervised_.ReadJournal();
  if (assignment.examine() && !std::exchange(is_examined_, true)) Examine();
  setting_.log.Notify();
  const bool may_have_more = events_.ReadMore();
  TakeFinding("");
  CheckForHook(now);
  const v1::StopMode to_send = StopToSend(assignment, stop, journal, now);
  const bool is_ending =
      to_send != v1::STOP_MODE_UNSPECIFIED || journal.failure || journal.shut_down;
  // A file that is open when its writer is killed is half written.
  if (std::exchange(last_stop_, to_send) < to_send || (is_ending && noting_open_files_.IsDue())) {
    noting_open_files_.Run([&] { setting_.snapshots.NoteOpenFiles(); });
  }
  supervised_.Stop(to_send);
  supervised_.Enforce(overtime_.limit());
  if (!may_have_more) {
    if (journal.failure) TakeFinding("failure");
    TakeEvents();
    memory_kills_.Look(now);
    // The verdict that led to an examination stands.
    if (!is_examined_ && !is_ending) {
      vitals_.Look(now, {.event_lines = events_.lines(),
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
    setting_.publish([&](v1::AttemptReport& report) { *report.mutable_progress() = *progress; });
    progress_due_ = now + kProgressInterval;
  }
  if (now >= metrics_due_) {
    setting_.metrics.Notify();
    metrics_due_ = now + kMetricsInterval;
  }
  if (may_have_more) return absl::ZeroDuration();
  if (is_ending) return kEndingInterval;
  return now < progress_due_ ? progress_due_ - now : kRecheckInterval;
}

void Follower::Finish() {
  setting_.log.Notify();
  supervised_.CleanUp();
  UnlinkInputs(assigned_.spec());
  while (events_.ReadMore()) continue;
  events_.Finish();
  const supervisor::Journal journal = supervised_.ReadJournal();
  TakeFinding("");
  if (journal.failure) TakeFinding("failure");
  if (journal.done && !journal.failure && !journal.signalled) TakeFinding("success");
  const bool has_overflowed =
      events_.overflow() || (finding_ && finding_->kind() == finding::kOverflow);
  if (!has_overflowed) events_.ReleaseHeldCheckpoint();
  TakeEvents();
  if (!has_overflowed) setting_.snapshots.SetSpoiltSince(std::nullopt);
  Ending ending = EndingOf(journal);
  const absl::Duration waited = absl::Now() - absl::FromUnixMicros(journal.signalled_time);
  if (journal.killed && journal.signalled && waited >= GraceOf(assigned_.spec())) {
    ending.out_of_grace_since = absl::FromUnixMicros(journal.signalled_time) - kFileClockLag;
  }
  setting_.snapshots.End(std::move(ending));
  if (const std::optional<v1::Progress> progress = events_.TakeProgress()) {
    setting_.publish([&](v1::AttemptReport& report) { *report.mutable_progress() = *progress; });
  }
  // A rank crashes on a broken GPU before the next survey would show it.
  if (journal.failure && !assigned_.share().device_ids().empty()) {
    CheckForFault(*setting_.hardware.Fresh());
  }
  if (journal.failure || journal.signalled) Diagnose(journal);
  setting_.cgroups.Remove();
  // So that the next attempt is not placed on a disk that this one has filled.
  if (journal.failure) {
    const RevertToSelf agent;
    setting_.hardware.HasFullDisk();
  }
  Report(journal, /*has_exited=*/true);
}

v1::StopMode Follower::StopToSend(const v1::Assignment& assignment, v1::StopMode wanted,
                                  const supervisor::Journal& journal, absl::Time now) {
  // What a job saved from a broken GPU could not be trusted.
  if (wanted == v1::STOP_MODE_KILL || !device_fault_.empty()) return v1::STOP_MODE_KILL;
  if (finding_ || (lacks_hook_ && GuardModeOf(assigned_.spec()) == GuardMode::kEnforce)) {
    return v1::STOP_MODE_KILL;
  }
  if (IsTrainerBeyondSaving(assigned_.spec(), setting_.folder, journal.failure)) {
    return v1::STOP_MODE_KILL;
  }
  if (IsOvertimeOver(journal, now)) return v1::STOP_MODE_KILL;
  if (supervised_.IsJournalDeleted()) return v1::STOP_MODE_TERMINATE;
  if (journal.shut_down) return wanted;
  if (!journal.failure && !(assignment.is_broken() && wanted == v1::STOP_MODE_TERMINATE)) {
    return wanted;
  }
  if (!broken_at_) broken_at_ = now;
  if (now - *broken_at_ < absl::Milliseconds(supervisor::kSettleMs)) {
    return v1::STOP_MODE_UNSPECIFIED;
  }
  return vitals_.TimeWithoutSaving(now) < kQuietGrace ? v1::STOP_MODE_TERMINATE
                                                      : v1::STOP_MODE_KILL;
}

bool Follower::IsOvertimeOver(const supervisor::Journal& journal, absl::Time now) {
  if (!journal.signalled) return false;
  if (!signalled_at_) {
    const absl::Duration ago = absl::Now() - absl::FromUnixMicros(journal.signalled_time);
    signalled_at_ = now - std::max(ago, absl::ZeroDuration());
  }
  const Overtime::Verdict verdict = overtime_.Judge(now - *signalled_at_, [&] {
    return Overtime::Signs{
        ListOpenSaves(setting_.folder.mark()),
        std::ranges::any_of(ListProcesses(setting_.folder), &Process::is_blocked)};
  });
  if (verdict == Overtime::Verdict::kGiveMoreTime) supervised_.GiveMoreTime();
  return verdict == Overtime::Verdict::kKill;
}

void Follower::Examine() {
  const Examination examination = ExamineRanks(setting_.folder, assigned_.share(), Ask::kAll);
  for (const Finding& finding : examination.findings) {
    v1::RankReport& report = ReportOf(finding.rank);
    report.set_activity(finding.activity);
    // The report has its start, should the disk be what hangs.
    report.set_stack(Excerpt(Masked(finding.stack, setting_.secrets), Keep::kStart));
  }
  KeepStacks(examination);
}

void Follower::WarnIfQuiet() {
  const std::string suspicion = quiet_warning_.empty() ? vitals_.Suspicion() : "";
  if (suspicion.empty()) return;
  const std::vector<Finding> findings =
      vitals_.ExamineIdleRanks(std::bind_front(&Follower::KeepStacks, this)).findings;
  quiet_warning_ = absl::StrCat("the job may have hung: ", suspicion);
  const auto odd = std::ranges::max_element(findings, {}, &Finding::activity);
  if (odd != findings.end() && !odd->place.empty()) {
    const std::string place = absl::StrReplaceAll(Masked(odd->place, setting_.secrets),
                                                  {{setting_.folder.workdir().native() + "/", ""}});
    absl::StrAppend(
        &quiet_warning_, "; rank ", odd->rank,
        odd->activity == v1::RANK_ACTIVITY_WAITING ? " waits for others at " : " is at ",
        Printable(place));
  }
  absl::StrAppend(&quiet_warning_, "; it runs on, and `muster fetch` brings the stacks in ",
                  kStacksFolder, "/; `hang_timeout` would end such a pause");
}

void Follower::KeepStacks(const Examination& examination) const {
  const fs::path folder = setting_.folder.output() / kStacksFolder;
  for (const Finding& finding : examination.findings) {
    MakeFolders(folder).IgnoreError();
    const fs::path path =
        folder / absl::StrCat("attempt-", assigned_.attempt(), "-rank-", finding.rank, ".txt");
    const absl::StatusOr<Fd> file = OpenFile(path, O_WRONLY | O_CREAT | O_TRUNC, 0644);
    if (file.ok()) WriteAll(*file, Masked(finding.stack, setting_.secrets), path).IgnoreError();
  }
}

void Follower::TakeEvents() {
  if (std::optional<EventReader::Announced> announced = events_.TakeAnnouncement()) {
    setting_.snapshots.Announce(announced->number, std::move(announced->checkpoint));
  }
  // What is left of a deleted folder must not replace the last snapshot.
  setting_.snapshots.SetSpoiltSince(supervised_.IsJournalDeleted() ? absl::InfinitePast()
                                                                   : events_.spoilt_since());
  for (const Event::Work& work : events_.TakeWork()) work_.Add(work.rank, work.seconds);
  for (const auto& [rank, digest] : events_.lone_trainings()) {
    const int local_rank = rank - assigned_.share().first_rank();
    if (local_rank < 0 || local_rank >= assigned_.share().ranks()) continue;
    ReportOf(rank).set_lone_training(digest);
  }
}

void Follower::TakeFinding(const std::string& when) {
  const v1::Finding* found = events_.FindingOn(when);
  if (!finding_ && found != nullptr) finding_ = *found;
}

void Follower::CheckForHook(absl::Time now) {
  const v1::JobSpec& spec = assigned_.spec();
  if (lacks_hook_ || GuardModeOf(spec) == GuardMode::kOff || !NeedsPythonHook(spec)) return;
  lacks_hook_ = hook_.IsMissing(now);
  // Nothing would notice if the fallback did it harm.
  if (lacks_hook_ && !finding_ && assigned_.can_move_to_bf16() && spec.precision(0) == "bf16" &&
      GuardModeOf(spec) != GuardMode::kEnforce) {
    finding_.emplace().set_kind(finding::kNeedsBf16);
    finding_->set_evidence(absl::StrCat(kNoHook, ", which guards a fallback"));
  }
}

void Follower::CheckForFault(const Hardware& hardware) {
  if (device_fault_.empty()) device_fault_ = FaultAmong(assigned_.share(), hardware.node);
}

void Follower::Diagnose(const supervisor::Journal& journal) {
  diagnosed_ends_ = journal.ends.size();
  const v1::JobSpec& spec = assigned_.spec();
  cause_ = FindRootCause(
      {.journal = journal,
       .output = MaskedTails(setting_.folder.log(), setting_.secrets),
       .first_rank = assigned_.share().first_rank(),
       .ranks = assigned_.share().ranks(),
       .is_launcher = !StartsEachRank(spec) || events_.launcher_restarts().has_value(),
       .has_peers = assigned_.world_size() > 1,
       .has_gpus = !assigned_.share().device_ids().empty(),
       .memory_limit_bytes = setting_.cgroups.limits_memory() ? spec.resources().memory_bytes() : 0,
       .short_of_memory = memory_kills_.Victims(journal, SteadyNow())});
  if (!cause_) return;
  if (cause_->has_rank()) cause_->set_device(DeviceOf(cause_->rank()));
  if (cause_->next_step().empty()) cause_->set_next_step(events_.hint());
}

void Follower::Report(const supervisor::Journal& journal, bool has_exited) {
  // A rank that leaves early may be overtaken by those that crash on its closed connections.
  const bool may_be_overtaken = cause_ && cause_->kind() == kPeerLost;
  bool has_failed = false;
  for (const supervisor::Journal::End& end : journal.ends) {
    has_failed |= end.exit.code != 0;
    if (end.exit.code != 0 || end.was_signalled) continue;
    ReportOf(end.exit.rank).set_finished(!has_failed || may_be_overtaken);
  }
  setting_.publish([&](v1::AttemptReport& report) {
    if (events_.resumes()) report.set_resumption(v1::RESUMPTION_AUTOMATIC);
    setting_.snapshots.Report(report);
    report.set_overflow(events_.overflow());
    report.mutable_warnings()->Assign(setting_.warnings.begin(), setting_.warnings.end());
    report.mutable_warnings()->Add(events_.warnings().begin(), events_.warnings().end());
    if (!quiet_warning_.empty()) report.add_warnings(quiet_warning_);
    report.set_signalled(journal.signalled);
    report.set_signalled_exit_code(journal.signalled_exit_code);
    report.set_liveness(has_exited ? v1::LIVENESS_UNSPECIFIED : vitals_.verdict().liveness);
    report.set_stall(has_exited ? "" : vitals_.verdict().stall);
    report.set_examined(is_examined_ || has_exited);
    report.clear_ranks();
    for (const auto& [number, rank] : ranks_) *report.add_ranks() = rank;
    if (cause_) *report.mutable_cause() = *cause_;
    if (journal.failure) {
      v1::Failure& failure = *report.mutable_failure() = FailureOf(*journal.failure);
      if (!events_.hint().empty()) absl::StrAppend(failure.mutable_message(), ": ", events_.hint());
    }
    if (journal.shut_down && !journal.failure) {
      SetFailure(MakeCause("node", "a shutdown ended the ranks"), /*interrupted=*/true, report);
    }
    report.set_launcher_restarts(events_.launcher_restarts().value_or(0));
    if (finding_) {
      *report.mutable_finding() = *finding_;
      SetFailure(MakeCause(Name(finding::CauseOf(finding_->kind())), finding_->evidence()),
                 /*interrupted=*/false, report);
    } else if (lacks_hook_ && GuardModeOf(assigned_.spec()) == GuardMode::kEnforce) {
      SetFailure(
          MakeCause("hook", absl::StrCat("`precision_guard: enforce` ended the job: ", kNoHook),
                    kKeepHook),
          /*interrupted=*/false, report);
    } else if (lacks_hook_) {
      report.add_warnings(
          absl::StrCat(kNoHook, ", so nothing checks its precision or its ranks; ", kKeepHook));
    }
    if (!device_fault_.empty() && (journal.failure || journal.signalled)) {
      SetFailure(MakeCause("node", device_fault_), /*interrupted=*/true, report);
    }
    // With the word of the signal, which alone would be taken for a shutdown.
    if (journal.signalled && supervised_.IsJournalDeleted()) ReportLostFolder(journal, report);
    if (has_exited) ReportEnd(journal, report);
  });
}

void Follower::ReportEnd(const supervisor::Journal& journal, v1::AttemptReport& report) const {
  report.set_phase(v1::ATTEMPT_PHASE_ENDED);
  if (journal.log_error != 0) {
    report.add_warnings(absl::StrCat("some output was lost: ", ::strerror(journal.log_error)));
  }
  if (!journal.ended_idle.empty()) report.add_warnings(WarningAboutIdle(journal));
  if (journal.failure && !setting_.warning_on_failure.empty()) {
    report.add_warnings(setting_.warning_on_failure);
  }
  report.set_is_unflushed(MayHaveLostWrites(setting_.folder, setting_.launch.boot_id()));
  if (supervised_.IsJournalDeleted()) return ReportLostFolder(journal, report);
  if (supervised_.was_overruled()) {
    constexpr std::string_view kDeaf = "the ranks' supervisor did not respond, and was killed";
    if (journal.signalled || journal.failure) {
      return report.add_warnings(absl::StrCat(kDeaf, "; the end of their output may be lost"));
    }
    return SetFailure(MakeCause("supervisor", kDeaf, "look for what has stopped or traced it"),
                      /*interrupted=*/false, report);
  }
  // Whatever has ended the supervisor may have ended a rank a moment before.
  const bool has_own_failure = journal.failure && journal.failure->code != 128 + SIGKILL &&
                               journal.failure->code != 128 + SIGTERM;
  if (journal.done || journal.shut_down || has_own_failure) return;
  if (setting_.launch.boot_id() != BootId()) {
    return SetFailure(MakeCause("node", "the machine restarted"), /*interrupted=*/true, report);
  }
  if (!journal.pid_namespace.empty() && journal.pid_namespace != PidNamespace()) {
    return SetFailure(MakeCause("node", "the agent's container restarted"), /*interrupted=*/true,
                      report);
  }
  if (journal.failure) return;
  if (is_adopted_ && !journal.started) {
    return SetFailure(MakeCause("node", "the agent ended as it was starting the ranks"),
                      /*interrupted=*/true, report);
  }
  // A job can kill its own supervisor, so that must count against its restarts.
  SetFailure(MakeCause("supervisor", "the ranks' supervisor was killed",
                       "look for a kill in the job's script, or in the node's system log"),
             /*interrupted=*/false, report);
}

void Follower::ReportLostFolder(const supervisor::Journal& journal,
                                v1::AttemptReport& report) const {
  // A job can delete what is in its folder, so that must count against its restarts.
  if (!supervisor::IsDeleted(all_jobs_folder_.get()) &&
      !(supervisor::IsDeleted(job_folder_.get()) && journal.signalled)) {
    return SetFailure(MakeCause("supervisor", "Muster's files in the job's folder were deleted",
                                "have the job leave $MUSTER_JOB_DIR/.muster alone"),
                      /*interrupted=*/false, report);
  }
  SetFailure(MakeCause("node", "the job's folder was deleted"), /*interrupted=*/true, report);
  report.set_is_unflushed(true);
}

v1::RankReport& Follower::ReportOf(int rank) {
  const auto [entry, is_new] = ranks_.try_emplace(rank);
  if (is_new) {
    entry->second.set_rank(rank);
    entry->second.set_device(DeviceOf(rank));
  }
  return entry->second;
}

std::string Follower::DeviceOf(int rank) const {
  const v1::NodeShare& share = assigned_.share();
  if (share.device_ids().empty()) return "CPU";
  const int local_rank = rank - share.first_rank();
  if (local_rank < 0 || local_rank >= share.device_ids_size()) return "";
  const std::shared_ptr<const Hardware> hardware = setting_.hardware.Current();
  for (int i = 0; i < hardware->node.devices_size(); ++i) {
    const v1::Device& device = hardware->node.devices(i);
    if (device.id() == share.device_ids(local_rank)) {
      return absl::StrCat("GPU ", i, " (", device.model(), ")");
    }
  }
  return "";
}

bool Follower::IsGpuBusy() const {
  const std::shared_ptr<const Hardware> hardware = setting_.hardware.Current();
  return std::ranges::any_of(assigned_.share().device_ids(), [&](const std::string& id) {
    const auto reading = hardware->telemetry.find(id);
    return reading != hardware->telemetry.end() && reading->second.utilization_percent() > 0;
  });
}

}  // namespace muster
