// Reads what `muster-trainer --probe` prints.
#pragma once

#include <string_view>

#include "absl/status/statusor.h"
#include "muster/v1/nodes.pb.h"

namespace muster {

// One run, with either an error or all three precisions. INVALID_ARGUMENT if `json` is no report,
// or one of another version.
absl::StatusOr<v1::Measurement> ParseProbeReport(std::string_view json);

}  // namespace muster
