#pragma once

#include <string>

#include "common/jobs/wait.h"
#include "muster/v1/errors.pb.h"

namespace muster {

inline Wait WaitOf(const v1::Explanation& explanation) {
  return FromName<Wait>(explanation.wait());
}

// Whether the job waits for something else than devices, so that its `reason` says the most.
bool LeadsWithReason(const v1::Explanation& explanation);

// Such a reason, the summary, then an aligned row for each obstacle, then the hint. No final
// newline.
std::string FormatExplanation(const v1::Explanation& explanation);

// Such a reason, or else the summary and the weightiest obstacle, on one short line.
std::string SummarizeExplanation(const v1::Explanation& explanation);

}  // namespace muster
