// The rules and limits of a job spec, whether it came from a file or through the API.
#pragma once

#include <optional>
#include <string>

#include "muster/v1/job.pb.h"

namespace muster {

inline constexpr int kMaxRanks = 100'000;
inline constexpr int kMaxRestarts = 1000;
inline constexpr int kMaxPriority = 1'000'000;
inline constexpr int kMaxPaths = 64;  // Of `inputs`, and of `mounts`.

struct SpecProblem {
  std::string field;    // As in the job file: "resources.gpus".
  std::string problem;  // Follows the field's name.
};

bool IsVariableName(std::string_view name);
// Why a job may not set this variable, in words that follow its name.
std::optional<std::string> ProblemWithVariable(std::string_view name);

// Nothing unless it names a folder below the workdir or below the root.
std::optional<std::string> NormalizedCheckpointDir(const v1::JobSpec& spec);

// The first problem, if there is any.
std::optional<SpecProblem> FindProblem(const v1::JobSpec& spec);

}  // namespace muster
