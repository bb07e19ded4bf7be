// The rules and limits of a job spec, whether it came from a file or through the API.
#pragma once

#include <optional>
#include <string>

#include "muster/v1/job.pb.h"

namespace muster {

inline constexpr int kMaxRanks = 100'000;
inline constexpr int kMaxRestarts = 1000;
inline constexpr int kMaxPriority = 1'000'000;

struct SpecProblem {
  std::string field;    // As in the job file: "resources.gpus".
  std::string problem;  // Follows the field's name.
};

// The first problem, if there is any.
std::optional<SpecProblem> FindProblem(const v1::JobSpec& spec);

}  // namespace muster
