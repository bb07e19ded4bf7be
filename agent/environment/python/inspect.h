// Finds out what a Python installation holds, without touching a GPU.
#pragma once

#include <optional>
#include <string>

#include "absl/time/time.h"
#include "common/os/process.h"
#include "common/os/unix_ids.h"
#include "muster/v1/nodes.pb.h"

namespace muster {

// Runs the interpreter under `environment`, which should be what ranks inherit. Blocks, and is
// thread-safe. A failure goes into the result's `error`.
//
// A GPU build of torch is imported, in a second run, for its list of kernels, which is then kept in
// `cache_folder` until the installation changes. If that run fails, the list stays empty,
// and the import is not tried again for an hour.
// Each run is killed after `timeout`, or when this process dies. With `ids`, it has those.
v1::Python InspectPython(const std::string& name, const fs::path& interpreter,
                         const Environment& environment, const fs::path& cache_folder,
                         absl::Duration timeout = absl::Minutes(2),
                         const std::optional<UnixIds>& ids = std::nullopt);

// The same from what kListingScript wrote to a file, where the agent cannot run the Python itself.
v1::Python ReadPythonListing(const fs::path& file);

// What a rank gets for `python`, or else for `python3`. Relative entries of PATH are passed over.
std::optional<fs::path> FindPythonOnPath(const Environment& environment);

}  // namespace muster
