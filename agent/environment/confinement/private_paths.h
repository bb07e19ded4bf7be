// What a job that runs as the agent must not see on its machine.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "absl/synchronization/mutex.h"
#include "common/os/files.h"

namespace muster {

// Those of the canonical paths that lie under no other.
std::vector<std::string> Outermost(const std::set<fs::path>& paths);

// The agent's folders, its account's Muster files, and the state folders of the machine's other
// daemons. Thread-safe.
class PrivatePaths {
 public:
  // `named` are hidden too, each with the state folder that it lies in, if it does.
  PrivatePaths(fs::path state_folder, std::vector<fs::path> named);

  // Those that exist now: canonical, and none under another.
  std::vector<std::string> List();

  // Where the cluster keeps everyone's files, if this machine reaches that. It is kept in a file,
  // since the next agent may have to adopt jobs before the coordinator can tell it.
  void NoteBlobFolder(const fs::path& folder);
  fs::path blob_folder() const;

 private:
  const fs::path state_folder_;
  const std::vector<fs::path> named_;

  mutable absl::Mutex mutex_;
  fs::path blob_folder_ ABSL_GUARDED_BY(mutex_);
  // Once seen, so that one stays hidden while its daemon restarts.
  std::set<fs::path> daemons_folders_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace muster
