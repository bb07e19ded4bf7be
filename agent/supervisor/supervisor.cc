#include "agent/supervisor/supervisor.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <algorithm>
#include <chrono>
#include <csignal>
#include <cstring>

#include "agent/supervisor/background.h"
#include "agent/supervisor/children.h"
#include "agent/supervisor/output.h"
#include "agent/supervisor/process_tree.h"
#include "agent/supervisor/shell.h"
#include "agent/supervisor/shutdown.h"
#include "common/jobs/log_frame.h"

namespace muster::supervisor {
namespace {

using Clock = std::chrono::steady_clock;

// Not every death among the descendants sends a SIGCHLD here.
constexpr int kRecheckMs = 20;
// A walk through /proc grows with the ranks, so the pause after it does too.
constexpr int kPausesPerWalk = 10;
constexpr int kIdleMs = FolderWatch::kInterval.count();
// For a container to go away once its ranks are dead.
constexpr std::chrono::seconds kTeardownTime(15);

void Record(std::string_view line) {
  // Nobody could be told of a failure; the agent treats a journal without its end as one.
  [[maybe_unused]] const ssize_t written = ::write(kJournalFd, line.data(), line.size());
}

void RecordWithTime(std::string_view line) {
  const auto now = std::chrono::system_clock::now().time_since_epoch();
  Record(TimeLine(now / std::chrono::microseconds(1)).append(line));
}

// The plan of the supervisor outside the container.
Plan RuntimePlan(const Plan& plan) {
  return {.grace_ms = plan.grace_ms,
          .lock_count = plan.lock_count,
          .workdir = "/",
          .command = plan.runtime_command,
          .environment = plan.runtime_environment,
          .ranks = {{plan.ranks.front().number}},
          .log_limit_kib = plan.log_limit_kib,
          .exec_socket = plan.exec_socket,
          .account = plan.account};
}

class Supervisor {
 public:
  Supervisor(Plan plan, Place place, Standbys& standbys, std::optional<FolderWatch> folder)
      : plan_(place == Place::kOutside ? RuntimePlan(plan) : plan),
        place_(place),
        log_(kLogFd, int64_t{plan.log_limit_kib} * 1024),
        standbys_(standbys),
        folder_(std::move(folder)) {
    standbys_.Begin(plan_);
    for (const int fd : {kLogFd, kJournalFd}) ::fcntl(fd, F_SETFD, FD_CLOEXEC);
    // Reserved now, so that the end can be recorded on a disk that the job has filled.
    ::fallocate(kJournalFd, FALLOC_FL_KEEP_SIZE, 0, 4096 + 64 * std::ssize(plan.ranks));
    sigset_t handled;
    ::sigemptyset(&handled);
    for (const int signal : {SIGCHLD, SIGTERM, SIGINT, SIGHUP, SIGPIPE, SIGCONT})
      ::sigaddset(&handled, signal);
    ::sigprocmask(SIG_BLOCK, &handled, nullptr);
    signals_ = Fd(::signalfd(-1, &handled, SFD_CLOEXEC | SFD_NONBLOCK));
    if (place != Place::kOutside) {
      ::prctl(PR_SET_CHILD_SUBREAPER, 1);  // Daemonised processes come back as its children.
      listener_ = ListenForExec(plan_.exec_socket);
      return;
    }
    // A runtime leaves helpers running for its next container, which must not hold the GPUs.
    for (int i = 0; i < plan.lock_count; ++i) ::fcntl(kFirstLockFd + i, F_SETFD, FD_CLOEXEC);
    plan.runtime_command.clear();
    plan.runtime_environment.clear();
    plan.lock_count = 0;
    plan.account.reset();
    for_inside_ = EncodeExecFrame({ExecFrame::kStart, EncodePlan(plan)});
  }

  // Returns whether it stays for the job's next attempt.
  bool Run() {
    if (place_ != Place::kInside) Record(kStartedLine);
    if (place_ != Place::kOutside) WriteShellFiles(plan_);
    for (const Plan::Rank& rank : plan_.ranks) {
      if (!deadline_) Start(rank);
    }
    for (;;) {
      const bool has_processes = IsTerminationPending() || HasLiveRank();
      const auto linger_ms = static_cast<int>(shutdown_.TimeToLinger().count());
      if (has_processes ? deadline_ && Clock::now() >= *deadline_ : linger_ms == 0) break;
      log_.WriteSamples(/*is_last=*/false);
      const int usual_ms =
          background_.IsFollowing() ? background_.TimeoutMs() : standbys_.TimeoutMs(kIdleMs);
      const int wait_ms = !has_processes             ? linger_ms
                          : deadline_ || settled_at_ ? kRecheckMs
                                                     : usual_ms;
      WaitForEvents(shutdown_.IsInDoubt() ? kRecheckMs : wait_ms);
      if (shutdown_.TakeConfirmation()) ShutDown();
      LookAtBackground();
      KeepStandbys();
      if (settled_at_ && Clock::now() >= *settled_at_) Terminate();
      if (folder_ && folder_->IsLost()) Terminate();
      if (owes_sigterm_ && shutdown_.TakeDutyToSignal(grace())) SignalRanks();
    }
    if (HasLiveRank()) Record(kKilledLine);
    listener_.Close();
    to_inside_.Close();
    if (!deadline_ && !settled_at_) standbys_.EndAll();  // It has succeeded.
    while (ReapChildren() && KillDescendants()) WaitForEvents(kRecheckMs);
    for (Rank& rank : ranks_) {
      if (rank.is_in_background) Exited({rank.number, 128 + SIGKILL, SIGKILL});
      while (CopyOutput(rank)) continue;
      log_.Write(rank.number, rank.masker.Flush());
    }
    log_.WriteSamples(/*is_last=*/true);
    for (const std::string& command : background_.idle()) Record(EndedIdleLine(command));
    if (log_.error() != 0) Record(LogErrorLine(log_.error()));
    for (int i = 0; i < plan_.lock_count; ++i) ::close(kFirstLockFd + i);
    // After the next boot, only this word lets the job go on from what it has just saved.
    if (flushes_at_end_ && ::syncfs(kJournalFd) == 0) Record(kFlushedLine);
    if (!standbys_.empty()) Record(kStaysLine);
    if (place_ != Place::kInside) Record(kDoneLine);
    if (flushes_at_end_) ::fdatasync(kJournalFd);
    return !standbys_.empty();
  }

 private:
  struct Rank {
    int number;
    pid_t process;  // 0 once it has exited.
    Fd output;
    Masker masker;
    bool is_in_background = false;  // It lasts as long as what its command has left running.
  };

  Fd OpenInput() {
    int ends[2] = {-1, -1};
    if (place_ != Place::kOutside || ::pipe2(ends, O_CLOEXEC) != 0) {
      return Fd(::open("/dev/null", O_RDONLY | O_CLOEXEC));
    }
    to_inside_ = Fd(ends[1]);
    ::fcntl(ends[1], F_SETFL, O_NONBLOCK);
    return Fd(ends[0]);
  }

  void Start(const Plan::Rank& rank) {
    const Fd input = OpenInput();
    standbys_.Offer(rank.number);
    int ends[2] = {-1, -1};
    const pid_t self = ::getpid();
    const pid_t child = ::pipe2(ends, O_CLOEXEC) == 0 ? ::fork() : -1;
    if (child == 0) {
      MarkAsRank(plan_.environment);
      // A runtime would pass it on to all in its container, and so to what `muster exec` runs.
      if (place_ != Place::kOutside) MarkWithRankNumber(rank.number);
      Become(plan_, rank, {input.get(), ends[1], ends[1]}, self);
      const auto command = place_ == Place::kOutside ? plan_.command : PrepareCommand(plan_);
      standbys_.Ask(rank.number, command);
      Execute(command);
    }
    if (child < 0) {
      log_.Write(rank.number,
                 std::string("muster: cannot start a process: ") + ::strerror(errno) + "\n");
      return Exited({.rank = rank.number, .code = 126});
    }
    ::close(ends[1]);
    ::fcntl(ends[0], F_SETFL, O_NONBLOCK);
    background_.Started(rank.number, child);
    ranks_.push_back({rank.number, child, Fd(ends[0]), Masker(plan_.secrets)});
  }

  const Plan::Rank& PlanOf(const Rank& rank) const {
    return *std::ranges::find(plan_.ranks, rank.number, &Plan::Rank::number);
  }

  void KeepStandbys() {
    if (!plan_.standby || deadline_ || settled_at_) return;
    for (const Rank& rank : ranks_) {
      if (rank.process != 0) standbys_.Keep(PlanOf(rank), rank.process);
    }
  }

  // For a rank whose first process has just been reaped. Returns whether a fork takes its place.
  bool StartWarm(Rank& rank) {
    const pid_t fork = standbys_.TakeFork(PlanOf(rank));
    if (fork == 0) return false;
    background_.Reaped(std::exchange(rank.process, fork));
    background_.Started(rank.number, fork);
    if (deadline_) termination_.Start({fork});
    return true;
  }

  void AcceptExec() {
    const Fd connection(::accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC));
    const pid_t self = ::getpid();
    if (!connection.valid() || ::fork() != 0) return;
    // Whoever reads the control FIFO is taken for the supervisor.
    ::dup2(Fd(::open("/dev/null", O_RDONLY | O_CLOEXEC)).get(), kControlFd);
    listener_.Close();
    ServeExec(plan_, connection.get(), self);
  }

  bool HasLiveCommand() const { return std::ranges::any_of(ranks_, &Rank::process); }
  bool HasLiveRank() const { return HasLiveCommand() || background_.IsFollowing(); }

  std::chrono::milliseconds grace() const { return std::chrono::milliseconds(plan_.grace_ms); }

  // A shell dies of SIGTERM at once, while the trainer that it started is still saving.
  bool IsTerminationPending() {
    const Clock::time_point start = Clock::now();
    if (HasLiveRank() && start < walk_due_) return true;
    const bool is_pending = termination_.IsPending(::getpid());
    walk_due_ = start + kPausesPerWalk * (Clock::now() - start);
    return is_pending;
  }

  void WaitForEvents(int timeout_ms) {
    enum { kSignals, kControl, kListener, kInside, kFirstRank };
    std::vector<pollfd> polled = {{signals_.get(), POLLIN, 0},
                                  {has_control_ ? kControlFd : -1, POLLIN, 0},
                                  {listener_.get(), POLLIN, 0},
                                  {for_inside_.empty() ? -1 : to_inside_.get(), POLLOUT, 0}};
    for (const Rank& rank : ranks_) polled.push_back({rank.output.get(), POLLIN, 0});
    ::poll(polled.data(), polled.size(), timeout_ms);
    for (size_t i = 0; i < ranks_.size(); ++i) {
      if (polled[kFirstRank + i].revents != 0) CopyOutput(ranks_[i]);
    }
    if (polled[kListener].revents != 0) AcceptExec();
    if (polled[kInside].revents != 0) {
      const ssize_t written = ::write(to_inside_.get(), for_inside_.data(), for_inside_.size());
      for_inside_.erase(0, written >= 0 ? written : errno == EAGAIN ? 0 : for_inside_.size());
    }
    if (polled[kSignals].revents == 0 && polled[kControl].revents == 0) return;
    // Before the reaping, since a shutdown has signalled the ranks too.
    for (signalfd_siginfo info; ::read(signals_.get(), &info, sizeof info) > 0;) {
      if (shutdown_.Take(info)) ShutDown();
    }
    // Before the command, so that a rank that ended by itself does not count as signalled.
    ReapChildren();
    LookAtBackground();
    char command = 0;
    if (polled[kControl].revents != 0 && ::read(kControlFd, &command, 1) == 0) {
      has_control_ = false;
      command = kKill;
    }
    if (command == kTerminate) Terminate();
    if (command == kKill) Kill();
    if (command == kGiveMoreTime) GiveMoreTime();
    if (command == kFlushAtEnd) flushes_at_end_ = true;
  }

  // Returns whether any child is left.
  bool ReapChildren() {
    for (;;) {
      // Left a zombie for now, since /proc then still says what it was.
      siginfo_t info = {};
      if (::waitid(P_ALL, 0, &info, WEXITED | WNOHANG | WNOWAIT) != 0) return false;
      if (info.si_pid == 0) return true;
      const int signal = info.si_code == CLD_EXITED ? 0 : info.si_status;
      const int code = signal != 0 ? 128 + signal : info.si_status;
      const auto rank = std::ranges::find(ranks_, info.si_pid, &Rank::process);
      if (rank == ranks_.end() && !standbys_.Includes(info.si_pid)) {
        background_.NoteExit(info.si_pid, code, signal);
      }
      rusage used = {};
      ::wait4(info.si_pid, nullptr, 0, &used);
      standbys_.NoteExit(info.si_pid, signal);
      if (rank == ranks_.end() || StartWarm(*rank)) continue;
      CommandEnded(*rank, {rank->number, code, signal}, used);
    }
  }

  void CommandEnded(Rank& rank, const RankExit& exit, const rusage& used) {
    background_.Reaped(std::exchange(rank.process, 0));
    CopyRemainingOutput(rank);
    if (exit.code != 0 || deadline_ || place_ == Place::kOutside) return Exited(exit);
    const auto seconds = [](timeval time) {
      return static_cast<double>(time.tv_sec) + static_cast<double>(time.tv_usec) / 1e6;
    };
    rank.is_in_background = true;
    background_.Follow(rank.number, seconds(used.ru_utime) + seconds(used.ru_stime));
  }

  void LookAtBackground() {
    for (const Background::End& end : background_.Look(!HasLiveCommand() && !deadline_)) {
      Rank& rank = *std::ranges::find(ranks_, end.exit.rank, &Rank::number);
      rank.is_in_background = false;
      CopyRemainingOutput(rank);
      log_.Write(rank.number, rank.masker.Add(end.error_output));
      Exited(end.exit);
    }
    if (const auto notice = HasLiveCommand() ? std::nullopt : background_.TakeNotice()) {
      log_.Write(notice->first, notice->second);
    }
  }

  // They precede its exit. Bounded, since its children may go on writing.
  void CopyRemainingOutput(Rank& rank) {
    for (int reads = 0; reads < 16 && CopyOutput(rank); ++reads) continue;
  }

  void Exited(const RankExit& exit) {
    RecordWithTime(ExitLine(exit));
    if (!deadline_) shutdown_.NoteExit(exit);
    if (exit.code == 0 || settled_at_) return;
    // That is how an exception ends, and a C++ one aborts. In a shutdown the others need no signal.
    if (exit.code != 1 && exit.signal != SIGABRT && !EndedOnRequest(exit)) return Terminate();
    settled_at_ = Clock::now() + std::chrono::milliseconds(kSettleMs);
  }

  void Terminate() {
    if (deadline_) return;
    const Clock::time_point end = Clock::now() + grace();
    if (place_ == Place::kOutside) {
      for_inside_ += kTerminate;
      return HasContainerStarted() ? EndAt(end + kTeardownTime) : Kill();
    }
    EndAt(end);
    SignalRanks();
    // The grace counts from the signal, and this process may have been stopped on its way there.
    deadline_ = Clock::now() + grace();
  }

  void SignalRanks() {
    if (ParseJournal(ReadWhole(kJournalFd)).delivered) {
      // By the agent, while this process was unresponsive. A second signal could break off a save.
      standbys_.EndAll();
      termination_.Await(Descendants(::getpid()));
    } else {
      std::vector<pid_t> commands;
      for (const Rank& rank : ranks_) {
        if (rank.process != 0) commands.push_back(rank.process);
      }
      termination_.Start(std::move(commands));
      termination_.StartAmong(background_.Roots());
    }
    Record(kDeliveredLine);
  }

  void ShutDown() {
    RecordWithTime(std::string(kShutDownLine).append(kSignalledLine));
    flushes_at_end_ = true;
    standbys_.EndAll();
    if (place_ == Place::kOutside) return Terminate();
    owes_sigterm_ = !deadline_;
    EndAt(Clock::now() + grace());
    termination_.Await(Descendants(::getpid()));
  }

  void GiveMoreTime() {
    if (!deadline_ || is_killing_) return;
    const bool is_outside = place_ == Place::kOutside;
    if (is_outside) for_inside_ += kGiveMoreTime;
    const Clock::time_point end = Clock::now() + std::chrono::seconds(kMoreTimeSeconds);
    deadline_ = std::max(*deadline_, is_outside ? end + kTeardownTime : end);
  }

  void Kill() {
    is_killing_ = true;
    if (place_ != Place::kOutside) return EndAt(Clock::now());
    EndAt(Clock::now() + kTeardownTime);
    to_inside_.Close();
    // It may be pulling the image.
    if (!HasContainerStarted() && HasLiveCommand()) ::kill(ranks_.front().process, SIGTERM);
  }

  bool HasContainerStarted() const { return ::access(plan_.exec_socket.c_str(), F_OK) == 0; }

  void EndAt(Clock::time_point deadline) {
    if (!deadline_ && HasLiveRank()) RecordWithTime(kSignalledLine);
    deadline_ = std::min(deadline, deadline_.value_or(deadline));
  }

  // False if only standbys are left, or processes of another user, which waiting would not end.
  bool KillDescendants() const {
    int killed = 0;
    int spared = 0;
    for (const pid_t process : Descendants(::getpid())) {
      ++(standbys_.Includes(process) || (::kill(process, SIGKILL) != 0 && errno == EPERM) ? spared
                                                                                          : killed);
    }
    return killed > 0 || spared == 0;
  }

  // Returns whether there may be more.
  bool CopyOutput(Rank& rank) {
    char data[kMaxLogFrameBytes];
    const ssize_t size = ::read(rank.output.get(), data, sizeof data);
    if (size == 0) rank.output.Close();
    if (size > 0) log_.Write(rank.number, rank.masker.Add({data, static_cast<size_t>(size)}));
    return size > 0;
  }

  const Plan plan_;
  const Place place_;
  LogWriter log_;
  Standbys& standbys_;
  std::optional<FolderWatch> folder_;
  Fd signals_;
  Fd listener_;
  bool has_control_ = true;
  Fd to_inside_;
  std::string for_inside_;
  std::vector<Rank> ranks_;
  std::optional<Clock::time_point> deadline_;    // For SIGKILL.
  std::optional<Clock::time_point> settled_at_;  // For SIGTERM, after a failure.
  Termination termination_;
  Clock::time_point walk_due_;
  Shutdown shutdown_;
  bool owes_sigterm_ = false;  // Unless the shutdown has sent it.
  bool is_killing_ = false;
  bool flushes_at_end_ = false;
  Background background_{plan_};
};

}  // namespace

std::string ReadWhole(int fd) {
  struct stat info = {};
  std::string bytes(::fstat(fd, &info) == 0 ? info.st_size : 0, '\0');
  return ::pread(fd, bytes.data(), bytes.size(), 0) == info.st_size ? bytes : "";
}

bool Supervise(Plan plan, Place place, Standbys& standbys, std::optional<FolderWatch> folder) {
  return Supervisor(std::move(plan), place, standbys, std::move(folder)).Run();
}

}  // namespace muster::supervisor
