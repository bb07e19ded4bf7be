// The rules and limits of a job spec, whether it came from a file or through the API.
#pragma once

#include <optional>

#include "coordinator/core/spec/check.h"
#include "muster/v1/job.pb.h"

namespace muster {

// The first problem, if there is any. What a queue allows is for admission to say.
std::optional<SpecProblem> FindProblem(const v1::JobSpec& spec);

}  // namespace muster
