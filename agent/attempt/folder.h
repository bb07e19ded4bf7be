#pragma once

#include "absl/strings/str_cat.h"
#include "common/os/files.h"

namespace muster {

// The version of this layout, and of the LaunchRecord in it.
inline constexpr int kAttemptFolderFormat = 1;

// Where one attempt's files are on a node.
struct AttemptFolder {
  fs::path root;

  // The job's.
  fs::path workdir() const { return root / "work"; }
  fs::path checkpoints() const { return root / "checkpoints"; }
  fs::path output() const { return root / "output"; }
  fs::path events() const { return root / "events.jsonl"; }
  fs::path error_file(int rank) const { return root / absl::StrCat("error-", rank, ".json"); }

  // The supervisor's.
  fs::path control() const { return root / "control"; }
  fs::path journal() const { return root / "journal"; }
  fs::path log() const { return root / "log"; }

  // The agent's.
  fs::path launch_record() const { return root / "launch.pb"; }
  fs::path frozen() const { return root / "frozen"; }
};

}  // namespace muster
