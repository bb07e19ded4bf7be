// The private runs that `muster run --resume` can go on with. Each is the state folder of its
// cluster, listed in the user's cache under the current folder. All of it is best effort.
#pragma once

#include <optional>
#include <string>

#include "common/os/files.h"

namespace muster::cli {

// ~/.cache/muster, or `fallback` without a home folder.
fs::path UserCacheFolder(const fs::path& fallback);

struct LocalRun {
  fs::path folder;
  std::string job_id;
  std::string name;
  bool is_false_start = false;  // It failed at once, and saved nothing.
};

// Lists the run as soon as it has its job, so that one that is killed can be resumed too.
void ListRun(const LocalRun& run);
void UnlistRun(const fs::path& folder);

// For a run whose daemons have ended and whose files are fetched. A false start takes the place
// only of this folder's earlier false starts. Of the others, the newest five stay, for 30 days.
void KeepRun(const fs::path& folder, bool is_false_start);

// The newest that has ended: of that name if there is one, and no false start if there is another.
// If KeepRun moved it, it now takes the place of the `empty` folder.
std::optional<LocalRun> TakeLastRun(const fs::path& empty, std::string_view name);

}  // namespace muster::cli
