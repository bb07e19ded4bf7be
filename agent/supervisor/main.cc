// muster-supervisor owns one attempt's ranks on one node: their processes, their output and their
// exit codes. It depends on no other process, so agents can restart under running jobs.
#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <algorithm>
#include <chrono>
#include <csignal>
#include <cstdio>
#include <cstring>

#include "agent/supervisor/process_tree.h"
#include "agent/supervisor/protocol.h"
#include "common/logs/frame.h"
#include "common/os/fd.h"

namespace muster::supervisor {
namespace {

using Clock = std::chrono::steady_clock;

// Not every death among the descendants sends a SIGCHLD here.
constexpr int kRecheckMs = 20;

void Record(std::string_view line) {
  // Nobody could be told of a failure; the agent treats a journal without its end as one.
  [[maybe_unused]] const ssize_t written = ::write(kJournalFd, line.data(), line.size());
}

std::vector<char*> Pointers(std::initializer_list<std::vector<std::string>*> lists) {
  std::vector<char*> pointers;
  for (std::vector<std::string>* list : lists) {
    for (std::string& text : *list) pointers.push_back(text.data());
  }
  pointers.push_back(nullptr);
  return pointers;
}

[[noreturn]] void BecomeRank(Plan& plan, Plan::Rank& rank, int output, pid_t supervisor) {
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (::getppid() != supervisor) ::_exit(1);
  ::setpgid(0, 0);  // A script's `kill 0` must not reach the supervisor.
  ::dup2(::open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
  ::dup2(output, STDOUT_FILENO);
  ::dup2(output, STDERR_FILENO);
  cpu_set_t near = {};
  for (const int cpu : rank.cpus) CPU_SET(cpu, &near);
  if (!rank.cpus.empty()) ::sched_setaffinity(0, sizeof near, &near);
  sigset_t none;
  ::sigemptyset(&none);
  ::sigprocmask(SIG_SETMASK, &none, nullptr);
  if (::chdir(plan.workdir.c_str()) != 0) {
    ::dprintf(STDERR_FILENO, "muster: cannot enter %s: %m\n", plan.workdir.c_str());
    ::_exit(126);
  }
  std::vector<char*> environment = Pointers({&plan.environment, &rank.environment});
  environ = environment.data();
  ::execvp(plan.command.front().c_str(), Pointers({&plan.command}).data());
  const bool is_missing = errno == ENOENT;
  ::dprintf(STDERR_FILENO, "muster: cannot run \"%s\": %m%s\n", plan.command.front().c_str(),
            is_missing ? "; install it on the node, or give its path" : "");
  ::_exit(is_missing ? 127 : 126);
}

class Supervisor {
 public:
  explicit Supervisor(Plan plan) : plan_(std::move(plan)) {
    ::prctl(PR_SET_CHILD_SUBREAPER, 1);  // Daemonised processes come back as its children.
    for (const int fd : {kLogFd, kJournalFd}) ::fcntl(fd, F_SETFD, FD_CLOEXEC);
    // Reserved now, so that the end can be recorded on a disk that the job has filled.
    ::fallocate(kJournalFd, FALLOC_FL_KEEP_SIZE, 0, 4096 + 32 * std::ssize(plan_.ranks));
    sigset_t handled;
    ::sigemptyset(&handled);
    for (const int signal : {SIGCHLD, SIGTERM, SIGINT, SIGHUP}) ::sigaddset(&handled, signal);
    ::sigprocmask(SIG_BLOCK, &handled, nullptr);
    signals_ = Fd(::signalfd(-1, &handled, SFD_CLOEXEC | SFD_NONBLOCK));
  }

  void Run() {
    Record(kStartedLine);
    for (Plan::Rank& rank : plan_.ranks) {
      if (!deadline_) Start(rank);
    }
    // A shell dies of SIGTERM at once, while the trainer that it started is still saving.
    while ((termination_.IsPending(::getpid()) || HasLiveRank()) &&
           (!deadline_ || Clock::now() < *deadline_)) {
      WaitForEvents(deadline_ ? kRecheckMs : -1);
    }
    while (ReapChildren() && KillDescendants()) WaitForEvents(kRecheckMs);
    for (Rank& rank : ranks_) {
      while (CopyOutput(rank)) continue;
    }
    for (int i = 0; i < plan_.lock_count; ++i) ::close(kFirstLockFd + i);
    Record(kDoneLine);
  }

 private:
  struct Rank {
    int number;
    pid_t process;  // 0 once it has exited.
    Fd output;
  };

  void Start(Plan::Rank& rank) {
    int ends[2] = {-1, -1};
    const pid_t self = ::getpid();
    const pid_t child = ::pipe2(ends, O_CLOEXEC) == 0 ? ::fork() : -1;
    if (child == 0) BecomeRank(plan_, rank, ends[1], self);
    if (child < 0) {
      Log(rank.number, std::string("muster: cannot start a process: ") + ::strerror(errno) + "\n");
      return Exited({.rank = rank.number, .code = 126});
    }
    ::close(ends[1]);
    ::fcntl(ends[0], F_SETFL, O_NONBLOCK);
    ranks_.push_back({rank.number, child, Fd(ends[0])});
  }

  bool HasLiveRank() const { return std::ranges::any_of(ranks_, &Rank::process); }

  void WaitForEvents(int timeout_ms) {
    std::vector<pollfd> polled = {{signals_.get(), POLLIN, 0}, {kControlFd, POLLIN, 0}};
    for (const Rank& rank : ranks_) polled.push_back({rank.output.get(), POLLIN, 0});
    ::poll(polled.data(), polled.size(), timeout_ms);
    for (size_t i = 0; i < ranks_.size(); ++i) {
      if (polled[i + 2].revents != 0) CopyOutput(ranks_[i]);
    }
    if (polled[0].revents == 0 && polled[1].revents == 0) return;
    char command = 0;
    for (signalfd_siginfo info; ::read(signals_.get(), &info, sizeof info) > 0;) {
      if (info.ssi_signo != SIGCHLD) command = kTerminate;
    }
    ReapChildren();  // First, so that a rank that ended by itself does not count as signalled.
    if (polled[1].revents != 0 && ::read(kControlFd, &command, 1) != 1) return;
    if (command == kTerminate) Terminate();
    if (command == kKill) EndAt(Clock::now());
  }

  // Returns whether any child is left.
  bool ReapChildren() {
    int status = 0;
    pid_t child = 0;
    while ((child = ::waitpid(-1, &status, WNOHANG)) > 0) {
      const auto rank = std::ranges::find(ranks_, child, &Rank::process);
      if (rank == ranks_.end()) continue;
      rank->process = 0;
      const int signal = WIFSIGNALED(status) ? WTERMSIG(status) : 0;
      Exited({rank->number, signal != 0 ? 128 + signal : WEXITSTATUS(status), signal});
    }
    return child == 0;
  }

  void Exited(const RankExit& exit) {
    Record(ExitLine(exit));
    if (exit.code != 0) Terminate();
  }

  void Terminate() {
    if (deadline_) return;
    EndAt(Clock::now() + std::chrono::milliseconds(plan_.grace_ms));
    for (const Rank& rank : ranks_) {
      if (rank.process != 0) termination_.Start(rank.process);
    }
  }

  void EndAt(Clock::time_point deadline) {
    if (!deadline_ && HasLiveRank()) Record(kSignalledLine);
    deadline_ = std::min(deadline, deadline_.value_or(deadline));
  }

  // False if only processes of another user are left, which waiting would not end.
  static bool KillDescendants() {
    int killed = 0;
    int refused = 0;
    for (const pid_t process : Descendants(::getpid())) {
      ++(::kill(process, SIGKILL) != 0 && errno == EPERM ? refused : killed);
    }
    return killed > 0 || refused == 0;
  }

  // Returns whether there may be more.
  bool CopyOutput(Rank& rank) {
    char data[kMaxLogFrameBytes];
    const ssize_t size = ::read(rank.output.get(), data, sizeof data);
    if (size == 0) rank.output.Close();
    if (size > 0) Log(rank.number, {data, static_cast<size_t>(size)});
    return size > 0;
  }

  void Log(int rank, std::string_view data) {
    const auto now = std::chrono::system_clock::now().time_since_epoch();
    const LogFrameHeader header = {
        .rank = static_cast<uint32_t>(rank),
        .size = static_cast<uint32_t>(data.size()),
        .unix_micros = std::chrono::duration_cast<std::chrono::microseconds>(now).count()};
    // The rest of a frame that a full disk cut short goes first, or the log could not be read on.
    if (!Flush()) return;
    unwritten_.assign(reinterpret_cast<const char*>(&header), sizeof header).append(data);
    Flush();
  }

  bool Flush() {
    while (!unwritten_.empty()) {
      const ssize_t written = ::write(kLogFd, unwritten_.data(), unwritten_.size());
      if (written < 0) {
        if (!std::exchange(has_lost_output_, true)) Record(LogErrorLine(errno));
        return false;
      }
      unwritten_.erase(0, written);
    }
    return true;
  }

  Plan plan_;
  Fd signals_;
  std::vector<Rank> ranks_;
  std::optional<Clock::time_point> deadline_;  // For SIGKILL.
  Termination termination_;
  std::string unwritten_;
  bool has_lost_output_ = false;
};

std::optional<Plan> ReadPlan() {
  const Fd file(kPlanFd);
  struct stat info = {};
  if (::fstat(file.get(), &info) != 0) return std::nullopt;
  std::string bytes(info.st_size, '\0');
  if (::pread(file.get(), bytes.data(), bytes.size(), 0) != info.st_size) return std::nullopt;
  return DecodePlan(bytes);
}

}  // namespace
}  // namespace muster::supervisor

int main() {
  std::optional<muster::supervisor::Plan> plan = muster::supervisor::ReadPlan();
  if (!plan) {
    std::fputs("muster-supervisor is started by muster-agent; use `muster run`\n", stderr);
    return 2;
  }
  muster::supervisor::Supervisor(*std::move(plan)).Run();
  return 0;
}
