#include "agent/attempt/ranks/supervisor_exit.h"

#include <csignal>
#include <cstring>

#include "absl/strings/str_join.h"
#include "agent/supervisor/folder_watch.h"
#include "common/jobs/root_cause.h"

namespace muster {
namespace {

Fd HoldFolder(const fs::path& path) { return Fd(::open(path.c_str(), O_PATH | O_CLOEXEC)); }

std::string WarningAboutIdle(const supervisor::Journal& journal) {
  constexpr size_t kMostNames = 5;
  std::vector<std::string> names;
  for (const std::string& command : journal.ended_idle) {
    if (names.size() == kMostNames) {
      names.emplace_back("others");
      break;
    }
    names.push_back("`" + Printable(command) + "`");
  }
  return absl::StrCat(
      "ended what the command had left idle in the background: ", absl::StrJoin(names, ", "),
      "; if the job should wait for that, end its command with `wait`");
}

}  // namespace

SupervisorExit::SupervisorExit(AttemptState& attempt, const SupervisorClient& supervisor)
    : attempt_(attempt),
      supervisor_(supervisor),
      job_folder_(HoldFolder(attempt.folder.root)),
      all_jobs_folder_(HoldFolder(attempt.folder.root.parent_path())) {}

void SupervisorExit::Report(const supervisor::Journal& journal, bool has_exited) const {
  v1::AttemptReport& report = attempt_.report;
  if (has_exited) {
    if (journal.log_error != 0) {
      report.add_warnings(absl::StrCat("some output was lost: ", ::strerror(journal.log_error)));
    }
    if (!journal.ended_idle.empty()) report.add_warnings(WarningAboutIdle(journal));
    report.set_is_unflushed(MayHaveLostWrites(attempt_.folder, attempt_.launch->boot_id()));
  }
  // A deletion goes with the word of the signal, which alone would be taken for a shutdown.
  if (supervisor_.IsJournalDeleted()) {
    if (has_exited || journal.signalled) ReportDeletion(journal);
  } else if (has_exited) {
    ReportDeath(journal);
  }
}

void SupervisorExit::ReportDeletion(const supervisor::Journal& journal) const {
  if (!supervisor::IsDeleted(all_jobs_folder_.get()) &&
      !(supervisor::IsDeleted(job_folder_.get()) && journal.signalled)) {
    return BlameJob("Muster's files in the job's folder were deleted",
                    "have the job leave $MUSTER_JOB_DIR/.muster alone");
  }
  BlameNode("the job's folder was deleted");
  attempt_.report.set_is_unflushed(true);
}

void SupervisorExit::ReportDeath(const supervisor::Journal& journal) const {
  if (supervisor_.was_force_killed()) {
    constexpr std::string_view kMessage = "the ranks' supervisor did not respond, and was killed";
    if (journal.signalled || journal.failure) {
      return attempt_.report.add_warnings(
          absl::StrCat(kMessage, "; the end of their output may be lost"));
    }
    return BlameJob(kMessage, "look for what has stopped or traced it");
  }
  // Whatever has ended the supervisor may have ended a rank a moment before.
  const bool has_own_failure = journal.failure && journal.failure->code != 128 + SIGKILL &&
                               journal.failure->code != 128 + SIGTERM;
  if (journal.done || journal.shut_down || has_own_failure) return;
  if (attempt_.launch->boot_id() != BootId()) return BlameNode("the machine restarted");
  if (!journal.pid_namespace.empty() && journal.pid_namespace != PidNamespace()) {
    return BlameNode("the agent's container restarted");
  }
  if (journal.failure) return;
  if (attempt_.is_adopted && !journal.started)
    return BlameNode("the agent ended as it was starting the ranks");
  BlameJob("the ranks' supervisor was killed",
           "look for a kill in the job's script, or in the node's system log");
}

void SupervisorExit::BlameNode(std::string_view message) const {
  SetFailure(MakeCause(CauseKind::kNode, message), /*interrupted=*/true, attempt_.report);
}

void SupervisorExit::BlameJob(std::string_view message, std::string_view next_step) const {
  SetFailure(MakeCause(CauseKind::kSupervisor, message, next_step), /*interrupted=*/false,
             attempt_.report);
}

}  // namespace muster
