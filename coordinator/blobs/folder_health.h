// Finds out whether the coordinator's folders still take writes. A call on a dead mount may never
// return, so a thread of its own makes them. Thread-safe.
#pragma once

#include <memory>
#include <vector>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "common/os/files.h"

namespace muster {

class FolderHealthCheck {
 public:
  // A folder that is missing or full passes: those have their own messages.
  FolderHealthCheck(std::vector<fs::path> folders, absl::Duration patience);
  // Does not wait for a call that hangs.
  ~FolderHealthCheck();

  // UNAVAILABLE, naming the folder, while one has hung or failed for longer than `patience`.
  absl::Status Check() const;

 private:
  struct Probe;

  const absl::Duration patience_;
  const std::shared_ptr<Probe> probe_;
};

}  // namespace muster
