#include "agent/supervisor/folder_watch.h"

#include <sys/stat.h>

#include <algorithm>
#include <cerrno>

#include "agent/supervisor/protocol.h"

namespace muster::supervisor {
namespace {

// JOB/.muster/ATTEMPT/journal. The job may do as it likes with these.
constexpr int kLevelsOfJob = 4;
// For whoever is swapping folders, and may put this one back.
constexpr std::chrono::seconds kReplacedDelay(10);

}  // namespace

FolderWatch::FolderWatch(std::string journal) : journal_(std::move(journal)) {
  std::string path = journal_;
  for (int level = 1; path.find('/', 1) != std::string::npos; ++level) {
    path.resize(path.rfind('/'));
    struct stat info = {};
    if (level >= kLevelsOfJob && ::stat(path.c_str(), &info) == 0) {
      above_.push_back({path, info.st_dev, info.st_ino});
    }
  }
}

bool FolderWatch::IsLost() {
  const Clock::time_point now = Clock::now();
  if (now < due_) return false;
  due_ = now + kInterval;
  // With either left, the next agent still ends the ranks.
  if (IsDeleted(kControlFd) && IsDeleted(kJournalFd)) return true;
  replaced_at_ = IsReplaced() ? std::optional(replaced_at_.value_or(now)) : std::nullopt;
  return replaced_at_ && now - *replaced_at_ >= kReplacedDelay;
}

bool FolderWatch::IsReplaced() const {
  struct stat info = {};
  if (::stat(journal_.c_str(), &info) == 0 || errno != ENOENT) return false;
  return std::ranges::any_of(above_, [&](const Folder& folder) {
    return ::stat(folder.path.c_str(), &info) == 0 && info.st_dev == folder.device &&
           info.st_ino != folder.inode;
  });
}

}  // namespace muster::supervisor
