// Decides whether a job may be queued, and fills in its defaults. `plan` and `submit` share it.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "coordinator/scheduler/fleet.h"
#include "coordinator/spec/validate.h"
#include "muster/v1/job.pb.h"

namespace muster {

struct Admitted {
  v1::JobSpec spec;
  std::vector<std::string> notes;
};

// INVALID_JOB, naming the field.
absl::Status InvalidField(const SpecProblem& problem);
absl::Status CheckSpec(const v1::JobSpec& spec);

// The script that a valid spec's command runs, or else its program.
std::string DefaultName(const v1::JobSpec& spec);

// For one job, not a sweep. INVALID_JOB, or NO_CAPABLE_NODE with an explanation.
absl::StatusOr<Admitted> Admit(v1::JobSpec spec, const scheduler::Fleet& fleet,
                               bool wait_for_hardware);

}  // namespace muster
