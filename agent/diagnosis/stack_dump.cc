#include "agent/diagnosis/stack_dump.h"

#include <sys/stat.h>

#include <csignal>
#include <map>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "absl/time/clock.h"
#include "agent/diagnosis/processes.h"
#include "agent/supervisor/process_tree.h"
#include "common/text/units.h"

namespace muster {
namespace {

// The hook has Python dump its stacks on this signal, into a deleted file of this name.
constexpr int kDumpSignal = 58;
constexpr std::string_view kDumpName = "/.muster-stacks-";
constexpr absl::Duration kDumpPoll = absl::Milliseconds(50);
// Between two polls: one tick of the kernel's clock, and not two.
constexpr double kIdleCpuSeconds = 0.015;
constexpr int kMostPolls = 20;
constexpr size_t kMostProcessesOfRank = 64;

// A main thread whose innermost frame has one of these waits for other ranks. DDP waits at the end
// of the backward pass.
constexpr std::string_view kWaitingFrames[] = {
    "/torch/distributed/",      "/torch/nn/parallel/distributed.py",
    "/torch/autograd/graph.py", "/torch/autograd/__init__.py",
    "/deepspeed/comm/",         "/_muster_hook/pace.py"};

// Of those, the ones that wait for nothing else. The others also write checkpoints, for example.
constexpr std::string_view kCollectiveFrames[] = {"/torch/distributed/distributed_c10d.py",
                                                  "/torch/distributed/_functional_collectives.py",
                                                  "/torch/nn/parallel/distributed.py",
                                                  "/torch/autograd/",
                                                  "/deepspeed/comm/",
                                                  "/_muster_hook/pace.py"};
// Making a group may wait for a name server.
constexpr std::string_view kJoiningFrames[] = {" in init_process_group", " in _new_process_group"};
constexpr std::string_view kLibraryFrames[] = {"/lib/python3", "/lib64/python3", "-packages/",
                                               "\"<frozen ", "/_muster_hook/"};

struct ProcessDump {
  Process process;
  bool is_idle = false;
  Fd dump;
  int64_t dump_start = 0;  // After the stacks of earlier dumps.
  std::string stacks;
};

std::optional<int> NumberInEnvironment(pid_t id, std::string_view prefix) {
  for (const std::string& entry : supervisor::ReadProcList(id, "environ")) {
    int number = 0;
    if (entry.starts_with(prefix) && absl::SimpleAtoi(entry.substr(prefix.size()), &number)) {
      return number;
    }
  }
  return std::nullopt;
}

// A launcher has no rank's variables, and counts only if it is the first rank or starts none.
std::map<int, std::vector<ProcessDump>> ByRank(const std::vector<Process>& processes,
                                               const v1::NodeShare& share) {
  std::map<int, std::vector<ProcessDump>> ranks;
  std::vector<ProcessDump> unnumbered;
  for (const Process& process : processes) {
    std::optional<int64_t> rank = NumberInEnvironment(process.id, "RANK=");
    if (const auto local = rank ? std::nullopt : NumberInEnvironment(process.id, "LOCAL_RANK=")) {
      rank = int64_t{share.first_rank()} + *local;
    }
    const bool is_here = rank >= share.first_rank() && rank < share.first_rank() + share.ranks();
    std::vector<ProcessDump>& targets = is_here ? ranks[static_cast<int>(*rank)] : unnumbered;
    if (targets.size() < kMostProcessesOfRank) targets.push_back({process});
  }
  if (!unnumbered.empty()) ranks.try_emplace(share.first_rank(), std::move(unnumbered));
  return ranks;
}

// Without a handler the signal would kill it.
bool CatchesDumpSignal(pid_t id) {
  const auto caught =
      supervisor::NumberAfter(supervisor::ReadProcFile(id, "status"), "SigCgt:\t", 16);
  return (caught.value_or(0) >> (kDumpSignal - 1) & 1) != 0;
}

// Forks, such as data-loader workers, share their parent's file and are passed over.
Fd OpenDump(pid_t id, std::set<ino_t>& taken) {
  for (const fs::path& link : ListFolder(absl::StrCat("/proc/", id, "/fd"))) {
    std::error_code error;
    if (!absl::StrContains(fs::read_symlink(link, error).native(), kDumpName)) continue;
    // Not OpenFile, which for another account takes only files that have a name.
    Fd dump(::open(link.c_str(), O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC));
    struct stat info = {};
    if (::fstat(dump.get(), &info) == 0 && taken.insert(info.st_ino).second) return dump;
  }
  return {};
}

void CollectStacks(const std::vector<ProcessDump*>& targets, const std::string& mark) {
  const auto send = [&](const ProcessDump& target, int signal) {
    const pid_t id = target.process.id;
    supervisor::SignalIf(
        id, signal, [&] { return supervisor::HasRankMark(id, mark) && CatchesDumpSignal(id); });
  };
  for (ProcessDump* target : targets) {
    target->dump_start = ::lseek(target->dump.get(), 0, SEEK_END);
    send(*target, kDumpSignal);
    if (target->process.state == 'T') send(*target, SIGCONT);
  }
  for (int poll = 0, waiting = 1; poll < kMostPolls && waiting > 0 && !targets.empty(); ++poll) {
    absl::SleepFor(kDumpPoll);
    waiting = 0;
    for (ProcessDump* target : targets) {
      const std::string text =
          ReadAt(target->dump, target->dump_start, 256 * kKiB, "").value_or("");
      if (std::exchange(target->stacks, text) != text || text.empty()) ++waiting;
    }
  }
  for (const ProcessDump* target : targets) {
    if (target->process.state == 'T') send(*target, SIGSTOP);
  }
}

// Python lists the main thread last.
std::vector<std::string> ThreadsIn(const std::string& dump) {
  std::vector<std::string> threads =
      absl::StrSplit(absl::StripAsciiWhitespace(dump), "\n\n", absl::SkipEmpty());
  std::ranges::reverse(threads);
  return threads;
}

bool HasAny(std::string_view text, const auto& parts) {
  return std::ranges::any_of(parts, [&](auto part) { return absl::StrContains(text, part); });
}

std::string InnermostFrame(const std::string& thread) {
  const std::vector<std::string> lines = absl::StrSplit(thread, '\n');
  return lines.size() > 1 ? lines[1] : "";
}

std::string PlaceOf(const std::string& thread) {
  constexpr std::string_view kLibraries[] = {"/torch/", "/_muster_hook/"};
  for (std::string_view line : absl::StrSplit(thread, '\n')) {
    if (absl::ConsumePrefix(&line, "  File ") && !HasAny(line, kLibraries))
      return std::string(line);
  }
  return "";
}

bool IsThreadInCollective(const std::string& thread) {
  return HasAny(InnermostFrame(thread), kCollectiveFrames) && !HasAny(thread, kJoiningFrames);
}

bool IsInCollective(const ProcessDump& target) {
  const std::vector<std::string> threads = ThreadsIn(target.stacks);
  return !threads.empty() && IsThreadInCollective(threads.front());
}

// As "-packages/NAME/", for a frame in an installed package; else empty.
std::string PackageOf(const std::string& frame) {
  constexpr std::string_view kPackages = "-packages/";
  const size_t start = frame.find(kPackages);
  if (start == std::string::npos) return "";
  return frame.substr(start, frame.find_first_of("/\"", start + kPackages.size()) + 1 - start);
}

// `package` is the one that has called the collective, since the script may be installed.
bool IsScriptsThread(const std::string& thread, const std::string& package) {
  bool is_bare = true;
  for (const std::string_view frame : absl::StrSplit(thread, '\n')) {
    if (!frame.starts_with("  File ")) continue;
    if (!HasAny(frame, kLibraryFrames) || (!package.empty() && absl::StrContains(frame, package))) {
      return true;
    }
    is_bare &= absl::StrContains(frame, "/threading.py\"");
  }
  // A Timer shows nothing of what it will call.
  return is_bare && absl::StrContains(InnermostFrame(thread), " in wait");
}

// Whether another thread may yet send what the ranks wait for.
bool HasFreeThread(const ProcessDump& target) {
  if (!IsInCollective(target)) return false;
  const std::vector<std::string> threads = ThreadsIn(target.stacks);
  const std::string package = PackageOf(PlaceOf(threads.front()));
  return std::any_of(threads.begin() + 1, threads.end(), [&](const std::string& thread) {
    // A prefetcher whose queue is full waits for the main thread.
    const bool is_ahead =
        absl::StrContains(thread, "/queue.py\"") && absl::StrContains(thread, " in put\n");
    return !is_ahead && !IsThreadInCollective(thread) && IsScriptsThread(thread, package);
  });
}

// A process that waits or works as a rank accounts for the launchers above it and the helpers
// below.
bool IsOneElsewhere(const std::map<int, std::vector<ProcessDump>>& ranks,
                    const std::vector<Process>& processes) {
  std::map<pid_t, pid_t> parents;
  for (const Process& process : processes) parents[process.id] = process.parent;
  const auto lineage_of = [&](pid_t id) {
    std::set<pid_t> lineage;
    while (parents.contains(id) && lineage.insert(id).second) id = parents.at(id);
    return lineage;
  };
  std::set<pid_t> accounted;
  std::set<pid_t> above;
  std::vector<pid_t> others;
  for (const auto& [rank, targets] : ranks) {
    for (const ProcessDump& target : targets) {
      if (IsInCollective(target) || (target.dump.valid() && !target.is_idle)) {
        accounted.insert(target.process.id);
        above.merge(lineage_of(target.process.id));
      } else if (!target.stacks.empty() &&
                 !absl::StrContains(target.stacks, "/multiprocessing/resource_tracker.py")) {
        others.push_back(target.process.id);
      }
    }
  }
  return std::ranges::any_of(others, [&](pid_t id) {
    return !above.contains(id) &&
           std::ranges::none_of(lineage_of(id), [&](pid_t up) { return accounted.contains(up); });
  });
}

std::string Describe(const Process& process) {
  const std::string channel = supervisor::ReadProcFile(process.id, "wchan");
  const std::string place = channel.size() > 1 ? " in " + channel : "";
  const std::string state = process.IsStopped()    ? "is stopped"
                            : process.is_blocked   ? "is blocked in the kernel" + place
                            : process.state == 'R' ? "is running"
                                                   : "is asleep" + place;
  return absl::StrCat("process ", process.id, " (", process.name, ") ", state, "\n");
}

RankStack Judge(int rank, const std::vector<ProcessDump>& targets, bool has_real_gpus) {
  RankStack result = {.rank = rank};
  std::string states;
  bool is_waiting = false;
  bool is_elsewhere = false;
  for (const ProcessDump& target : targets) {
    const Process& process = target.process;
    states += Describe(process);
    if (process.is_blocked) result.activity = std::max(result.activity, v1::RANK_ACTIVITY_BLOCKED);
    if (process.IsStopped()) result.activity = v1::RANK_ACTIVITY_STOPPED;
    const std::vector<std::string> threads = ThreadsIn(target.stacks);
    if (threads.empty()) continue;
    absl::StrAppend(&result.stack, absl::StrJoin(threads, "\n\n"), "\n\n");
    if (result.place.empty()) result.place = PlaceOf(threads.front());
    is_waiting |= HasAny(InnermostFrame(threads.front()), kWaitingFrames);
    // With NCCL a rank spins wherever it next needs a result from its GPU.
    is_elsewhere |= !has_real_gpus || process.state != 'R';
  }
  result.stack += states;
  if (result.activity != v1::RANK_ACTIVITY_UNSPECIFIED) return result;
  if (is_elsewhere) result.activity = v1::RANK_ACTIVITY_ELSEWHERE;
  if (is_waiting) result.activity = v1::RANK_ACTIVITY_WAITING;
  return result;
}

}  // namespace

StackDump DumpStacks(const AttemptFolder& folder, const v1::NodeShare& share, DumpScope scope) {
  // Any read from a disk blocks for a moment.
  std::map<pid_t, Process> earlier;
  for (Process& process : ListProcesses(folder)) earlier[process.id] = std::move(process);
  absl::SleepFor(kDumpPoll);
  std::vector<Process> processes = ListProcesses(folder);
  for (Process& process : processes) process.is_blocked &= earlier[process.id].is_blocked;
  std::map<int, std::vector<ProcessDump>> ranks = ByRank(processes, share);
  std::set<ino_t> taken;
  std::vector<ProcessDump*> running;
  std::vector<ProcessDump*> stopped;
  for (auto& [rank, targets] : ranks) {
    for (ProcessDump& target : targets) {
      const Process& process = target.process;
      const Process& before = earlier[process.id];
      target.is_idle = process.state == 'S' && before.state == 'S' &&
                       process.cpu_seconds() - before.cpu_seconds() <= kIdleCpuSeconds;
      target.dump = OpenDump(process.id, taken);
      if (!target.dump.valid() || (scope == DumpScope::kOnlyIdle && !target.is_idle)) continue;
      (process.IsStopped() ? stopped : running).push_back(&target);
    }
  }
  CollectStacks(running, folder.mark());
  // Last, since they must run for a moment, which may release the others.
  CollectStacks(stopped, folder.mark());
  StackDump dump = {.is_one_elsewhere = IsOneElsewhere(ranks, processes)};
  dump.all_wait = !ranks.empty() && !dump.is_one_elsewhere;
  for (const auto& [rank, targets] : ranks) {
    dump.ranks.push_back(Judge(rank, targets, HasRealGpus(share)));
    dump.all_wait &= std::ranges::any_of(targets, IsInCollective) &&
                     std::ranges::none_of(targets, HasFreeThread);
  }
  return dump;
}

}  // namespace muster
