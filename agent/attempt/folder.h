#pragma once

#include <optional>

#include "absl/strings/str_cat.h"
#include "common/files/snapshot.h"
#include "common/os/files.h"
#include "muster/v1/agent_service.pb.h"

namespace muster {

// The version of this layout, and of the LaunchRecord in it. In version 1, the folder had the
// attempt's name, and Muster's own files lay at its top.
inline constexpr int kAttemptFolderFormat = 2;

// Where one attempt's files are on a node. The job's folder has the same path in every attempt.
struct AttemptFolder {
  // For a new attempt. `attempts` is the folder of all jobs' folders.
  static AttemptFolder In(const fs::path& attempts, const std::string& attempt_id);
  // In a job's folder that has been moved to `root`.
  static AttemptFolder At(const fs::path& root, const std::string& attempt_id, int format);
  AttemptFolder With(const v1::JobSpec& spec) const;

  // For a command that runs before the ranks, under a supervisor of its own.
  AttemptFolder ForPreparation() const {
    return {root, own, in_place, checkpoint_location, "step-"};
  }

  std::string attempt_id() const { return own.filename(); }

  // The job's.
  fs::path workdir() const { return in_place.empty() ? root / job_folder::kWorkdir : in_place; }
  fs::path checkpoints() const { return root / checkpoint_location; }
  // They are outside the job's folder, so they are neither stored nor restored.
  bool checkpoints_stay() const { return checkpoint_location.is_absolute(); }
  fs::path output() const { return root / job_folder::kOutput; }
  fs::path scratch() const { return root / job_folder::kScratch; }
  fs::path after() const { return root / job_folder::kAfter; }
  fs::path events() const { return own / "events.jsonl"; }
  // NAME=VALUE, by which its processes are known.
  std::string mark() const { return "MUSTER_EVENTS=" + events().native(); }
  fs::path last_good() const { return own / "last-good"; }
  // It appears when the gang has lost a rank.
  fs::path lost_rank() const { return own / "lost-rank"; }
  fs::path error_file(int rank) const { return own / absl::StrCat("error-", rank, ".json"); }

  // The supervisor's.
  fs::path control() const { return own / (prefix + "control"); }
  fs::path journal() const { return own / (prefix + "journal"); }
  fs::path exec_socket() const { return own / (prefix + "exec"); }
  fs::path log() const { return own / "log"; }

  // The agent's.
  fs::path launch_record() const { return own / "launch.pb"; }
  fs::path exec_key() const { return own / "exec-key"; }
  fs::path pace() const { return own / "pace"; }
  fs::path frozen() const { return own / "frozen"; }

  fs::path root;
  fs::path own;  // Muster's files of this attempt.
  fs::path in_place;
  fs::path checkpoint_location;  // As in Announcement.location.
  std::string prefix;
};

// The folders in which a checkpoint outlives its attempt: the job's own, and those that stay.
std::vector<fs::path> LastingFolders(const AttemptFolder& folder, const v1::JobSpec& spec);

// The `path` and `location` of a checkpoint that a rank has announced, from the checkpoint folder
// or as an absolute path. Nothing if it lies where it would not last.
std::optional<v1::Announcement> LocateCheckpoint(const AttemptFolder& folder,
                                                 const v1::JobSpec& spec, const std::string& path);

}  // namespace muster
