// Decides whether a job may be queued, and fills in its defaults. `plan` and `submit` share it.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "coordinator/core/options.h"
#include "coordinator/core/records.h"
#include "coordinator/core/spec/validate.h"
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

// For a spec that has its defaults: on the known nodes or those that a pool could add, and as far
// as its queue's rules allow.
bool MayEverRun(const v1::JobSpec& spec, const scheduler::Fleet& fleet,
                const ClusterOptions& options);

// Sets the queue in a new job's spec, and returns notes on that and on its priority. INVALID_JOB
// for an unknown queue, and PERMISSION_DENIED for one that its owner may not use.
absl::StatusOr<std::vector<std::string>> ChooseQueue(JobRecord& job,
                                                     const scheduler::Policy& policy);

// For one job, not a sweep. INVALID_JOB, or NO_CAPABLE_NODE with an explanation.
absl::StatusOr<Admitted> Admit(v1::JobSpec spec, const scheduler::Fleet& fleet,
                               const ClusterOptions& options, bool wait_for_hardware);

}  // namespace muster
