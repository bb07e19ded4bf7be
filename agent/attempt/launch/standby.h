// The agent's side of a job's standby interpreters (agent/supervisor/standby/standbys.h).
#pragma once

#include <optional>

#include "absl/status/statusor.h"
#include "agent/attempt/folder.h"
#include "agent/environment/resources/cgroups.h"
#include "agent/supervisor/protocol.h"
#include "common/os/process.h"

namespace muster {

// Nothing for a job that has turned them off, cannot have them, or would not run again.
//   FAILED_PRECONDITION  MUSTER_STANDBY_SECONDS makes no sense.
absl::StatusOr<std::optional<supervisor::Plan::Standby>> PlanStandby(
    const v1::Assignment& assignment, const supervisor::Plan& plan, const fs::path& hook_folder);

// Passes from each of a job's attempts on a node to one that follows at once. When it is destroyed,
// the standbys end. For one thread at a time.
class Standby {
 public:
  Standby(const CgroupHome& home, const AttemptFolder& folder, const v1::Assignment& assignment);
  ~Standby();

  // Gives the standbys groups of their own, with the ranks' limits.
  void MakeCgroups(supervisor::Plan& plan) const;
  // Has the last attempt's supervisor run the plan, or else spawns a new one. Either is a child.
  absl::StatusOr<pid_t> StartSupervisor(const supervisor::Plan& plan, SpawnOptions options);
  // For one whose journal says that it stays. This object will reap it.
  void Keep(pid_t supervisor) { waiting_ = supervisor; }
  // Whether its supervisor and its groups suit an attempt with this share of the node.
  bool Suits(const v1::Assignment& assignment) const;

 private:
  bool HandOver(const supervisor::Plan& plan, const SpawnOptions& options) const;
  void EndSupervisor();

  const RankCgroups cgroups_;
  const v1::NodeShare share_;
  const std::string launch_;
  Fd socket_;
  pid_t waiting_ = 0;
  // Of the supervisor, which can change neither.
  std::optional<UnixIds> account_;
  std::optional<supervisor::Confinement> confinement_;
};

}  // namespace muster
