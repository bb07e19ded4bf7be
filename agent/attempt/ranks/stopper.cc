#include "agent/attempt/ranks/stopper.h"

#include <csignal>

#include "absl/time/clock.h"
#include "common/jobs/grace.h"

namespace muster {
namespace {

// The survivors of a failure are killed once they have shown no sign of saving for this long.
constexpr absl::Duration kQuietGrace = absl::Seconds(3);

}  // namespace

RankStopper::RankStopper(const v1::JobSpec& spec, const AttemptFolder& folder,
                         SupervisorClient& supervisor, Snapshotter& snapshots,
                         LivenessMonitor& liveness)
    : spec_(spec),
      folder_(folder),
      supervisor_(supervisor),
      snapshots_(snapshots),
      liveness_(liveness),
      extension_(GraceOf(spec), LongestGraceOf(spec)) {}

bool RankStopper::Poll(v1::StopMode wanted, Gang gang, const supervisor::Journal& journal,
                       absl::Time now) {
  const v1::StopMode to_send = StopToSend(wanted, gang, journal, now);
  const bool is_ending = to_send != v1::STOP_MODE_UNSPECIFIED || journal.failure ||
                         journal.shut_down || gang.awaits_rescue;
  // A file that is open when its writer is killed is half written.
  if (std::exchange(last_stop_, to_send) < to_send || (is_ending && noting_open_files_.IsDue())) {
    noting_open_files_.Run([&] { snapshots_.NoteOpenFiles(); });
  }
  supervisor_.Stop(to_send);
  supervisor_.Enforce(extension_.limit());
  return is_ending;
}

v1::StopMode RankStopper::StopToSend(v1::StopMode wanted, Gang gang,
                                     const supervisor::Journal& journal, absl::Time now) {
  if (wanted == v1::STOP_MODE_KILL) return gang.awaits_rescue ? last_stop_ : wanted;
  if (IsTrainerBeyondSaving(journal.failure, gang) || IsExtensionOver(journal, now)) {
    return v1::STOP_MODE_KILL;
  }
  if (supervisor_.IsJournalDeleted()) return v1::STOP_MODE_TERMINATE;
  if (journal.shut_down) return wanted;
  if (!journal.failure && !(gang.is_broken && wanted == v1::STOP_MODE_TERMINATE)) return wanted;
  if (!broken_at_) broken_at_ = now;
  if (now - *broken_at_ < absl::Milliseconds(supervisor::kSettleMs))
    return v1::STOP_MODE_UNSPECIFIED;
  const bool may_be_saving = liveness_.TimeWithoutSaving(now) < kQuietGrace || gang.awaits_rescue;
  return may_be_saving ? v1::STOP_MODE_TERMINATE : v1::STOP_MODE_KILL;
}

// A signal leaves the built-in trainer no error to print. Only a survivor's save is worth a wait,
// or else a checkpoint that rank 0 is still writing out.
bool RankStopper::IsTrainerBeyondSaving(const std::optional<supervisor::RankExit>& failure,
                                        Gang gang) const {
  if (!spec_.has_trainer() || gang.awaits_rescue || !failure || failure->signal == 0 ||
      failure->signal == SIGABRT) {
    return false;
  }
  std::error_code ignored;
  return gang.is_rescued || failure->rank == 0 ||
         !fs::exists(folder_.checkpoints() / ".partial", ignored);
}

bool RankStopper::IsExtensionOver(const supervisor::Journal& journal, absl::Time now) {
  if (!journal.signalled) return false;
  if (!signalled_at_) {
    const absl::Duration ago = absl::Now() - absl::FromUnixMicros(journal.signalled_time);
    signalled_at_ = now - std::max(ago, absl::ZeroDuration());
  }
  const GraceExtension::Verdict verdict = extension_.Judge(now - *signalled_at_, [&] {
    return GraceExtension::Signs{ListOpenSaves(folder_.mark()),
                                 std::ranges::any_of(ListProcesses(folder_), &Process::is_blocked)};
  });
  if (verdict == GraceExtension::Verdict::kGiveMoreTime) supervisor_.GiveMoreTime();
  return verdict == GraceExtension::Verdict::kKill;
}

Ending EndingOf(const supervisor::Journal& journal, const v1::JobSpec& spec) {
  const auto any_exit = [&](const auto& holds) {
    return std::ranges::any_of(journal.ends, [&](const auto& end) { return holds(end.exit.code); });
  };
  Ending ending = {.is_clean = journal.done && !journal.killed && !journal.signalled &&
                               !any_exit([](int code) { return code != 0; }),
                   .was_cut_off = !journal.done || journal.killed ||
                                  any_exit([](int code) { return code > 128; })};
  const absl::Time signalled = absl::FromUnixMicros(journal.signalled_time);
  if (journal.killed && journal.signalled && absl::Now() - signalled >= GraceOf(spec)) {
    ending.out_of_grace_since = signalled - kFileClockLag;
  }
  return ending;
}

}  // namespace muster
