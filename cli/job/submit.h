// The steps that `run`, `submit`, `plan` and `resubmit` share on a cluster.
#pragma once

#include "cli/job/input.h"

namespace muster::cli {

struct UploadedJob {
  Client client;
  v1::JobSpec spec;
};

// A job that names a missing secret or job is an invalid one.
absl::Status BlamingTheJob(const absl::Status& status);

absl::StatusOr<UploadedJob> UploadJob(const JobArguments& job, const ClusterConfig& cluster,
                                      absl::Duration patience = ClientOptions().reconnect_patience);

// Says what there is to know about the job, and prints its id.
Result SubmitAndPrintId(const UploadedJob& uploaded, const JobArguments& job);

}  // namespace muster::cli
