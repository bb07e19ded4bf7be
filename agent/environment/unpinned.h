#pragma once

#include <string_view>

namespace muster {

// Whether a script or a list of requirements takes code from a repository's branch, which may have
// moved by the next job. A commit, or a tag that looks like a version, is taken to stay.
bool FetchesFromBranch(std::string_view text);

}  // namespace muster
