// What a `trainer:` block means, by the code that the trainer itself reads it with.
#pragma once

#include <optional>
#include <span>
#include <string>

#include "common/training/memory_plan.h"
#include "coordinator/core/spec/check.h"

namespace muster {

// Judges the options, and with the model's config, if that is known, how they suit the model.
std::optional<SpecProblem> FindTrainerProblem(const v1::JobSpec& spec);

// For a valid spec, in fp32 and on one CPU rank. Nothing unless it has a model whose shape is
// known.
std::optional<Workload> WorkloadOf(const v1::JobSpec& spec);

// Drops the findings that were about `earlier`, and do not hold for the spec's own options.
void ForgetStaleFindings(const v1::TrainerSpec& earlier, v1::JobSpec& spec);

// Judges the model as far as can be done here, and leaves the patterns for the nodes' own check.
std::optional<SpecProblem> ApplyTrustedModels(std::span<const std::string> patterns,
                                              v1::JobSpec& spec);

}  // namespace muster
