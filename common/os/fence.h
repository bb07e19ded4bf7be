// Keeps a thread that works in a job's folder from following the job's links to where the job
// cannot go, when both have one account. OpenFile, MakeFolders and RemoveAll heed it.
//
// A path is resolved, judged, and then opened without following any link, so a swap in between
// makes the call fail. Unlike ActAs, a fence does not pass to new threads.
#pragma once

#include <sys/types.h>

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "common/os/fd.h"

namespace muster {

// Each path stands for all that is under it.
struct Fence {
  std::vector<std::filesystem::path> closed;   // Canonical.
  std::vector<std::filesystem::path> open;     // Canonical. They win over the closed ones.
  std::vector<std::filesystem::path> by_name;  // Open, but not to a link from elsewhere.
};

// Only this folder is open.
std::shared_ptr<const Fence> FenceAround(const std::filesystem::path& folder);
// The thread's fence with one more open folder; null if it has none.
std::shared_ptr<const Fence> FenceWidenedBy(const std::filesystem::path& folder);

// For its scope. Null lifts the thread's fence.
class Fenced {
 public:
  explicit Fenced(std::shared_ptr<const Fence> fence);
  Fenced(const Fenced&) = delete;
  Fenced& operator=(const Fenced&) = delete;
  ~Fenced();

 private:
  std::shared_ptr<const Fence> before_;
};

// Null if the thread has none.
const std::shared_ptr<const Fence>& CurrentFence();

// Whether the path leads to an open place at this moment. `by_name` does not count.
bool IsWithinFence(const std::filesystem::path& path);

// A name in a folder, for linkat(2) and its like. The name itself is not resolved.
struct FolderEntry {
  Fd folder;  // Invalid if it is missing, or beyond the thread's fence.
  std::string name;
};
FolderEntry EntryAt(const std::filesystem::path& path);

// For a thread that has a fence. They set errno, which is EACCES beyond the fence.
Fd OpenFenced(const std::filesystem::path& path, int flags, mode_t mode);
bool MakeFoldersFenced(const std::filesystem::path& path, mode_t mode);
void RemoveFenced(const std::filesystem::path& path);

}  // namespace muster
