#include "agent/supervisor/standby/standbys.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/signalfd.h>
#include <sys/wait.h>

#include <algorithm>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <sstream>

#include "agent/supervisor/children.h"
#include "agent/supervisor/process_tree.h"
#include "agent/supervisor/shell.h"

namespace muster::supervisor {
namespace {

namespace fs = std::filesystem;
using Words = std::vector<std::string>;

constexpr std::chrono::seconds kLookInterval(1);
constexpr int kSilenceMs = 2000;  // Of a standby that is not working either.
constexpr int64_t kRoomForEach = int64_t{1} << 30;
// Above all the descriptors whose numbers an attempt fixes.
constexpr int kFirstKeptFd = 2 * kMostPassedFds;

Fd Raised(const Fd& fd) { return Fd(::fcntl(fd.get(), F_DUPFD_CLOEXEC, kFirstKeptFd)); }

std::pair<Fd, Fd> SocketPair() {
  int ends[2] = {-1, -1};
  ::socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends);
  return {Raised(Fd(ends[0])), Raised(Fd(ends[1]))};
}

// Empty if none comes in time.
std::string Receive(const Fd& socket, int timeout_ms) {
  pollfd polled = {socket.get(), POLLIN, 0};
  char text[1024];
  const ssize_t size = ::poll(&polled, 1, timeout_ms) > 0
                           ? ::recv(socket.get(), text, sizeof text, MSG_DONTWAIT)
                           : 0;
  return {text, static_cast<size_t>(std::max<ssize_t>(size, 0))};
}

// One that is still importing is ahead of a cold start, so it is worth the wait.
std::string AwaitAnswer(const Fd& socket, pid_t standby) {
  for (int64_t ticks = -1;;) {
    if (std::string answer = Receive(socket, kSilenceMs); !answer.empty()) return answer;
    const std::optional<ProcessStat> stat = ReadStat(standby);
    if (!stat) return "";
    const bool is_at_work = stat->state == 'R' || stat->state == 'D';
    if (std::exchange(ticks, stat->cpu_ticks) == stat->cpu_ticks && !is_at_work) return "";
  }
}

int64_t NumberIn(const char* file, std::string_view label) {
  std::ostringstream text;
  text << '\n' << std::ifstream(file).rdbuf();
  return NumberAfter(text.str(), label).value_or(0);
}

// Whether that much could be taken, and a twentieth of the memory would stay available.
bool HasRoomFor(int64_t bytes) {
  const int64_t all = NumberIn("/proc/meminfo", "\nMemTotal:") * 1024;
  if (NumberIn("/proc/meminfo", "\nMemAvailable:") * 1024 - bytes < all / 20) return false;
  // In a container, the top group has its limit.
  const int64_t limit = NumberIn("/sys/fs/cgroup/memory.max", "\n");
  return limit == 0 ||
         limit - NumberIn("/sys/fs/cgroup/memory.stat", "\nanon ") - bytes >= limit / 20;
}

// What the hook has noted of the process's imports. Invalid unless the command has led straight to
// that Python, since a standby runs the command again and a wrapper would repeat its work.
Fd RecordOf(pid_t process, const Plan& plan) {
  if (plan.script.empty()) {
    const Words words = ReadProcList(process, "cmdline");
    if (words.size() < plan.command.size()) return {};
    const auto program = words.end() - std::ssize(plan.command);  // After a shebang's words.
    if (fs::path(*program).filename() != fs::path(plan.command.front()).filename() ||
        !std::equal(program + 1, words.end(), plan.command.begin() + 1)) {
      return {};
    }
  } else if (!IsOnePythonCommand(plan.script)) {
    return {};
  }
  std::error_code error;
  for (fs::directory_iterator it("/proc/" + std::to_string(process) + "/fd", error), end; it != end;
       it.increment(error)) {
    std::error_code ignored;
    if (fs::read_symlink(*it, ignored).native().starts_with("/memfd:muster-imports")) {
      return Raised(Fd(::open(it->path().c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)));
    }
  }
  return {};
}

// This process as it is about to run `command`. _muster_standby/launch.py reads it.
Fd Describe(const Words& command) {
  std::error_code ignored;
  std::string text = std::to_string(::getpid()) + '\0' + fs::current_path(ignored).native() + '\0' +
                     std::to_string(command.size()) + '\0';
  for (const std::string& word : command) text += word + '\0';
  for (char** entry = environ; *entry != nullptr; ++entry) text.append(*entry).push_back('\0');
  const Fd file(::memfd_create("muster-launch", MFD_CLOEXEC));
  return ::write(file.get(), text.data(), text.size()) == std::ssize(text) ? Raised(file) : Fd();
}

bool IsChild(pid_t process) {
  siginfo_t info = {};
  return process > 0 && ::waitid(P_PID, process, &info, WEXITED | WNOHANG | WNOWAIT) == 0;
}

}  // namespace

Standbys::Standbys(Fd agent) : agent_(Raised(agent)) { agent.Close(); }

void Standbys::Begin(const Plan& plan) {
  plan_ = &plan;
  offers_.clear();
  started_.clear();
  looks_due_.clear();
  start_due_ = Clock::now() + std::chrono::milliseconds(plan.standby ? plan.standby->delay_ms : 0);
}

void Standbys::Keep(const Plan::Rank& rank, pid_t process) {
  const Clock::time_point now = Clock::now();
  if (!agent_.valid() || now < looks_due_[rank.number]) return;
  const bool is_wanted = !standbys_.contains(rank.number) && !started_.contains(rank.number) &&
                         !killed_.contains(rank.number) && now >= start_due_;
  if (!is_wanted && !standbys_.contains(rank.number)) return;
  looks_due_[rank.number] = now + kLookInterval;
  if (!HasAgent() || !HasRoomFor(0)) return EndAll();
  if (!is_wanted || !HasRoomFor(kRoomForEach * std::ssize(plan_->ranks))) return;
  if (const Fd record = RecordOf(process, *plan_); record.valid()) Start(rank, record);
}

int Standbys::TimeoutMs(int usual_ms) const {
  if (!agent_.valid()) return usual_ms;
  const auto left = std::chrono::ceil<std::chrono::milliseconds>(start_due_ - Clock::now());
  const std::chrono::milliseconds wait = left.count() > 0 ? left : kLookInterval;
  return static_cast<int>(std::min<int64_t>(wait.count(), usual_ms));
}

void Standbys::Start(const Plan::Rank& rank, const Fd& record) {
  started_.insert(rank.number);
  auto [own, theirs] = SocketPair();
  const pid_t self = ::getpid();
  const pid_t child = theirs.valid() ? ::fork() : -1;
  if (child > 0) standbys_[rank.number] = {child, std::move(own)};
  if (child != 0) return;
  for (int i = 0; i < plan_->lock_count; ++i) ::close(kFirstLockFd + i);
  MarkWithRankNumber(kStandbyNumber);
  Plan::Rank place = rank;
  place.cgroups = rank.standby_cgroups;
  // Python fits its streams to the kind of file that they are at its start.
  int output[2] = {-1, -1};
  if (::pipe2(output, O_CLOEXEC) != 0) ::_exit(1);
  Become(*plan_, place, {::open("/dev/null", O_RDONLY | O_CLOEXEC), output[1], output[1]}, self);
  // Without the library that stops it, this Python would run the script.
  if (::access(plan_->standby->preload.c_str(), R_OK) != 0) ::_exit(1);
  const Words command = PrepareCommand(*plan_);
  const Fd launch = Describe(command);
  std::string descriptors;
  for (const int fd : {theirs.get(), record.get(), launch.get()}) {
    ::fcntl(fd, F_SETFD, 0);
    descriptors += std::to_string(fd) + " ";
  }
  ::setenv("MUSTER_IS_STANDBY", descriptors.c_str(), 1);
  Execute(command);
}

void Standbys::NoteExit(pid_t process, int signal) {
  std::erase_if(standbys_, [&](const auto& entry) {
    if (entry.second.process == process && signal != 0) killed_.insert(entry.first);
    return entry.second.process == process;
  });
}

bool Standbys::Includes(pid_t process) const {
  return std::ranges::any_of(standbys_,
                             [&](const auto& entry) { return entry.second.process == process; });
}

void Standbys::EndAll() {
  for (const auto& [rank, standby] : standbys_) ::kill(standby.process, SIGKILL);
  standbys_.clear();
}

bool Standbys::HasAgent() {
  pollfd polled = {agent_.get(), 0, 0};
  if (::poll(&polled, 1, 0) > 0) agent_.Close();
  return agent_.valid();
}

void Standbys::Offer(int rank) {
  if (!standbys_.contains(rank)) return;
  auto [own, theirs] = SocketPair();
  offers_[rank] = {std::move(own), std::move(theirs)};
}

void Standbys::Ask(int rank, const Words& command) {
  if (!offers_.contains(rank)) return;
  const Standby& standby = standbys_.at(rank);
  const Fd& to_supervisor = offers_.at(rank).theirs;
  auto [own, theirs] = SocketPair();
  const Fd launch = Describe(command);
  std::vector<int> passed = {theirs.get(), to_supervisor.get(), launch.get(), 0, 1, 2};
  for (int i = 0; i < plan_->lock_count; ++i) passed.push_back(kFirstLockFd + i);
  const bool is_sent = SendDescriptors(standby.socket.get(), passed);
  theirs.Close();
  // The fork's pid, or why there is none.
  std::string answer = is_sent ? AwaitAnswer(own, standby.process) : "";
  if (std::strtol(answer.c_str(), nullptr, 10) > 0) {
    ::dprintf(STDERR_FILENO, "muster: warm start, from a standby interpreter\n");
    ::_exit(::send(to_supervisor.get(), answer.data(), answer.size(), MSG_NOSIGNAL) > 0 ? 0 : 126);
  }
  if (answer.empty()) {
    ::kill(standby.process, SIGKILL);  // It would hold the devices' locks, unread.
    answer = "the standby interpreter did not answer";
  }
  ::dprintf(STDERR_FILENO, "muster: cold start, because %s\n", answer.c_str());
}

pid_t Standbys::TakeFork(const Plan::Rank& rank) {
  const auto offer = offers_.extract(rank.number);
  if (offer.empty()) return 0;
  const Fd& socket = offer.mapped().own;
  const auto fork = static_cast<pid_t>(std::strtol(Receive(socket, 0).c_str(), nullptr, 10));
  // The number comes from the job's own code.
  if (!IsChild(fork) || Includes(fork)) return 0;
  if (!plan_->account || ::seteuid(0) == 0) JoinCgroups(rank, fork);
  if (plan_->account && ::seteuid(plan_->account->uid) != 0) ::_exit(126);
  ::send(socket.get(), "g", 1, MSG_NOSIGNAL | MSG_DONTWAIT);
  return fork;
}

bool Standbys::AwaitNextAttempt() {
  offers_.clear();
  // The agent takes this for the supervisor's exit.
  for (const int fd : {kLogFd, kJournalFd}) ::close(fd);
  ::dup2(Fd(::open("/dev/null", O_RDONLY | O_CLOEXEC)).get(), kControlFd);
  sigset_t ending;
  ::sigemptyset(&ending);
  for (const int signal : {SIGTERM, SIGINT, SIGHUP}) ::sigaddset(&ending, signal);
  Fd signals(::signalfd(-1, &ending, SFD_CLOEXEC));
  pollfd polled[] = {{agent_.get(), POLLIN, 0}, {signals.get(), POLLIN, 0}};
  TEMP_FAILURE_RETRY(::poll(polled, std::size(polled), -1));
  signals.Close();
  std::vector<Fd> received;
  if (polled[1].revents == 0) received = ReceiveDescriptors(agent_.get());
  for (Fd& fd : received) fd = Raised(fd);
  if (std::ssize(received) < kFirstLockFd - 2) {
    EndAll();
    while (::wait(nullptr) > 0) continue;
    return false;
  }
  // All but the standard output and error.
  for (int i = 0; i < std::ssize(received); ++i) ::dup2(received[i].get(), i == 0 ? 0 : i + 2);
  return ::send(agent_.get(), "y", 1, MSG_NOSIGNAL) == 1;
}

}  // namespace muster::supervisor
