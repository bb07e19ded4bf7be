// What each attempt may use of its node's memory and disk, for the guards of those.
#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "absl/synchronization/mutex.h"
#include "common/os/files.h"
#include "common/os/unix_ids.h"
#include "muster/v1/agent_service.pb.h"

namespace muster {

struct AttemptUsage {
  std::string mark;            // As AttemptFolder::mark().
  std::optional<UnixIds> ids;  // Nothing for the agent's own.
  std::vector<fs::path> folders;
  int64_t memory_share_bytes = 0;
  int64_t reserved_disk_bytes = 0;
  // Has the attempt killed, and fail for this reason. It must not block.
  std::function<void(const std::string& why)> evict;
};

// What it has reserved, or else the part of the node's memory that goes with its GPUs or cores.
int64_t MemoryShareOf(const v1::Assignment& assignment, const v1::Node& node);

// Thread-safe.
class UsageRegistry {
 public:
  // An attempt's mark must be unique.
  void Add(AttemptUsage attempt);
  // Its `evict` is not called after this.
  void Remove(const std::string& mark);

  std::vector<AttemptUsage> List() const;
  void Evict(const std::string& mark, const std::string& why) const;

 private:
  mutable absl::Mutex mutex_;
  std::vector<AttemptUsage> attempts_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace muster
