// Gives a job its code and its data.
//
//   RETURN_IF_ERROR(AttachFiles(client, {.workdir = ".", .inputs = {"data"}}, spec));
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/files/transfer.h"
#include "common/files/workdir/workdir_scan.h"
#include "sdk/cpp/client.h"

namespace muster {

// Relative paths start at the current folder.
struct JobFiles {
  fs::path workdir;
  bool sends_workdir = true;     // Else it only decides where the inputs appear.
  std::vector<fs::path> inputs;  // Also as s3://BUCKET/KEY.
  // A file for `trainer.data`, which is sent along wherever it is.
  fs::path trainer_data;
};

struct AttachOptions {
  // Hears, before the upload, of what stays behind.
  std::function<void(std::string_view)> on_note;
  ProgressListener on_progress;
  // Judges the files and sets the inputs on shared storage, but reads and uploads nothing.
  bool is_dry_run = false;
};

// Uploads what the cluster lacks, and sets the spec's `workdir` and `inputs`. INVALID_ARGUMENT if
// the files break a rule in docs/guides/data-and-results.md.
absl::Status AttachFiles(const Client& client, const JobFiles& files, v1::JobSpec& spec,
                         const AttachOptions& options = {});

struct LocatedInput {
  std::string path;   // Where it appears in the workdir.
  fs::path location;  // On this machine, with every link resolved.
  bool is_in_workdir = false;
};

// INVALID_ARGUMENT if an input is missing, or would appear where something else does.
absl::StatusOr<std::vector<LocatedInput>> LocateInputs(const JobFiles& files);

}  // namespace muster
