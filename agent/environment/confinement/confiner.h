// Keeps jobs that run as the agent apart from it and from each other. The supervisor does that to a
// job's processes (agent/supervisor/confinement/confinement.h), and a jail (common/os/path_jail.h)
// to the threads that work in its folder.
#pragma once

#include <memory>
#include <optional>

#include "agent/environment/confinement/private_paths.h"
#include "agent/environment/confinement/sandbox.h"
#include "common/files/transfer.h"
#include "common/os/path_jail.h"

namespace muster {

struct ConfinementOptions {
  bool confines = true;
  bool mixes_users = false;      // Even if it does not confine.
  std::vector<fs::path> hidden;  // With the agent's cache folder.
};

// Thread-safe.
class Confiner {
 public:
  // Tries what this machine allows, unless the options say not to confine.
  Confiner(const ConfinementOptions& options, const fs::path& state_folder,
           const fs::path& cache_folder);

  // Nothing if jobs are not confined.
  std::optional<supervisor::Confinement::Way> way() const { return way_; }
  // For the agent's log. Empty if jobs are not confined.
  std::string Description() const;

  // For a new attempt. Nothing if jobs are not confined. It may ask the coordinator.
  absl::StatusOr<std::optional<Sandbox>> SandboxFor(const v1::Assignment& assignment,
                                                    const Transfer& transfer);
  // For a thread that works in this folder of a job's. Null if jobs are not confined.
  std::shared_ptr<const PathJail> JailFor(const fs::path& job_folder);
  std::shared_ptr<const PathJail> JailFor(const fs::path& job_folder,
                                          const std::vector<std::string>& hidden) const;

 private:
  const fs::path cache_folder_;
  PrivatePaths private_paths_;
  std::optional<supervisor::Confinement::Way> way_;
  int landlock_abi_ = 0;
};

}  // namespace muster
