// The rules for what a job asks of the scheduler: its queue, its timers and its elastic size.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "coordinator/core/spec/validate.h"

namespace muster {

inline const std::vector<std::string_view> kRepickModes = {"never", "on_restart", "when_better"};
inline const std::vector<std::string_view> kMixModes = {"if_needed", "always", "never"};

// Whether the queue exists, and what it allows, is for admission to say.
std::optional<SpecProblem> FindSchedulingProblem(const v1::JobSpec& spec);

}  // namespace muster
