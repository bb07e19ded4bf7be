#pragma once

#include "sdk/cpp/client.h"

namespace muster::cli {

// muster-output/NAME-ID
fs::path DefaultFetchFolder(const v1::Job& job);

// Downloads a job's files and says where they are. Returns false, silently, if it has none.
// Fails, after it has brought the rest, if some could not be brought.
absl::StatusOr<bool> FetchFiles(const Client& client, const v1::Job& job, const fs::path& folder,
                                FetchOptions options = {});

}  // namespace muster::cli
