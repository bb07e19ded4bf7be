// Standard library only, since the supervisor uses it too.
#pragma once

#include <string>

namespace muster {

// Whether `path` is `folder` or lies under it, by their text.
inline bool Holds(const std::string& folder, const std::string& path) {
  return path.starts_with(folder) &&
         (path.size() == folder.size() || folder.ends_with('/') || path[folder.size()] == '/');
}

}  // namespace muster
