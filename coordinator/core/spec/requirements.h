// The rules and limits of a job's requirements. Each function gives what is wrong with one value,
// in words that follow the field's name, so that a file's reader can report it at that value's
// line.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "coordinator/core/spec/validate.h"

namespace muster {

std::optional<std::string> ProblemWithPackage(std::string_view line);
std::optional<std::string> ProblemWithModel(std::string_view pattern);

// The first problem in `requirements`, `python_env`, and the architecture and model fields.
std::optional<SpecProblem> FindRequirementProblem(const v1::JobSpec& spec);

}  // namespace muster
