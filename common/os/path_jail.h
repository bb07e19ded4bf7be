// Keeps a thread that works in a job's folder from following the job's links to where the job
// cannot go, when both have one account. OpenFile, MakeFolders and RemoveAll heed it.
//
// A path is resolved, judged, and then opened without following any link, so a swap in between
// makes the call fail. Unlike Impersonation, a jail does not pass to new threads.
#pragma once

#include <sys/types.h>

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "common/os/fd.h"

namespace muster {

// Each path stands for all that is under it.
struct PathJail {
  std::vector<std::filesystem::path> closed;   // Canonical.
  std::vector<std::filesystem::path> open;     // Canonical. They win over the closed ones.
  std::vector<std::filesystem::path> by_name;  // Open, but not to a link from elsewhere.
};

// Only this folder is open.
std::shared_ptr<const PathJail> JailAround(const std::filesystem::path& folder);
// The thread's jail with one more open folder; null if it has none.
std::shared_ptr<const PathJail> JailWidenedBy(const std::filesystem::path& folder);

// For its scope. Null lifts the thread's jail.
class ScopedJail {
 public:
  explicit ScopedJail(std::shared_ptr<const PathJail> jail);
  ScopedJail(const ScopedJail&) = delete;
  ScopedJail& operator=(const ScopedJail&) = delete;
  ~ScopedJail();

 private:
  std::shared_ptr<const PathJail> before_;
};

// Null if the thread has none.
const std::shared_ptr<const PathJail>& CurrentJail();

// Whether the path leads to an open place at this moment. `by_name` does not count.
bool IsInJail(const std::filesystem::path& path);

// A name in a folder, for linkat(2) and its like. The name itself is not resolved.
struct FolderEntry {
  Fd folder;  // Invalid if it is missing, or beyond the thread's jail.
  std::string name;
};
FolderEntry EntryAt(const std::filesystem::path& path);
// symlink(2), but only within the thread's jail.
bool MakeLink(const std::filesystem::path& target, const std::filesystem::path& place);

// For a thread that has a jail. They set errno, which is EACCES beyond the jail.
Fd OpenInJail(const std::filesystem::path& path, int flags, mode_t mode);
bool MakeFoldersInJail(const std::filesystem::path& path, mode_t mode);
void RemoveInJail(const std::filesystem::path& path);

}  // namespace muster
