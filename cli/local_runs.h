// The private runs that `muster run --resume` can go on with. Each is the state folder of its
// cluster, listed in the user's cache under the current folder. All of it is best effort.
#pragma once

#include <optional>
#include <string>

#include "common/os/files.h"

namespace muster::cli {

struct LocalRun {
  fs::path folder;
  std::string job_id;
};

// Lists the run as soon as it has its job, so that one that is killed can be resumed too.
void ListRun(const LocalRun& run);
void UnlistRun(const fs::path& folder);

// For a run whose daemons have ended and whose files are fetched. It takes the place of this
// folder's earlier runs. Other folders' runs go once they are 30 days old.
void KeepRun(const fs::path& folder);

// The newest that has ended. If KeepRun moved it, it now takes the place of the `empty` folder.
std::optional<LocalRun> TakeLastRun(const fs::path& empty);

}  // namespace muster::cli
