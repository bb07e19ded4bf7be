// Looks at what the ranks of an attempt are doing, when they may have hung.
#pragma once

#include <string>
#include <vector>

#include "agent/attempt/folder.h"
#include "muster/v1/agent_service.pb.h"

namespace muster {

struct RankStack {
  int rank = 0;
  v1::RankActivity activity = v1::RANK_ACTIVITY_UNSPECIFIED;
  std::string place;  // Its main thread's innermost frame outside PyTorch, if that is known.
  std::string stack;  // Its Python stacks, the main thread's first, and then its processes.
};

struct StackDump {
  std::vector<RankStack> ranks;   // For each rank that still has a process.
  bool all_wait = false;          // In collectives, so none of them can release another.
  bool is_one_elsewhere = false;  // An idle Python process, which is no launcher and no helper.
};

// Python reads its stacks without a lock, which can crash a process that is at work. So only ranks
// that are about to be killed are all asked.
enum class DumpScope { kAll, kOnlyIdle };

// Takes up to two seconds.
StackDump DumpStacks(const AttemptFolder& folder, const v1::NodeShare& share, DumpScope scope);

inline bool HasRealGpus(const v1::NodeShare& share) {
  return !share.device_ids().empty() && !share.simulated();
}

}  // namespace muster
