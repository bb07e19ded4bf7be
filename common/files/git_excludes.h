// Finds the ignore files that git keeps outside the working tree.
#pragma once

#include "common/os/files.h"

namespace muster {

// The info/exclude of the repository, worktree or submodule whose top is `top`. It may not exist.
fs::path RepositoryExcludeFile(const fs::path& top);

// What core.excludesFile names in `folder`, or else git's default. It may be empty, or not exist.
fs::path GlobalExcludeFile(const fs::path& folder);

}  // namespace muster
