// Decides how often to run the probe, so that noise cannot flip a verdict.
#pragma once

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "muster/v1/nodes.pb.h"

namespace muster {

// Calls `run` once if its result bears out `device`'s verdicts. A result that would change one is
// combined with a second, and changes it only if both agree. Up to two runs whose own rounds
// disagree about a verdict are set aside and repeated. Any run's failure is the outcome.
absl::StatusOr<v1::Measurement> MeasureUntilSure(
    const v1::Device& device, absl::FunctionRef<absl::StatusOr<v1::Measurement>()> run);

}  // namespace muster
