#include "agent/attempt/supervised.h"

#include <sys/mman.h>
#include <sys/stat.h>

#include <csignal>
#include <cstring>

#include "absl/time/clock.h"
#include "agent/steady_clock.h"
#include "agent/supervisor/process_tree.h"
#include "common/os/acting.h"
#include "common/os/process.h"
#include "common/os/signals.h"
#include "common/status/macros.h"
#include "common/text/units.h"

namespace muster {

absl::StatusOr<Supervised> Supervised::Start(const AttemptFolder& folder, supervisor::Plan plan,
                                             std::vector<Fd> locks) {
  plan.lock_count = static_cast<int>(locks.size());
  plan.exec_socket = folder.exec_socket();
  plan.log = folder.log();
  plan.journal = folder.journal();
  // In memory, so that the job's variables never reach the disk this way.
  const Fd plan_file(::memfd_create("muster-plan", MFD_CLOEXEC));
  ::fchmod(plan_file.get(), 0600);
  RETURN_IF_ERROR(WriteAll(plan_file, EncodePlan(plan), "the launch plan"));
  if (::mkfifo(folder.control().c_str(), 0600) != 0) return FileError("make", folder.control());
  // Open for writing too, or the supervisor would see its end whenever no agent runs.
  ASSIGN_OR_RETURN(const Fd control, OpenFile(folder.control(), O_RDWR));
  ASSIGN_OR_RETURN(const Fd log, OpenFile(folder.log(), O_WRONLY | O_CREAT | O_APPEND));
  ASSIGN_OR_RETURN(const Fd journal, OpenFile(folder.journal(), O_WRONLY | O_CREAT | O_APPEND));
  Supervised supervised(folder);
  ASSIGN_OR_RETURN(supervised.control_, OpenFile(folder.control(), O_WRONLY | O_NONBLOCK));

  SpawnOptions options = {.command = {SiblingProgram("muster-supervisor"), folder.own},
                          .descriptors = std::vector<int>(supervisor::kFirstLockFd, -1)};
  options.descriptors[supervisor::kControlFd] = control.get();
  options.descriptors[supervisor::kPlanFd] = plan_file.get();
  options.descriptors[supervisor::kLogFd] = log.get();
  options.descriptors[supervisor::kJournalFd] = journal.get();
  for (const Fd& lock : locks) options.descriptors.push_back(lock.get());
  const ActAsSelf agent;  // The plan names the account.
  ASSIGN_OR_RETURN(supervised.child_, Spawn(options));
  locks.clear();
  return supervised;
}

Supervised Supervised::Adopt(const AttemptFolder& folder) {
  Supervised supervised(folder);
  supervised.control_ = OpenFile(folder.control(), O_WRONLY | O_NONBLOCK).value_or(Fd());
  return supervised;
}

bool Supervised::HasExited() const {
  return !control_.valid() || WaitForAny({fd()}, absl::ZeroDuration()).has_value();
}

void Supervised::Stop(v1::StopMode mode) {
  if (mode <= sent_) return;
  const char command = mode == v1::STOP_MODE_KILL ? supervisor::kKill : supervisor::kTerminate;
  if (::write(fd(), &command, 1) == 1) sent_ = mode;
}

supervisor::Journal Supervised::ReadJournal() const {
  return supervisor::ParseJournal(ReadFile(folder_.journal(), 16 * kMiB).value_or(""));
}

void Supervised::CleanUp() {
  if (child_ != 0) Reap(std::exchange(child_, 0));
  if (ReadJournal().done) return;
  const absl::Time deadline = SteadyNow() + absl::Seconds(10);
  while (supervisor::KillMarked(folder_.mark()) > 0 && SteadyNow() < deadline) {
    absl::SleepFor(absl::Milliseconds(10));
  }
}

v1::Failure FailureOf(const supervisor::RankExit& exit) {
  v1::Failure failure;
  failure.set_exit_code(exit.code);
  failure.set_message(
      exit.signal == 0
          ? absl::StrCat("rank ", exit.rank, " exited with code ", exit.code)
          : absl::StrCat("rank ", exit.rank, " was killed by signal ", exit.signal, " (",
                         exit.signal == SIGKILL ? "SIGKILL" : ::strsignal(exit.signal), ")"));
  return failure;
}

}  // namespace muster
