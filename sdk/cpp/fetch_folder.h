// Writes a job's files into a user's folder without replacing the user's own.
#pragma once

#include <functional>

#include "absl/status/statusor.h"
#include "sdk/cpp/client.h"

namespace muster {

// Writes these entries under the folder, as Transfer::Download does.
using TreeWriter = std::function<absl::Status(const Tree&)>;

// Gives `write` the entries that the folder lacks, except where that would replace something that
// no fetch wrote or that has changed since. What was written is noted in ~/.cache/muster/fetched.
absl::StatusOr<Fetched> FetchInto(const fs::path& folder, const Tree& files,
                                  const FetchOptions& options, const TreeWriter& write);

}  // namespace muster
