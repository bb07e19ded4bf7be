// A line that a daemon rewrites from its main loop. Probes read its words, and its age.
#pragma once

#include <sys/stat.h>
#include <unistd.h>

#include <cstdio>

#include "absl/log/log.h"
#include "absl/strings/str_cat.h"
#include "common/os/files.h"

namespace muster {

// Atomically, and for all to read. An empty path means that none was asked for.
inline void WriteStatusFile(const fs::path& path, std::string_view words) {
  if (path.empty()) return;
  const fs::path fresh = path.native() + ".new";
  ::unlink(fresh.c_str());
  const absl::StatusOr<Fd> file = OpenFile(fresh, O_WRONLY | O_CREAT | O_EXCL);
  absl::Status status =
      file.ok() ? WriteAll(*file, absl::StrCat(words, "\n"), fresh) : file.status();
  if (status.ok() &&
      (::fchmod(file->get(), 0644) != 0 || ::rename(fresh.c_str(), path.c_str()) != 0)) {
    status = FileError("replace", path);
  }
  LOG_IF_EVERY_N_SEC(WARNING, !status.ok(), 60) << "--status-file: " << status.message();
}

}  // namespace muster
