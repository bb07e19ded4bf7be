#pragma once

#include <string>

#include "muster/v1/errors.pb.h"

namespace muster {

// The summary, then an aligned row for each obstacle, then the hint. No final newline.
std::string FormatExplanation(const v1::Explanation& explanation);

// The summary and the weightiest obstacles, on one short line.
std::string SummarizeExplanation(const v1::Explanation& explanation);

}  // namespace muster
