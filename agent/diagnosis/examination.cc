#include "agent/diagnosis/examination.h"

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

struct Subject {
  Process process;
  bool is_idle = false;
  Fd dump;
  int64_t dump_start = 0;  // After the stacks of earlier examinations.
  std::string stacks;
};

std::optional<int> NumberInEnvironment(pid_t id, std::string_view prefix) {
  const std::string environment = supervisor::ReadProcFile(id, "environ");
  for (const std::string_view entry : absl::StrSplit(environment, '\0')) {
    int number = 0;
    if (entry.starts_with(prefix) && absl::SimpleAtoi(entry.substr(prefix.size()), &number)) {
      return number;
    }
  }
  return std::nullopt;
}

// A launcher has no rank's variables, and counts only if it is the first rank or starts none.
std::map<int, std::vector<Subject>> ByRank(const std::vector<Process>& processes,
                                           const v1::NodeShare& share) {
  std::map<int, std::vector<Subject>> ranks;
  std::vector<Subject> unnumbered;
  for (const Process& process : processes) {
    std::optional<int64_t> rank = NumberInEnvironment(process.id, "RANK=");
    if (const auto local = rank ? std::nullopt : NumberInEnvironment(process.id, "LOCAL_RANK=")) {
      rank = int64_t{share.first_rank()} + *local;
    }
    const bool is_here = rank >= share.first_rank() && rank < share.first_rank() + share.ranks();
    std::vector<Subject>& subjects = is_here ? ranks[static_cast<int>(*rank)] : unnumbered;
    if (subjects.size() < kMostProcessesOfRank) subjects.push_back({process});
  }
  if (!unnumbered.empty()) ranks.try_emplace(share.first_rank(), std::move(unnumbered));
  return ranks;
}

// Without a handler the signal would kill it.
bool CatchesDumpSignal(pid_t id) {
  const std::string status = supervisor::ReadProcFile(id, "status");
  const size_t label = status.find("SigCgt:\t");
  uint64_t caught = 0;
  return label != std::string::npos && absl::SimpleHexAtoi(status.substr(label + 8, 16), &caught) &&
         (caught >> (kDumpSignal - 1) & 1) != 0;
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

void CollectStacks(const std::vector<Subject*>& subjects, const std::string& mark) {
  const auto send = [&](const Subject& subject, int signal) {
    const pid_t id = subject.process.id;
    supervisor::SignalIf(
        id, signal, [&] { return supervisor::HasRankMark(id, mark) && CatchesDumpSignal(id); });
  };
  for (Subject* subject : subjects) {
    subject->dump_start = ::lseek(subject->dump.get(), 0, SEEK_END);
    send(*subject, kDumpSignal);
    if (subject->process.state == 'T') send(*subject, SIGCONT);
  }
  for (int poll = 0, waiting = 1; poll < kMostPolls && waiting > 0 && !subjects.empty(); ++poll) {
    absl::SleepFor(kDumpPoll);
    waiting = 0;
    for (Subject* subject : subjects) {
      const std::string text =
          ReadAt(subject->dump, subject->dump_start, 256 * kKiB, "").value_or("");
      if (std::exchange(subject->stacks, text) != text || text.empty()) ++waiting;
    }
  }
  for (const Subject* subject : subjects) {
    if (subject->process.state == 'T') send(*subject, SIGSTOP);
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

bool IsInCollective(const Subject& subject) {
  const std::vector<std::string> threads = ThreadsIn(subject.stacks);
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
bool HasFreeThread(const Subject& subject) {
  if (!IsInCollective(subject)) return false;
  const std::vector<std::string> threads = ThreadsIn(subject.stacks);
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
bool IsOneElsewhere(const std::map<int, std::vector<Subject>>& ranks,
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
  for (const auto& [rank, subjects] : ranks) {
    for (const Subject& subject : subjects) {
      if (IsInCollective(subject) || (subject.dump.valid() && !subject.is_idle)) {
        accounted.insert(subject.process.id);
        above.merge(lineage_of(subject.process.id));
      } else if (!subject.stacks.empty() &&
                 !absl::StrContains(subject.stacks, "/multiprocessing/resource_tracker.py")) {
        others.push_back(subject.process.id);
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

Finding Judge(int rank, const std::vector<Subject>& subjects, bool has_real_gpus) {
  Finding finding = {.rank = rank};
  std::string states;
  bool is_waiting = false;
  bool is_elsewhere = false;
  for (const Subject& subject : subjects) {
    const Process& process = subject.process;
    states += Describe(process);
    if (process.is_blocked)
      finding.activity = std::max(finding.activity, v1::RANK_ACTIVITY_BLOCKED);
    if (process.IsStopped()) finding.activity = v1::RANK_ACTIVITY_STOPPED;
    const std::vector<std::string> threads = ThreadsIn(subject.stacks);
    if (threads.empty()) continue;
    absl::StrAppend(&finding.stack, absl::StrJoin(threads, "\n\n"), "\n\n");
    if (finding.place.empty()) finding.place = PlaceOf(threads.front());
    is_waiting |= HasAny(InnermostFrame(threads.front()), kWaitingFrames);
    // With NCCL a rank spins wherever it next needs a result from its GPU.
    is_elsewhere |= !has_real_gpus || process.state != 'R';
  }
  finding.stack += states;
  if (finding.activity != v1::RANK_ACTIVITY_UNSPECIFIED) return finding;
  if (is_elsewhere) finding.activity = v1::RANK_ACTIVITY_ELSEWHERE;
  if (is_waiting) finding.activity = v1::RANK_ACTIVITY_WAITING;
  return finding;
}

}  // namespace

Examination ExamineRanks(const AttemptFolder& folder, const v1::NodeShare& share, Ask ask) {
  // Any read from a disk blocks for a moment.
  std::map<pid_t, Process> earlier;
  for (Process& process : ListProcesses(folder)) earlier[process.id] = std::move(process);
  absl::SleepFor(kDumpPoll);
  std::vector<Process> processes = ListProcesses(folder);
  for (Process& process : processes) process.is_blocked &= earlier[process.id].is_blocked;
  std::map<int, std::vector<Subject>> ranks = ByRank(processes, share);
  std::set<ino_t> taken;
  std::vector<Subject*> running;
  std::vector<Subject*> stopped;
  for (auto& [rank, subjects] : ranks) {
    for (Subject& subject : subjects) {
      const Process& process = subject.process;
      const Process& before = earlier[process.id];
      subject.is_idle = process.state == 'S' && before.state == 'S' &&
                        process.cpu_seconds - before.cpu_seconds <= kIdleCpuSeconds;
      subject.dump = OpenDump(process.id, taken);
      if (!subject.dump.valid() || (ask == Ask::kOnlyIdle && !subject.is_idle)) continue;
      (process.IsStopped() ? stopped : running).push_back(&subject);
    }
  }
  CollectStacks(running, folder.mark());
  // Last, since they must run for a moment, which may release the others.
  CollectStacks(stopped, folder.mark());
  Examination examination = {.is_one_elsewhere = IsOneElsewhere(ranks, processes)};
  examination.all_wait = !ranks.empty() && !examination.is_one_elsewhere;
  for (const auto& [rank, subjects] : ranks) {
    examination.findings.push_back(Judge(rank, subjects, HasRealGpus(share)));
    examination.all_wait &= std::ranges::any_of(subjects, IsInCollective) &&
                            std::ranges::none_of(subjects, HasFreeThread);
  }
  return examination;
}

}  // namespace muster
