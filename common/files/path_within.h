#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "common/files/tree.h"

namespace muster {

// Nothing unless `path` is `folder` or lies under it, by their names alone.
inline std::optional<std::string> PathWithin(const std::filesystem::path& path,
                                             const std::filesystem::path& folder) {
  const auto relative = path.lexically_normal().lexically_relative(folder.lexically_normal());
  return relative.empty() ? std::nullopt : NormalizedPath(relative.native());
}

}  // namespace muster
