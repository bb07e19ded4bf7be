// Runs a job's `setup` once on this node, and keeps the result for later jobs.
#pragma once

#include <functional>

#include "absl/status/statusor.h"
#include "common/os/files.h"
#include "muster/v1/agent_service.pb.h"

namespace muster {

struct Setup {
  fs::path folder;                // MUSTER_SETUP_DIR.
  Fd lock;                        // Keeps the folder from being deleted.
  std::vector<std::string> made;  // What the script made or changed in its workdir.
};

struct SetupRequest {
  const v1::Assignment& assignment;
  fs::path cache_folder;
  fs::path workdir;  // The attempt's, already filled.
  // All else that the result depends on, such as the Python under it.
  std::string basis;
  // The job's variables, which count if the script names them.
  std::map<std::string, std::string> variables;
  // Fills another folder as the attempt's workdir was filled.
  std::function<absl::Status(const fs::path& workdir)> fill;
  // Runs the script, with the lock passed on to it.
  std::function<absl::Status(const Setup& setup, const fs::path& workdir)> run;
  // Called while another attempt runs the same setup. A failure ends the wait.
  std::function<absl::Status()> wait;
};

// The script runs in a lasting copy of the workdir, since an editable install points there. What it
// changed in that copy is then changed in the attempt's own. A job that works in place has no copy.
absl::StatusOr<Setup> EnsureSetup(const SetupRequest& request);

}  // namespace muster
