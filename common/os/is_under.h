// Standard library only, since the supervisor uses it too.
#pragma once

#include <string_view>

namespace muster {

// Whether `path` is `folder` or lies under it, by their text. Everything lies under ".".
inline bool IsUnder(std::string_view path, std::string_view folder) {
  return folder == "." ||
         (path.starts_with(folder) &&
          (path.size() == folder.size() || folder.ends_with('/') || path[folder.size()] == '/'));
}

}  // namespace muster
