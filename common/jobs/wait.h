#pragma once

#include "common/text/api_enum.h"

namespace muster {

// What a job waits for. The scheduler tells those up to kBusy, and the core the others.
enum class Wait {
  kUnknown,
  kNone,         // It starts now.
  kEvicting,     // Devices are kept for it, and the jobs on them are saving.
  kHardware,     // No known nodes could run it.
  kRules,        // Its queue's rules would never let it start.
  kOptOut,       // It is not preemptible, and its queue's guarantee is used up.
  kQuota,        // Its queue, or its user there, is at a maximum.
  kFirstChoice,  // It could fall back, but `fallback_after` has yet to pass.
  kHeld,         // The devices that it could use are kept for a job ahead of it.
  kBusy,
  kPool,
  kAfter,
  kSweep,
  kBackoff,
};
template <>
inline constexpr auto kApiWords<Wait> = std::to_array<std::string_view>(
    {"none", "evicting", "hardware", "rules", "opt_out", "quota", "first_choice", "held", "busy",
     "pool", "after", "sweep", "backoff"});

}  // namespace muster
