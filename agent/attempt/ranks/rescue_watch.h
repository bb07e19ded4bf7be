#pragma once

#include <optional>

#include "agent/attempt/folder.h"
#include "agent/attempt/ranks/events.h"
#include "agent/storage/snapshot/grace_extension.h"
#include "agent/supervisor/protocol.h"

namespace muster {

// Tells a node's ranks when their gang has lost one, since a collective may never tell them, and
// knows whether one of them is about to save. For one thread. `folder` must outlive it.
class RescueWatch {
 public:
  RescueWatch(const v1::JobSpec& spec, const AttemptFolder& folder);

  // Returns whether the ranks must be left alive for a survivor's save.
  bool Poll(bool has_lost_rank, const RescueEvents& events, const supervisor::Journal& journal,
            absl::Time now);

 private:
  const AttemptFolder& folder_;
  GraceExtension extension_;
  std::optional<absl::Time> lost_at_;
};

}  // namespace muster
