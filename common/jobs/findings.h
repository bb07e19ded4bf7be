// The ways in which an attempt can turn out not to suit its script.
#pragma once

#include <algorithm>
#include <string_view>

#include "common/jobs/states.h"
#include "muster/v1/job.pb.h"

namespace muster::finding {

// The kinds of v1::Finding, which job.proto explains.
inline constexpr std::string_view kNeedsBf16 = "needs_bf16";
inline constexpr std::string_view kOverflow = "overflow";
inline constexpr std::string_view kLauncher = "launcher";
inline constexpr std::string_view kWrapper = "wrapper";
inline constexpr std::string_view kSpawns = "spawns";
inline constexpr std::string_view kSpreads = "spreads";
inline constexpr std::string_view kNeedsRanks = "needs_ranks";
inline constexpr std::string_view kCopies = "copies";

inline bool IsAboutPrecision(std::string_view kind) {
  return kind == kNeedsBf16 || kind == kOverflow;
}

inline bool IsAboutLaunch(std::string_view kind) {
  return kind == kLauncher || kind == kWrapper || kind == kSpawns || kind == kSpreads ||
         kind == kNeedsRanks || kind == kCopies;
}

inline bool Has(const v1::JobSpec& spec, std::string_view kind) {
  return std::ranges::count(spec.script_findings().findings(), kind, &v1::Finding::kind) > 0;
}

// Whether an attempt has shown that the job's launch mode is this one. A wrapper's text is only a
// better guess.
inline bool LedTo(const v1::JobSpec& spec, std::string_view launch) {
  return std::ranges::any_of(spec.script_findings().findings(), [&](const v1::Finding& found) {
    return found.launch() == launch && found.kind() != kWrapper;
  });
}

// The kind of the root cause of an attempt that ends for such a finding.
inline CauseKind CauseOf(std::string_view kind) {
  if (kind == kOverflow) return CauseKind::kOverflow;
  return kind == kNeedsBf16 ? CauseKind::kPrecision : CauseKind::kLaunch;
}

}  // namespace muster::finding
