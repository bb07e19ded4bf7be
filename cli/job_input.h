// From a command line to a job that is ready to submit.
#pragma once

#include <optional>

#include "cli/arguments.h"
#include "sdk/cpp/client.h"

namespace muster::cli {

struct JobInput {
  v1::JobSpec spec;  // Without a workdir.
  fs::path workdir;  // Absolute.
  bool workdir_was_named = false;
  std::optional<fs::path> trainer_data;  // Absolute, where it was found on this machine.
};

// Reads the job file. Nothing is sent yet.
absl::StatusOr<v1::ParseJobRequest> ReadJobRequest(const JobArguments& arguments);

// Has the coordinator judge the job, and finds its files.
absl::StatusOr<JobInput> ParseJob(const Client& client, const v1::ParseJobRequest& request,
                                  const JobArguments& arguments);

// The files to send along. The spec then names the trainer's data as the nodes will see it.
absl::StatusOr<LocalFiles> GatherFiles(JobInput& input);

// For a private run: in the workdir itself, and on all GPUs unless the job says otherwise.
absl::StatusOr<v1::JobSpec> SpecForThisMachine(JobInput input, const v1::Node& node);

}  // namespace muster::cli
