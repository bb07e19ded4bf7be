// From a command line to a job that is ready to submit.
#pragma once

#include <set>

#include "cli/job/flags.h"
#include "sdk/cpp/workdir.h"

namespace muster::cli {

struct JobInput {
  v1::JobSpec spec;                     // Without a workdir and inputs.
  JobFiles files;                       // With absolute paths.
  std::set<std::string> model_folders;  // Those of the trainer's models that lie on this machine.
};

enum class Runs { kHere, kOnCluster };

absl::Status CheckIsUtf8(const fs::path& path);

// A path as a job file gives it, which may start at `~/`.
fs::path ExpandedPath(const std::string& path, const fs::path& folder);

// Reads the job file. Nothing is sent yet.
absl::StatusOr<v1::ParseJobRequest> ReadJobRequest(const JobArguments& arguments);

// Has the coordinator judge the job, finds its files, and checks a trainer's model and data.
absl::StatusOr<JobInput> ParseJob(const Client& client, const v1::ParseJobRequest& request,
                                  const JobArguments& arguments, Runs runs);

// Says what stays behind, uploads the rest, and returns the spec with its workdir and inputs.
absl::StatusOr<v1::JobSpec> UploadFiles(const Client& client, JobInput input);

// Says and refuses the same, but uploads nothing.
absl::Status CheckFiles(const Client& client, JobInput& input);

// For a private run: in the workdir itself, and on all GPUs unless the job says otherwise.
absl::StatusOr<v1::JobSpec> SpecForThisMachine(JobInput input, const v1::Node& node);

}  // namespace muster::cli
