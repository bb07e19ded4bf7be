// Chooses the files of a folder that a job takes along.
#pragma once

#include "absl/status/statusor.h"
#include "common/files/scan.h"

namespace muster {

inline constexpr int64_t kMaxWorkdirBytes = 2 * kGiB;

// Where `muster fetch` puts files unless it is told otherwise.
inline constexpr std::string_view kOutputFolderName = "muster-output";

// Passes over version control, Python environments and caches, fetched outputs, and a cluster's
// state and tokens. INVALID_ARGUMENT if the folder is missing or past a limit.
absl::StatusOr<FolderScan> ScanWorkdir(const fs::path& folder);

}  // namespace muster
