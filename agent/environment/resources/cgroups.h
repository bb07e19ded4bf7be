// Holds ranks to `resources.memory` and `resources.cpus`, and to a part of the machine's processes,
// where the agent may use cgroups.
#pragma once

#include <map>
#include <set>

#include "absl/time/time.h"
#include "agent/supervisor/protocol.h"
#include "common/os/files.h"
#include "muster/v1/agent_service.pb.h"

namespace muster {

// The agent's own cgroups, under which it makes the ranks'. Each is empty where it may not.
struct CgroupHome {
  fs::path memory;
  fs::path cpu;
  fs::path pids;
  bool is_v2 = false;
};

// How many processes and threads one job may have: half of what the machine allows, and of what the
// cgroup `parent` does, if there is one.
int64_t TaskLimit(const fs::path& parent = {});

// Call it before any child starts. Version 2 lets no process live beside limited groups, so there
// the agent moves into a leaf of its own.
CgroupHome ClaimCgroupHome(const fs::path& mount = "/sys/fs/cgroup",
                           const fs::path& membership = "/proc/self/cgroup");

// A group for each process that an attempt starts. Their names follow from
// the attempt's folder, so a later agent finds them.
class RankCgroups {
 public:
  RankCgroups(CgroupHome home, const fs::path& attempt_folder, const v1::Assignment& assignment);

  // Adds them to the plan. A group that cannot be made is left out.
  void Make(supervisor::Plan& plan) const;
  // Kills whatever is still in them.
  void Remove() const;

  bool limits_memory() const { return memory_bytes_ > 0; }
  // False if it is known that no rank has, so that a kill for memory came from outside.
  bool MayHaveReachedMemoryLimit() const;
  // The processes that the kernel has killed for memory, by rank; empty without such groups.
  std::map<int, int64_t> MemoryKillCounts() const;

 private:
  fs::path GroupOf(const fs::path& home, int rank) const;
  bool LimitMemory(const fs::path& group) const;
  bool LimitCpu(const fs::path& group) const;
  bool LimitTasks(const fs::path& group) const;

  const CgroupHome home_;
  const std::string name_;
  std::vector<int> ranks_;
  int64_t memory_bytes_ = 0;
  int64_t cpus_ = 0;
};

// Tells the kernel's kills for lack of memory from any other SIGKILL. A rank without a group has
// only the machine's counter, which must have risen just as the rank ended.
class MemoryKills {
 public:
  // `cgroups` must outlive this object.
  explicit MemoryKills(const RankCgroups& cgroups);

  // Every second or so.
  void Look(absl::Time now);
  // The ranks that such a kill may have ended, or has robbed of a child.
  std::set<int> Victims(const supervisor::Journal& journal, absl::Time now);

 private:
  void Read(absl::Time now);

  const RankCgroups& cgroups_;
  std::map<int, int64_t> counts_;  // By rank; the machine's is under -1.
  std::map<int, absl::Time> last_kills_;
  absl::Time last_read_ = absl::InfinitePast();
  std::set<int> victims_;
};

}  // namespace muster
