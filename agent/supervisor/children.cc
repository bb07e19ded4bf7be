#include "agent/supervisor/children.h"

#include <fcntl.h>
#include <grp.h>
#include <linux/keyctl.h>
#include <poll.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <algorithm>
#include <csignal>
#include <cstdio>
#include <cstdlib>

#include "agent/supervisor/oom_score.h"
#include "agent/supervisor/output.h"
#include "agent/supervisor/variables.h"
#include "common/os/exec_words.h"

namespace muster::supervisor {
namespace {

// What is typed must show, even if it looks like the start of a secret.
constexpr int kEchoDelayMs = 50;

void DieWith(pid_t parent) {
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (::getppid() != parent) ::_exit(1);
}

// For good.
bool GiveUpRoot(const UnixIds& account) {
  if (::setresgid(account.gid, account.gid, account.gid) != 0 ||
      ::setresuid(account.uid, account.uid, account.uid) != 0 || ::setuid(0) == 0) {
    return false;
  }
  // Root's keyring, which may hold its Kerberos tickets, would stay open to whoever inherits it.
  ::syscall(SYS_keyctl, KEYCTL_JOIN_SESSION_KEYRING, nullptr);
  return true;
}

// Over the supervisor's own, which is empty but in a container, where it is the image's.
void SetEnvironment(const Plan& plan, const Plan::Rank& rank) {
  const RankVariables variables = VariablesOf(plan, rank, environ);
  if (!variables.too_long.empty()) {
    ::dprintf(STDERR_FILENO,
              "muster: cannot expand env.%s: a value may have %zu KiB, and all of `env` may grow "
              "by %zu KiB; write $$ for a dollar that is only text\n",
              variables.too_long.c_str(), kMaxVariableBytes / 1024, kMaxGrowthBytes / 1024);
    ::_exit(126);
  }
  for (const auto& [name, value] : variables.values) ::setenv(name.c_str(), value.c_str(), 1);
}

// Carries one command's streams over the connection, until it exits or the caller hangs up.
class Session {
 public:
  Session(const Plan& plan, int connection)
      : plan_(plan),
        connection_(connection),
        outputs_{{{ExecFrame::kOutput, Masker(plan.secrets)},
                  {ExecFrame::kErrors, Masker(plan.secrets)}}} {}

  void Run() {
    // Landlock does not keep another job from this socket, but it does from the file with the key.
    if (!plan_.exec_key.empty() &&
        ReadExecFrame(connection_).value_or(ExecFrame()).data != plan_.exec_key) {
      return;
    }
    const std::optional<ExecFrame> first = ReadExecFrame(connection_);
    const std::optional<ExecStart> start = first ? DecodeExecStart(first->data) : std::nullopt;
    sigset_t exits;
    ::sigemptyset(&exits);
    ::sigaddset(&exits, SIGCHLD);
    const Fd exited(::signalfd(-1, &exits, SFD_CLOEXEC | SFD_NONBLOCK));
    if (!start || !Start(*start)) return;
    int status = 0;
    while (::waitpid(child_, &status, WNOHANG) == 0) {
      if (!Pump(exited)) return void(::kill(-child_, SIGHUP));
    }
    for (Output& output : outputs_) {
      // Bounded, since something that it left running may go on writing.
      for (int reads = 0; reads < 64 && Copy(output); ++reads) continue;
      Send(output.kind, output.masker.Flush());
    }
    Send(ExecFrame::kExit,
         std::to_string(WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status)));
  }

 private:
  struct Output {
    char kind;
    Masker masker;
    Fd fd;
  };

  // The command's ends go into `theirs`.
  bool OpenStreams(std::array<Fd, 3>& theirs) {
    if (is_terminal_) {
      input_ = Fd(::posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC));
      if (!input_.valid() || ::unlockpt(input_.get()) != 0) return false;
      outputs_[0].fd = Fd(::fcntl(input_.get(), F_DUPFD_CLOEXEC, 0));
      for (Fd& end : theirs)
        end = Fd(::open(::ptsname(input_.get()), O_RDWR | O_NOCTTY | O_CLOEXEC));
      return theirs[2].valid();
    }
    for (int i = 0; i < 3; ++i) {
      int ends[2];
      if (::pipe2(ends, O_CLOEXEC) != 0) return false;
      theirs[i] = Fd(ends[i == 0 ? 0 : 1]);
      (i == 0 ? input_ : outputs_[i - 1].fd) = Fd(ends[i == 0 ? 1 : 0]);
    }
    return true;
  }

  bool Start(const ExecStart& start) {
    is_terminal_ = !start.size.empty();
    std::array<Fd, 3> theirs;
    if (!OpenStreams(theirs)) return false;
    for (const Fd* fd : {&input_, &outputs_[0].fd, &outputs_[1].fd}) {
      ::fcntl(fd->get(), F_SETFL, O_NONBLOCK);
    }
    Resize(start.size);
    // A launcher's ranks share the environment of the one process that Muster started.
    Plan::Rank rank = plan_.ranks.front();
    for (const Plan::Rank& candidate : plan_.ranks) {
      if (candidate.number == start.rank) rank = candidate;
    }
    if (!start.term.empty()) rank.environment.push_back("TERM=" + start.term);
    std::vector<std::string> command = start.command;
    if (command.empty()) command = {::access("/bin/bash", X_OK) == 0 ? "/bin/bash" : "/bin/sh"};
    const pid_t self = ::getpid();
    child_ = ::fork();
    if (child_ != 0) return child_ > 0;
    ::setsid();
    if (is_terminal_) ::ioctl(theirs[0].get(), TIOCSCTTY, 0);
    Become(plan_, rank, {theirs[0].get(), theirs[1].get(), theirs[2].get()}, self);
    Execute(command);
  }

  void Resize(const std::string& size) const {
    winsize window = {};
    const size_t space = size.find(' ');
    if (!is_terminal_ || space == std::string::npos) return;
    window.ws_row = static_cast<uint16_t>(std::strtol(size.c_str(), nullptr, 10));
    window.ws_col = static_cast<uint16_t>(std::strtol(&size[space], nullptr, 10));
    ::ioctl(input_.get(), TIOCSWINSZ, &window);
  }

  // False once the caller has gone.
  bool Pump(const Fd& exited) {
    const int16_t wanted = unread_.empty() ? POLLIN : 0;
    pollfd polled[] = {{connection_, wanted, 0},
                       {unread_.empty() ? -1 : input_.get(), POLLOUT, 0},
                       {outputs_[0].fd.get(), POLLIN, 0},
                       {outputs_[1].fd.get(), POLLIN, 0},
                       {exited.get(), POLLIN, 0}};
    const int timeout_ms = is_terminal_ && std::exchange(may_hold_echo_, false) ? kEchoDelayMs : -1;
    if (::poll(polled, std::size(polled), timeout_ms) == 0) {
      Send(ExecFrame::kOutput, outputs_[0].masker.Flush());
    }
    if ((polled[0].revents & (POLLHUP | POLLERR)) != 0) return false;
    for (signalfd_siginfo info; ::read(exited.get(), &info, sizeof info) > 0;) continue;
    for (Output& output : outputs_) Copy(output);
    may_hold_echo_ = std::ranges::any_of(polled, &pollfd::revents);
    if (polled[1].revents != 0) {
      const ssize_t written = ::write(input_.get(), unread_.data(), unread_.size());
      unread_.erase(0, written >= 0 ? written : errno == EAGAIN ? 0 : unread_.size());
    }
    return polled[0].revents == 0 || TakeFrame();
  }

  bool TakeFrame() {
    const std::optional<ExecFrame> frame = ReadExecFrame(connection_);
    if (!frame) return false;
    if (frame->kind == ExecFrame::kInput && input_.valid()) unread_ = frame->data;
    if (frame->kind == ExecFrame::kResize) Resize(frame->data);
    if (frame->kind == ExecFrame::kEndOfInput) {
      is_terminal_ ? void(unread_ = "\x04") : input_.Close();
    }
    return true;
  }

  // Returns whether there may be more.
  bool Copy(Output& output) {
    char data[32 * 1024];
    const ssize_t size = ::read(output.fd.get(), data, sizeof data);
    if (size == 0 || (size < 0 && errno != EAGAIN)) output.fd.Close();
    if (size > 0) Send(output.kind, output.masker.Add({data, static_cast<size_t>(size)}));
    return size > 0;
  }

  void Send(char kind, std::string data) const {
    if (!data.empty()) WriteExecFrame(connection_, {kind, std::move(data)});
  }

  const Plan& plan_;
  const int connection_;
  std::array<Output, 2> outputs_;
  Fd input_;
  std::string unread_;  // By the command.
  pid_t child_ = 0;
  bool is_terminal_ = false;
  bool may_hold_echo_ = false;
};

}  // namespace

bool Impersonate(const UnixIds& account) {
  return ::setgroups(account.groups.size(), account.groups.data()) == 0 &&
         ::setegid(account.gid) == 0 && ::seteuid(account.uid) == 0;
}

void JoinCgroups(const Plan::Rank& rank, pid_t process) {
  const std::string number = std::to_string(process);
  for (const std::string& group : rank.cgroups) {
    const Fd members(::open((group + "/cgroup.procs").c_str(), O_WRONLY | O_CLOEXEC));
    if (::write(members.get(), number.data(), number.size()) < 0) {
      ::dprintf(STDERR_FILENO, "muster: running without the limits of %s: %m\n", group.c_str());
    }
  }
}

void Become(const Plan& plan, const Plan::Rank& rank, std::array<int, 3> streams, pid_t parent) {
  DieWith(parent);
  ::setpgid(0, 0);  // A script's `kill 0` must not reach the supervisor.
  for (int i = 0; i < 3; ++i) ::dup2(streams[i], i);
  if (!plan.refusal.empty()) {
    ::dprintf(STDERR_FILENO, "muster: %s\n", plan.refusal.c_str());
    ::_exit(126);
  }
  if (plan.account && ::seteuid(0) != 0) ::_exit(126);
  SetOomScore(::getpid(), RanksOomScore());
  JoinCgroups(rank, 0);
  if (plan.account) {
    if (!GiveUpRoot(*plan.account)) {
      ::dprintf(STDERR_FILENO, "muster: cannot run as uid %u: %m\n", plan.account->uid);
      ::_exit(126);
    }
    DieWith(parent);  // A change of account undoes it.
  }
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
  SetEnvironment(plan, rank);
  // The hook notes the imports of a Python whose parent this is.
  if (plan.standby) ::setenv("MUSTER_SUPERVISOR", std::to_string(parent).c_str(), 1);
}

void Execute(std::vector<std::string> command) {
  const std::vector<char*> arguments = Pointers(command);
  ::execvp(arguments.front(), arguments.data());
  const bool is_missing = errno == ENOENT;
  ::dprintf(STDERR_FILENO, "muster: cannot run \"%s\": %m%s\n", arguments.front(),
            is_missing ? "; install it where the job runs, or give its path" : "");
  ::_exit(is_missing ? 127 : 126);
}

Fd ListenForExec(const std::string& socket_path) {
  ::unlink(socket_path.c_str());
  Fd listener = OpenExecSocket(socket_path, ::bind);
  if (::listen(listener.get(), 16) != 0) listener.Close();
  return listener;
}

void ServeExec(const Plan& plan, int connection, pid_t parent) {
  DieWith(parent);
  Session(plan, connection).Run();
  ::_exit(0);
}

}  // namespace muster::supervisor
