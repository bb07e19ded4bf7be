#pragma once

#include <vector>

#include "common/os/files.h"

namespace muster {

// Unlike ListFolder, it fails where files would silently be left out. A missing folder has none.
inline absl::StatusOr<std::vector<fs::path>> ListAll(const fs::path& folder) {
  std::vector<fs::path> entries;
  std::error_code error;
  for (fs::directory_iterator it(folder, error), end; it != end; it.increment(error)) {
    entries.push_back(it->path());
  }
  if (!error || error == std::errc::no_such_file_or_directory) return entries;
  return FileError("read", folder, error);
}

}  // namespace muster
