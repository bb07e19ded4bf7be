#include "agent/supervisor/background.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <algorithm>
#include <cmath>
#include <csignal>
#include <sstream>

#include "agent/supervisor/output.h"
#include "agent/supervisor/process_tree.h"

namespace muster::supervisor {
namespace {

using namespace std::chrono_literals;
using Seconds = std::chrono::duration<double>;

// How many seconds a process may be idle, by what it is.
constexpr double kToolIdleLimit = 2;
constexpr double kScriptIdleLimit = 10;
constexpr double kFrameworkIdleLimit = 30;
constexpr double kConnectedIdleLimit = 60;
constexpr double kLastStepIdleLimit = 600;
constexpr double kTrainingIdleLimit = 6 * 3600;  // As for any idle rank.
constexpr double kLongestDelay = 600;

// Of a core: above what polling takes.
constexpr double kBusyShare = 0.1;
// A server may work in bursts for ever, as TensorBoard does when it reloads.
constexpr double kServerWeight = 0.2;
constexpr double kBusyBytesPerSecond = 1024 * 1024;
// A command that used less only started what it left behind.
constexpr double kOwnWorkSeconds = 0.5;

// What a command started this shortly before its end is no monitor of its work.
constexpr double kLastStepSeconds = 0.5;

constexpr size_t kCommandBytes = 100;
constexpr int64_t kErrorTailBytes = int64_t{16} * 1024;

std::string ValueOf(const Plan& plan, const std::string& name) {
  for (const std::string& entry : plan.environment) {
    if (entry.starts_with(name + "=")) return entry.substr(name.size() + 1);
  }
  return "";
}

bool HasChildren() {
  siginfo_t info = {};
  return ::waitid(P_ALL, 0, &info, WEXITED | WNOHANG | WNOWAIT) == 0;
}

bool IsPython(std::string_view name) { return name.starts_with("python") || name.ends_with(".py"); }

// Masked first, or the cut could leave half of a secret.
std::string CommandOf(const ProcessFacts& facts, const std::vector<std::string>& secrets) {
  std::string command;
  for (const std::string& word : ReadProcList(facts.id, "cmdline")) command += word + " ";
  Masker masker(secrets);
  command = masker.Add(command.empty() ? facts.name + " " : command);
  command += masker.Flush();
  command.erase(0, command.rfind('/', command.find(' ')) + 1);
  std::ranges::replace(command, '\n', ' ');
  return command.substr(0, std::min(command.size() - 1, kCommandBytes));
}

// In whole lines.
std::string EndOfFile(const std::string& path) {
  const Fd file(::open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
  const off_t start = std::max<off_t>(::lseek(file.get(), 0, SEEK_END) - kErrorTailBytes, 0);
  std::string text(kErrorTailBytes, '\0');
  text.resize(std::max<ssize_t>(::pread(file.get(), text.data(), text.size(), start), 0));
  if (start > 0) text.erase(0, std::min(text.find('\n'), text.size()));
  return text.empty() || text.ends_with('\n') ? text : text + "\n";
}

}  // namespace

Background::Background(const Plan& plan)
    : plan_(plan),
      master_port_(
          static_cast<int>(std::strtol(ValueOf(plan, "MASTER_PORT").c_str(), nullptr, 10))),
      events_file_(ValueOf(plan, "MUSTER_EVENTS")) {}

void Background::Started(int rank, pid_t command) {
  rank_by_group_[command] = rank;
  commands_.insert(command);
}

void Background::Follow(int rank, double cpu_seconds) {
  const Clock::time_point now = Clock::now();
  if (followed_.empty()) surveyed_at_ = now;
  followed_[rank] = cpu_seconds < kOwnWorkSeconds;
  command_ends_[rank] = followed_at_ = survey_due_ = now;
  quiet_since_ = std::max(quiet_since_, now);
}

void Background::NoteExit(pid_t process, int code, int signal) {
  survey_due_ = Clock::now();
  // These say that someone ended it on purpose.
  constexpr int kStops[] = {0, 128 + SIGHUP, 128 + SIGINT, 128 + SIGPIPE, 128 + SIGTERM};
  if (std::ranges::count(kStops, code) > 0) return;
  const std::optional<ProcessFacts> facts = ReadFacts(process);
  const std::optional<int> rank = facts ? RankOf(*facts) : std::nullopt;
  if (!facts || !rank) return;
  const auto seen = processes_.find(process);
  const Process ended = seen != processes_.end() ? seen->second : Process{.command = facts->name};
  const auto followed = followed_.find(*rank);
  const bool is_followed = followed != followed_.end();
  if (ended.IsServer() || (!is_followed && code == 128 + SIGKILL)) return;
  // The helpers of a trainer, such as its workers, may well fail once it has gone.
  const bool is_script = (IsPython(facts->name) && !facts->is_fork) || IsShell(facts->name);
  const bool was_put_there = facts->ignores_quit && (is_script || ended.has_framework);
  const bool is_all_there_is = is_followed && followed->second && !IsFilter(facts->name) &&
                               (facts->ignores_quit || !facts->is_fork || ended.has_framework);
  if (!was_put_there && !is_all_there_is && ended.work_seconds < kOwnWorkSeconds) return;
  failures_.try_emplace(*rank, End{{*rank, code, signal},
                                   EndOfFile(ended.error_file) + std::string(kFailureNote) +
                                       std::to_string(code) + ": " + ended.command + " &\n"});
}

int Background::TimeoutMs() const {
  if (followed_.empty()) return -1;
  const auto left = std::chrono::ceil<std::chrono::milliseconds>(survey_due_ - Clock::now());
  return static_cast<int>(std::max<int64_t>(left.count(), 0));
}

std::vector<Background::End> Background::Look(bool may_give_up) {
  const Clock::time_point now = Clock::now();
  if (followed_.empty() || now < survey_due_) return {};
  Survey(now);
  // Often at first, when a process is still becoming what it will be.
  survey_due_ = now + std::clamp<Clock::duration>((now - followed_at_) / 4, 2ms, 1s);
  std::vector<End> ends;
  std::erase_if(followed_, [&](const auto& entry) {
    const int rank = entry.first;
    const auto is_own = [&](const auto& process) { return process.second.rank == rank; };
    const auto failure = failures_.find(rank);
    if (failure == failures_.end() && std::ranges::any_of(processes_, is_own)) return false;
    ends.push_back(failure == failures_.end() ? End{{rank}} : failure->second);
    return true;
  });
  double idle_limit = 0;
  for (const auto& [id, process] : processes_)
    idle_limit = std::max(idle_limit, IdleLimitOf(process));
  if (!may_give_up || work_seconds_ >= kBusyShare * std::min(idle_limit, kFrameworkIdleLimit)) {
    quiet_since_ = std::max(quiet_since_, now);
    work_seconds_ = 0;
  } else if (Seconds(now - quiet_since_).count() >= idle_limit && failures_.empty()) {
    GiveUp(ends);
  }
  return ends;
}

std::vector<pid_t> Background::Roots() {
  if (followed_.empty()) return {};
  Survey(Clock::now());
  std::vector<pid_t> roots;
  for (const auto& [id, process] : processes_) {
    if (process.facts.parent == ::getpid()) roots.push_back(id);
  }
  return roots;
}

std::optional<std::pair<int, std::string>> Background::TakeNotice() {
  if (has_given_notice_ || followed_.empty() || processes_.empty() ||
      Seconds(Clock::now() - followed_at_).count() < 2 * kToolIdleLimit) {
    return std::nullopt;
  }
  has_given_notice_ = true;
  const auto work_of = [](const auto& entry) { return entry.second.work_seconds; };
  const Process& busiest = std::ranges::max_element(processes_, {}, work_of)->second;
  return std::pair(busiest.rank, "muster: the command has ended; waiting for `" + busiest.command +
                                     "`, which it left in the background\n");
}

std::optional<int> Background::RankOf(const ProcessFacts& facts) const {
  const auto group = rank_by_group_.find(facts.group);
  return group != rank_by_group_.end() ? group->second : RankNumberOf(facts.id);
}

// It spares each rank that has left nothing a walk through /proc. What a command leaves becomes the
// supervisor's child. Not every kernel lists those.
bool Background::MayHaveLeftAny() const {
  if (!HasChildren()) return false;
  const std::string list = "task/" + std::to_string(::getpid()) + "/children";
  std::istringstream children(ReadProcFile(::getpid(), list.c_str()));
  bool is_listed = false;
  for (pid_t child = 0; children >> child; is_listed = true) {
    if (!commands_.contains(child)) return true;
  }
  return !is_listed;
}

void Background::Survey(Clock::time_point now) {
  const double seconds = Seconds(now - std::exchange(surveyed_at_, now)).count();
  Sockets sockets(master_port_);
  std::map<pid_t, Process> before = std::exchange(processes_, {});
  for (const pid_t id : MayHaveLeftAny() ? Descendants(::getpid()) : std::vector<pid_t>()) {
    const std::optional<ProcessFacts> facts = ReadFacts(id);
    const std::optional<int> rank = facts ? RankOf(*facts) : std::nullopt;
    if (!facts || !rank || !followed_.contains(*rank)) continue;
    const auto old = before.find(id);
    Process& process = processes_[id];
    // What it used before the first look does not count.
    process = old != before.end() ? old->second
                                  : Process{*rank, *facts, facts->name, "", BytesMovedBy(id)};
    if (old == before.end()) {
      process.age_at_command_end =
          facts->age_seconds - Seconds(Clock::now() - command_ends_.at(*rank)).count();
    }
    // A zombie stays, so that its rank does not end before its status is known.
    if (!facts->is_zombie) Update(process, *facts, seconds, sockets);
  }
  if (now - followed_at_ < 1s) {
    for (const auto& [rank, only_started] : followed_) AllowForSleeps(rank, now);
  }
  struct stat events = {};
  if (::stat(events_file_.c_str(), &events) == 0 &&
      std::exchange(events_bytes_, events.st_size) != events.st_size) {
    quiet_since_ = std::max(quiet_since_, now);
  }
}

void Background::Update(Process& process, const ProcessFacts& facts, double seconds,
                        Sockets& sockets) {
  const int64_t bytes = BytesMovedBy(facts.id);
  const double moving =
      static_cast<double>(bytes - std::exchange(process.moved_bytes, bytes)) / kBusyBytesPerSecond;
  // On a crowded machine, a busy process spends most of its time in line for a core.
  const double running = facts.is_running && process.facts.is_running ? seconds : 0;
  double work = std::max({facts.cpu_seconds - process.facts.cpu_seconds, moving, running});
  process.facts = facts;
  process.has_framework = process.has_framework || HasFramework(facts.id);
  process.sockets = sockets.UseBy(facts.id);
  // A process that is just ending has neither any more.
  if (!ReadProcList(facts.id, "cmdline").empty()) process.command = CommandOf(facts, plan_.secrets);
  if (std::string file = ErrorFileOf(facts.id); !file.empty()) process.error_file = std::move(file);
  work = std::min(work, seconds) * (process.IsServer() ? kServerWeight : 1);
  process.work_seconds += work;
  work_seconds_ += work;
}

// For `(sleep 60; python train.py) &`. The later sleeps of a loop get no such allowance.
void Background::AllowForSleeps(int rank, Clock::time_point now) {
  for (const auto& [id, process] : processes_) {
    const auto parent = processes_.find(process.facts.parent);
    if (process.rank != rank || parent == processes_.end()) continue;
    const std::optional<double> sleep = SleepOf(id);
    const bool is_delay = followed_.at(rank) && !parent->second.facts.has_had_children;
    if (sleep && *sleep > 0 && *sleep <= (is_delay ? kLongestDelay : kScriptIdleLimit)) {
      quiet_since_ = std::max(quiet_since_,
                              now + std::chrono::duration_cast<Clock::duration>(Seconds(*sleep)));
    }
  }
}

double Background::IdleLimitOf(const Process& process) const {
  // It may be waiting for another node. Whether it hangs is judged as for any rank.
  if (process.has_framework && process.sockets.has_port && !process.facts.is_fork) return INFINITY;
  if (IsTheTraining(process)) return kTrainingIdleLimit;
  if (IsLastStep(process)) return kLastStepIdleLimit;
  if (process.sockets.is_connected && !process.sockets.listens) return kConnectedIdleLimit;
  if (process.has_framework) return kFrameworkIdleLimit;
  if (process.IsServer()) return kToolIdleLimit;
  // These have more to do than shows from outside.
  const std::string program = ProgramOf(process.facts.id);
  return IsPython(program) || IsShell(program) ? kScriptIdleLimit : kToolIdleLimit;
}

bool Background::IsTheTraining(const Process& process) const {
  const auto followed = followed_.find(process.rank);
  return process.has_framework && !process.sockets.listens && !process.facts.is_fork &&
         followed != followed_.end() && followed->second;
}

// As in `python train.py; python upload.py &`.
bool Background::IsLastStep(const Process& process) const {
  const ProcessFacts& facts = process.facts;
  if (!facts.ignores_quit || facts.is_fork || process.sockets.listens ||
      (!process.sockets.is_connected && !IsPython(ProgramOf(facts.id)))) {
    return false;
  }
  const Process* root = &process;
  // Bounded, since pids that were reused during a survey could make a circle.
  for (size_t i = 0; i < processes_.size() && processes_.contains(root->facts.parent); ++i) {
    root = &processes_.at(root->facts.parent);
    if (root->sockets.listens) return false;  // A server's helper.
  }
  return root->age_at_command_end < kLastStepSeconds;
}

void Background::GiveUp(std::vector<End>& ends) {
  for (const auto& [id, process] : processes_) {
    const bool is_work = IsTheTraining(process) || IsLastStep(process);
    if (is_work) {
      failures_.try_emplace(
          process.rank,
          End{{process.rank, 1},
              "muster: error: `" + process.command + "` was idle in the background for " +
                  (IsTheTraining(process) ? "6 hours" : "10 minutes") +
                  "; if it should be waited for longer, end the command with `wait`\n"});
    }
    // A subshell has the command line of the whole script, which says less than its children's.
    const auto parent = processes_.find(process.facts.parent);
    const auto is_subshell = [](const Process& p) {
      return p.facts.is_fork && IsShell(p.facts.name);
    };
    const auto is_child = [&](const auto& other) {
      return other.second.facts.parent == process.facts.id;
    };
    const bool is_named = (parent == processes_.end() || is_subshell(parent->second)) &&
                          !(is_subshell(process) && std::ranges::any_of(processes_, is_child));
    if (is_named && !is_work && std::ranges::count(idle_, process.command) == 0) {
      idle_.push_back(process.command);
    }
  }
  for (const auto& [rank, only_started] : std::exchange(followed_, {})) {
    ends.push_back(failures_.contains(rank) ? failures_.at(rank) : End{{rank}});
  }
}

}  // namespace muster::supervisor
