#include "agent/environment/resources/cgroups.h"

#include <sys/stat.h>
#include <sys/xattr.h>

#include <csignal>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "absl/time/clock.h"
#include "agent/supervisor/process_tree.h"
#include "common/files/digest.h"
#include "common/jobs/launch.h"
#include "common/os/impersonation.h"
#include "common/text/units.h"

namespace muster {
namespace {

constexpr std::string_view kLeaf = "muster-agent";
constexpr int64_t kCpuPeriodMicros = 100'000;
constexpr int64_t kLeastTasksOfRank = 4096;
constexpr int kMachine = -1;
// A rank may take this long to die of a kill, or of its child's.
constexpr absl::Duration kKillWindow = absl::Seconds(10);

std::vector<std::string> WordsIn(const fs::path& file) {
  return absl::StrSplit(ReadFile(file, 4 * kMiB).value_or(""), absl::ByAnyChar(" \n"),
                        absl::SkipEmpty());
}

bool Lists(const fs::path& file, std::string_view word) {
  return std::ranges::count(WordsIn(file), word) > 0;
}

bool SetControl(const fs::path& file, const absl::AlphaNum& value) {
  return WriteToFile(file, value.Piece(), O_APPEND).ok();
}

std::optional<int64_t> KillCountIn(const fs::path& file, std::string_view name = "oom_kill") {
  const std::vector<std::string> words = WordsIn(file);
  int64_t count = 0;
  for (size_t i = 0; i + 1 < words.size(); ++i) {
    if (words[i] == name && absl::SimpleAtoi(words[i + 1], &count)) return count;
  }
  return std::nullopt;
}

// Root could write anywhere, but systemd takes the groups that it has not handed over for its own.
bool IsDelegated(const fs::path& group) {
  struct stat info = {};
  if (::stat(group.c_str(), &info) != 0) return false;
  return ::geteuid() != 0 ? info.st_uid == ::geteuid()
                          : ::getxattr(group.c_str(), "trusted.delegate", nullptr, 0) > 0 ||
                                ::getxattr(group.c_str(), "user.delegate", nullptr, 0) > 0;
}

CgroupHome ClaimV2(const fs::path& mount, const fs::path& own) {
  const fs::path group = own.filename() == kLeaf ? own.parent_path() : own;
  // The mount's top is a container's own group, or belongs to a machine without systemd.
  if (::access(group.c_str(), W_OK) != 0 || (group != mount && !IsDelegated(group))) return {};
  if (WordsIn(group / "cgroup.procs") == std::vector{absl::StrCat(::getpid())}) {
    ::mkdir((group / kLeaf).c_str(), 0755);
    SetControl(group / kLeaf / "cgroup.procs", ::getpid());
  }
  const auto enable = [&](const std::string& controller) {
    const bool is_on = Lists(group / "cgroup.controllers", controller) &&
                       SetControl(group / "cgroup.subtree_control", "+" + controller);
    return is_on ? group : fs::path();
  };
  // The kernel refuses `memory` while other processes share the group, but would allow `cpu`, and
  // then let no rank join.
  const fs::path memory = enable("memory");
  const bool is_shared = memory.empty() && !WordsIn(group / "cgroup.procs").empty();
  return {.memory = memory,
          .cpu = is_shared ? "" : enable("cpu"),
          .pids = is_shared ? "" : enable("pids"),
          .is_v2 = true};
}

void KillAndRemove(const fs::path& group) {
  for (int tries = 0; ::rmdir(group.c_str()) != 0 && errno == EBUSY && tries < 200; ++tries) {
    for (const std::string& member : WordsIn(group / "cgroup.procs")) {
      pid_t process = 0;
      if (!absl::SimpleAtoi(member, &process) || process <= 0) continue;
      supervisor::SignalIf(process, SIGKILL, [&] { return Lists(group / "cgroup.procs", member); });
    }
    absl::SleepFor(absl::Milliseconds(10));
  }
}

// An agent that was killed and never came back has left them. The kernel keeps any that is in use.
void RemoveAbandoned(const fs::path& home) {
  for (const fs::path& group : ListFolder(home)) {
    struct stat info = {};
    if (group.filename().native().starts_with("muster-") && ::stat(group.c_str(), &info) == 0 &&
        absl::TimeFromTimespec(info.st_mtim) < absl::Now() - absl::Hours(1)) {
      ::rmdir(group.c_str());
    }
  }
}

}  // namespace

int64_t TaskLimit(const fs::path& parent) {
  int64_t most = int64_t{1} << 22;  // The highest pid_max.
  std::vector<fs::path> files = {"/proc/sys/kernel/pid_max", "/proc/sys/kernel/threads-max"};
  if (!parent.empty()) files.push_back(parent / "pids.max");
  const RevertToSelf agent;
  for (const fs::path& file : files) {
    int64_t limit = 0;
    if (absl::SimpleAtoi(ReadFile(file, kKiB).value_or(""), &limit)) most = std::min(most, limit);
  }
  return most / 2;
}

CgroupHome ClaimCgroupHome(const fs::path& mount, const fs::path& membership) {
  CgroupHome home;
  const std::string text = ReadFile(membership, 64 * kKiB).value_or("");
  for (const std::string_view line : absl::StrSplit(text, '\n')) {
    // "4:cpu,cpuacct:/path", with no controllers for version 2.
    const std::vector<std::string> parts = absl::StrSplit(line, absl::MaxSplits(':', 2));
    if (parts.size() != 3 || !parts[2].starts_with('/') || parts[2].starts_with("/..")) continue;
    const auto under = [&](const fs::path& top) {
      return parts[2] == "/" ? top : top / parts[2].substr(1);
    };
    if (parts[1].empty() && ::access((mount / "cgroup.controllers").c_str(), F_OK) == 0) {
      return ClaimV2(mount, under(mount));
    }
    for (const std::string_view controller : absl::StrSplit(parts[1], ',')) {
      const fs::path group = under(mount / controller);
      if (::access(group.c_str(), W_OK) != 0) continue;
      if (controller == "memory") home.memory = group;
      if (controller == "cpu") home.cpu = group;
      if (controller == "pids") home.pids = group;
    }
  }
  if (!home.pids.empty()) RemoveAbandoned(home.pids);
  return home;
}

RankCgroups::RankCgroups(CgroupHome home, const fs::path& attempt_folder,
                         const v1::Assignment& assignment)
    : home_(std::move(home)), name_("muster-" + DigestOf(attempt_folder.native()).substr(0, 16)) {
  const v1::JobSpec& spec = assignment.spec();
  // A container's runtime puts the ranks in groups of its own.
  if (!spec.image().empty()) return;
  const int ranks = assignment.share().ranks();
  const int64_t ranks_in_each = StartsEachRank(spec) ? 1 : ranks;
  if (!home_.memory.empty()) memory_bytes_ = spec.resources().memory_bytes() * ranks_in_each;
  if (!home_.cpu.empty()) cpus_ = spec.resources().cpus() * ranks_in_each;
  for (int i = 0; i < (StartsEachRank(spec) ? ranks : 1); ++i) {
    ranks_.push_back(assignment.share().first_rank() + i);
  }
}

void RankCgroups::Make(supervisor::Plan& plan) const {
  const RevertToSelf agent;
  for (supervisor::Plan::Rank& rank : plan.ranks) {
    const auto add = [&](const fs::path& home, bool (RankCgroups::*limit)(const fs::path&) const) {
      const fs::path group = GroupOf(home, rank.number);
      ::mkdir(group.c_str(), 0755);
      if ((this->*limit)(group) && std::ranges::count(rank.cgroups, group.native()) == 0) {
        rank.cgroups.push_back(group);
      }
    };
    if (memory_bytes_ > 0) add(home_.memory, &RankCgroups::LimitMemory);
    if (cpus_ > 0) add(home_.cpu, &RankCgroups::LimitCpu);
    if (!home_.pids.empty() && !ranks_.empty()) add(home_.pids, &RankCgroups::LimitTasks);
  }
}

void RankCgroups::Remove() const {
  const RevertToSelf agent;
  for (const int rank : ranks_) {
    if (memory_bytes_ > 0) KillAndRemove(GroupOf(home_.memory, rank));
    if (cpus_ > 0) KillAndRemove(GroupOf(home_.cpu, rank));
    if (!home_.pids.empty()) KillAndRemove(GroupOf(home_.pids, rank));
  }
}

bool RankCgroups::MayHaveReachedMemoryLimit() const {
  if (memory_bytes_ == 0) return false;
  const RevertToSelf agent;
  return std::ranges::any_of(ranks_, [&](int rank) {
    const fs::path group = GroupOf(home_.memory, rank);
    return home_.is_v2 ? KillCountIn(group / "memory.events", "oom") != 0
                       : !Lists(group / "memory.failcnt", "0");
  });
}

std::map<int, int64_t> RankCgroups::MemoryKillCounts() const {
  std::map<int, int64_t> counts;
  if (memory_bytes_ == 0) return counts;
  const RevertToSelf agent;
  for (const int rank : ranks_) {
    const char* file = home_.is_v2 ? "memory.events" : "memory.oom_control";
    if (const auto count = KillCountIn(GroupOf(home_.memory, rank) / file)) counts[rank] = *count;
  }
  return counts;
}

fs::path RankCgroups::GroupOf(const fs::path& home, int rank) const {
  return home / absl::StrCat(name_, "-", rank);
}

// Swapping would only make a rank that is over its limit crawl. Not every kernel accounts for it.
bool RankCgroups::LimitMemory(const fs::path& group) const {
  if (home_.is_v2) {
    SetControl(group / "memory.swap.max", 0);
    return SetControl(group / "memory.max", memory_bytes_);
  }
  SetControl(group / "memory.swappiness", 0);
  return SetControl(group / "memory.limit_in_bytes", memory_bytes_);
}

bool RankCgroups::LimitCpu(const fs::path& group) const {
  const int64_t quota = cpus_ * kCpuPeriodMicros;
  if (home_.is_v2) return SetControl(group / "cpu.max", absl::StrCat(quota, " ", kCpuPeriodMicros));
  return SetControl(group / "cpu.cfs_period_us", kCpuPeriodMicros) &&
         SetControl(group / "cpu.cfs_quota_us", quota);
}

bool RankCgroups::LimitTasks(const fs::path& group) const {
  const int64_t all = TaskLimit(home_.pids);
  return SetControl(group / "pids.max",
                    std::min(std::max<int64_t>(all / std::ssize(ranks_), kLeastTasksOfRank), all));
}

MemoryKills::MemoryKills(const RankCgroups& cgroups) : cgroups_(cgroups) {
  counts_[kMachine] = KillCountIn("/proc/vmstat").value_or(0);
}

void MemoryKills::Look(absl::Time now) {
  if (now - last_read_ >= absl::Seconds(1)) Read(now);
}

std::set<int> MemoryKills::Victims(const supervisor::Journal& journal, absl::Time now) {
  Read(now);
  for (const supervisor::Journal::End& end : journal.ends) {
    const auto last = last_kills_.find(counts_.contains(end.exit.rank) ? end.exit.rank : kMachine);
    if (last != last_kills_.end() && now - last->second < kKillWindow) {
      victims_.insert(end.exit.rank);
    }
  }
  return victims_;
}

void MemoryKills::Read(absl::Time now) {
  last_read_ = now;
  std::map<int, int64_t> counts = cgroups_.MemoryKillCounts();
  counts[kMachine] = KillCountIn("/proc/vmstat").value_or(0);
  for (const auto& [rank, count] : counts) {
    if (count > std::exchange(counts_[rank], count)) last_kills_[rank] = now;
  }
}

}  // namespace muster
