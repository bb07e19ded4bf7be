#pragma once

#include "absl/strings/str_cat.h"
#include "common/os/files.h"
#include "muster/v1/job.pb.h"

namespace muster {

// The version of this layout, and of the LaunchRecord in it.
inline constexpr int kAttemptFolderFormat = 1;

// Where one attempt's files are on a node.
struct AttemptFolder {
  static AttemptFolder For(const fs::path& root, const v1::JobSpec& spec) {
    return {root, spec.workdir().path(), spec.checkpoint_dir()};
  }

  // For a command that runs before the ranks, under a supervisor of its own.
  AttemptFolder ForStep() const { return {root, in_place, own_checkpoints, "step-"}; }

  // The job's.
  fs::path workdir() const { return in_place.empty() ? root / "work" : in_place; }
  fs::path checkpoints() const {
    return own_checkpoints.empty() ? root / "checkpoints" : workdir() / own_checkpoints;
  }
  // They are in the user's own folder, so they are neither uploaded nor restored.
  bool checkpoints_stay() const { return !in_place.empty() && !own_checkpoints.empty(); }
  fs::path output() const { return root / "output"; }
  // Links to the checkpoint folder's files, which the hook keeps while steps are not finite.
  fs::path last_good() const { return root / "last-good"; }
  fs::path after() const { return root / "after"; }
  fs::path events() const { return root / "events.jsonl"; }
  // NAME=VALUE, by which its processes are known.
  std::string mark() const { return "MUSTER_EVENTS=" + events().native(); }
  fs::path error_file(int rank) const { return root / absl::StrCat("error-", rank, ".json"); }

  // The supervisor's.
  fs::path control() const { return root / (prefix + "control"); }
  fs::path journal() const { return root / (prefix + "journal"); }
  fs::path exec_socket() const { return root / (prefix + "exec"); }
  fs::path log() const { return root / "log"; }

  // The agent's.
  fs::path launch_record() const { return root / "launch.pb"; }
  fs::path pace() const { return root / "pace"; }
  fs::path frozen() const { return root / "frozen"; }

  fs::path root;
  fs::path in_place;
  fs::path own_checkpoints;
  std::string prefix;
};

}  // namespace muster
