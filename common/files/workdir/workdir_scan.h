// Chooses the files of a folder that a job takes along.
#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/files/scan.h"

namespace muster {

// Where `muster fetch` puts files unless it is told otherwise.
inline constexpr std::string_view kOutputFolderName = "muster-output";

struct WorkdirScan : FolderScan {
  // What a rule passed over, by path, with the ignore file that has the rule; empty for Muster's.
  std::map<std::string, std::string> skipped;
  // Why each path stays behind, whether skipped or left out, as a value of Workdir.left_out.
  std::map<std::string, std::string> reasons;
  // The keys and credentials that stay behind, with those reasons. A whole folder counts as one.
  std::map<std::string, std::string> credentials;
  // Why git could not say which files it tracks.
  absl::Status git_status;
};

// Passes over what git's ignore files and .musterignore files name, version control, Python
// environments and caches, fetched outputs, a cluster's state, credentials, and the paths in
// `inputs`. What git tracks is exempt from git's ignore files only.
// INVALID_ARGUMENT if the folder is missing or past a limit.
absl::StatusOr<WorkdirScan> ScanWorkdir(const fs::path& folder,
                                        const std::set<std::string>& inputs = {});

// The largest of what was skipped, as "data/ (3 GiB)". Very many files are only partly measured.
std::vector<std::string> LargestSkipped(const fs::path& folder, const WorkdirScan& scan);

}  // namespace muster
