#include "agent/attempt/ranks/supervisor_client.h"

#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <csignal>
#include <thread>

#include "absl/synchronization/notification.h"
#include "absl/time/clock.h"
#include "agent/attempt/launch/standby.h"
#include "agent/diagnosis/root_cause.h"
#include "agent/hardware/host.h"
#include "agent/supervisor/folder_watch.h"
#include "common/os/impersonation.h"
#include "common/os/process.h"
#include "common/os/signals.h"
#include "common/os/steady_clock.h"
#include "common/status/macros.h"
#include "common/text/units.h"

namespace muster {
namespace {

constexpr absl::Duration kCheckInterval = absl::Milliseconds(250);
// A supervisor that is stopped, or leaves a command unread, for this long is unresponsive.
constexpr absl::Duration kUnresponsiveTime = absl::Seconds(2);
// While the job is not to end, whoever has stopped it gets this long after the ranks' end.
constexpr absl::Duration kDebuggingTime = absl::Minutes(1);
// For one that is not unresponsive to clear up, which includes a container's teardown.
constexpr absl::Duration kClearingTime = absl::Seconds(30);
// A tracer or a frozen cgroup can hold back even SIGKILL.
constexpr absl::Duration kDyingTime = absl::Seconds(3);

// A child that is traced cannot be reaped until its tracer lets go.
void ReapInTime(pid_t child) {
  const auto is_reaped = std::make_shared<absl::Notification>();
  std::thread([=] {
    Reap(child);
    is_reaped->Notify();
  }).detach();
  is_reaped->WaitForNotificationWithTimeout(absl::Seconds(1));
}

}  // namespace

absl::StatusOr<SupervisorClient> SupervisorClient::Start(const AttemptFolder& folder,
                                                         supervisor::Plan plan,
                                                         std::vector<Fd> locks, Standby* standby) {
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
  SupervisorClient client(folder);
  ASSIGN_OR_RETURN(client.journal_file_, OpenFile(folder.journal(), O_RDWR | O_CREAT | O_APPEND));
  client.Record(absl::StrCat(supervisor::kPidNamespacePrefix, PidNamespace(), "\n"));
  ASSIGN_OR_RETURN(client.control_, OpenFile(folder.control(), O_WRONLY | O_NONBLOCK));

  SpawnOptions options = {.command = {SiblingProgram("muster-supervisor"), folder.own},
                          .descriptors = std::vector<int>(supervisor::kFirstLockFd, -1)};
  options.descriptors[supervisor::kControlFd] = control.get();
  options.descriptors[supervisor::kPlanFd] = plan_file.get();
  options.descriptors[supervisor::kLogFd] = log.get();
  options.descriptors[supervisor::kJournalFd] = client.journal_file_.get();
  for (const Fd& lock : locks) options.descriptors.push_back(lock.get());
  const RevertToSelf agent;  // The plan names the account.
  client.standby_ = standby;
  ASSIGN_OR_RETURN(client.child_,
                   standby != nullptr ? standby->StartSupervisor(plan, options) : Spawn(options));
  client.process_.emplace(client.child_, folder.own);
  locks.clear();
  return client;
}

SupervisorClient SupervisorClient::Adopt(const AttemptFolder& folder) {
  SupervisorClient client(folder);
  client.control_ = OpenFile(folder.control(), O_WRONLY | O_NONBLOCK).value_or(Fd());
  client.journal_file_ = OpenFile(folder.journal(), O_RDWR | O_APPEND).value_or(Fd());
  return client;
}

bool SupervisorClient::HasExited() const {
  return !control_.valid() || WaitForAny({fd()}, absl::ZeroDuration()).has_value();
}

void SupervisorClient::Stop(v1::StopMode mode) {
  if (mode <= sent_) return;
  const char command = mode == v1::STOP_MODE_KILL ? supervisor::kKill : supervisor::kTerminate;
  // Should the job have filled the FIFO, Enforce() sees to it.
  [[maybe_unused]] const ssize_t written = ::write(fd(), &command, 1);
  sent_ = mode;
  sent_at_ = SteadyNow();
}

void SupervisorClient::GiveMoreTime() const {
  // A supervisor that is behind would read an order to kill that much later.
  if (HasUnreadCommand()) return;
  [[maybe_unused]] const ssize_t written = ::write(fd(), &supervisor::kGiveMoreTime, 1);
}

void SupervisorClient::FlushAtEnd() const {
  [[maybe_unused]] const ssize_t written = ::write(fd(), &supervisor::kFlushAtEnd, 1);
}

void SupervisorClient::Enforce(absl::Duration grace) {
  const absl::Time now = SteadyNow();
  if (now < check_due_ || HasExited()) return;
  check_due_ = now + kCheckInterval;
  if (killed_at_) {
    if (now - *killed_at_ >= kDyingTime) control_.Close();
    return;
  }
  const bool is_ending = sent_ != v1::STOP_MODE_UNSPECIFIED;
  if (!process_ && (is_ending || !std::exchange(has_searched_, true))) {
    process_ = SupervisorProcess::Find(folder_.own);
  }
  const bool is_stopped = process_ && process_->IsStopped();
  if (is_stopped) process_->Signal(SIGCONT);
  const bool is_silent = is_stopped || HasUnreadCommand();
  unresponsive_since_ = is_silent ? std::optional(unresponsive_since_.value_or(now)) : std::nullopt;
  const bool is_unresponsive =
      now - unresponsive_since_.value_or(now) >= (is_ending ? kUnresponsiveTime : kDebuggingTime);
  if (is_unresponsive && process_ && process_->Descendants().empty()) return ForceKill(now);
  if (!is_ending) return;
  const bool may_save = sent_ == v1::STOP_MODE_TERMINATE;
  if (is_unresponsive && may_save) SignalRanks();
  // The grace counts from the signal, which a supervisor that is held up sends late.
  if (!delivered_at_ && ReadJournal().delivered) delivered_at_ = SteadyNow();
  const absl::Time due = may_save ? delivered_at_.value_or(sent_at_) + grace : sent_at_;
  if (now >= due + (is_unresponsive ? absl::ZeroDuration() : kClearingTime)) ForceKill(now);
}

void SupervisorClient::KillAndWait() {
  for (Stop(v1::STOP_MODE_KILL); !HasExited(); WaitForAny({fd()}, kCheckInterval)) Enforce();
}

bool SupervisorClient::HasUnreadCommand() const {
  int bytes = 0;
  return ::ioctl(fd(), FIONREAD, &bytes) == 0 && bytes > 0;
}

void SupervisorClient::SignalRanks() {
  if (!process_) return;
  // It stops each shell for a moment while it signals, and may have been held just then.
  process_->ContinueDescendants();
  if (termination_) {
    termination_->IsPending(process_->id());  // It passes the signal on to new orphans.
  } else if (const supervisor::Journal& journal = ReadJournal();
             !journal.delivered && !journal.shut_down) {
    Record(supervisor::kSignalledLine);
    termination_.emplace().StartAmong(process_->Children());
    Record(supervisor::kDeliveredLine);
  }
}

void SupervisorClient::ForceKill(absl::Time now) {
  killed_at_ = now;
  if (sent_ != v1::STOP_MODE_UNSPECIFIED) Record(supervisor::kSignalledLine);
  if (!process_) return;
  // First, while the supervisor still holds them all together.
  const std::vector<pid_t> left = process_->Descendants();
  if (!left.empty()) Record(supervisor::kKilledLine);
  for (const pid_t process : left) ::kill(process, SIGKILL);
  process_->Signal(SIGKILL);
}

void SupervisorClient::Record(std::string_view line) const {
  const std::string text = supervisor::TimeLine(absl::ToUnixMicros(absl::Now())).append(line);
  WriteAll(journal_file_, text, folder_.journal()).IgnoreError();
}

const supervisor::Journal& SupervisorClient::ReadJournal() const {
  struct stat info = {};
  if (::fstat(journal_file_.get(), &info) != 0 || info.st_size == journal_bytes_) return journal_;
  if (const auto text = ReadAt(journal_file_, 0, 16 * kMiB, folder_.journal()); text.ok()) {
    journal_bytes_ = std::ssize(*text);
    journal_ = supervisor::ParseJournal(*text);
  }
  return journal_;
}

bool SupervisorClient::IsJournalDeleted() const {
  return supervisor::IsDeleted(journal_file_.get());
}

void SupervisorClient::CleanUp() {
  if (standby_ != nullptr && ReadJournal().stays) standby_->Keep(std::exchange(child_, 0));
  if (child_ != 0) ReapInTime(std::exchange(child_, 0));
  if (ReadJournal().done) return;
  const absl::Time deadline = SteadyNow() + absl::Seconds(10);
  while (supervisor::KillMarked(folder_.mark()) > 0 && SteadyNow() < deadline) {
    absl::SleepFor(absl::Milliseconds(10));
  }
}

bool MayHaveLostWrites(const AttemptFolder& folder, const std::string& boot_id_at_launch) {
  return boot_id_at_launch != BootId() && !SupervisorClient::Adopt(folder).ReadJournal().flushed;
}

v1::Failure FailureOf(const supervisor::RankExit& exit) {
  v1::Failure failure;
  failure.set_rank(exit.rank);
  failure.set_exit_code(exit.code);
  failure.set_message(absl::StrCat("rank ", exit.rank, " ", DescribeExit(exit.code, exit.signal)));
  return failure;
}

}  // namespace muster
