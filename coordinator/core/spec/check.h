// Checks each value of a spec alone, by its key's declaration. validate.h has the rules across
// keys. A problem is in words that follow the key's name.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "coordinator/core/spec/keys.h"
#include "muster/v1/job.pb.h"

namespace muster {

struct SpecProblem {
  std::string field;  // As in the job file: "resources.gpus".
  std::string problem;
};

// The first one. The trainer's options are left to its own code: see trainer.h.
std::optional<SpecProblem> FindValueProblem(const v1::JobSpec& spec);

// Of a key's text, or of one item of its list.
std::optional<std::string> ProblemWithText(const SpecKey& key, std::string_view text);
std::optional<std::string> ProblemWithCount(const SpecKey& key, int64_t items);

bool IsVariableName(std::string_view name);
// Why a job may not set this variable.
std::optional<std::string> ProblemWithVariable(std::string_view name);

// Nothing unless it names a folder below the workdir or below the root.
std::optional<std::string> NormalizedCheckpointDir(std::string_view path);

}  // namespace muster
