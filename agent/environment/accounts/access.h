// Which paths an account can reach, and which it can change.
#pragma once

#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "common/os/files.h"

namespace muster {

// The folder on the way to `path` that is closed to the account that the thread impersonates; or
// `path` itself, if that refuses `mode`. Nothing if it can be reached, or is missing.
std::optional<fs::path> WhatBlocks(const fs::path& path, int mode);

// The same, as a failure that names the fix. `what` is "the trainer".
absl::Status CheckAccess(std::string_view account, std::string_view what, const fs::path& path,
                         int mode);

// The longest start of `path`, which must hold no link, in whose place the account that the thread
// impersonates cannot put something else. Root may use it without being led astray.
fs::path StablePrefixOf(const fs::path& path);

// The first part of `path` that someone other than root can change.
std::optional<fs::path> WhatOthersCanChange(const fs::path& path);

}  // namespace muster
