// Notices that no agent can ever find this supervisor again. Standard library only.
#pragma once

#include <sys/stat.h>

#include <chrono>
#include <optional>
#include <string>
#include <vector>

namespace muster::supervisor {

inline bool IsDeleted(int fd) {
  struct stat info = {};
  return ::fstat(fd, &info) == 0 && info.st_nlink == 0;
}

class FolderWatch {
 public:
  static constexpr std::chrono::milliseconds kInterval{1000};

  explicit FolderWatch(std::string journal);

  // The attempt's folder is deleted, or the agent's has been moved away and a fresh one made in its
  // place. A disk that fails, hangs or is unmounted may come back, and does not count.
  bool IsLost();

 private:
  using Clock = std::chrono::steady_clock;

  struct Folder {
    std::string path;
    dev_t device;
    ino_t inode;
  };

  bool IsReplaced() const;

  const std::string journal_;
  std::vector<Folder> above_;  // Those that hold the job's folder.
  Clock::time_point due_ = Clock::now() + kInterval;
  std::optional<Clock::time_point> replaced_at_;
};

}  // namespace muster::supervisor
