// Who may still write while the coordinator's disk is short of room. Thread-safe, but not to be
// called under the engine's lock.
//
// A user's fair share is a multiple of the room that is still free, as with the dynamic thresholds
// of a switch's shared buffer. So whoever keeps the most is stopped first, and always leaves room
// for those who keep less, however many they are.
#pragma once

#include <set>
#include <string>

#include "coordinator/blobs/disk_space.h"
#include "coordinator/blobs/retention/disk_usage.h"
#include "coordinator/engine/engine.h"

namespace muster {

class DiskShares {
 public:
  // What is passed by reference must outlive this object.
  DiskShares(Engine& engine, const Credentials& credentials, DiskUsage& usage, fs::path blob_folder,
             fs::path log_folder);

  // For a submit, and for each piece of a client's upload. LIMIT_REACHED if the user is over the
  // share, and DISK_FULL if there is no room for anybody's new work.
  absl::Status CheckSubmit(const std::string& user);
  absl::Status CheckUpload(const std::string& user);
  // DISK_FULL in both cases, which an agent waits out.
  absl::Status CheckJobsFiles(const std::string& owner);
  absl::Status CheckJobsLog(const std::string& owner);
  // Returns `status`. If that is DISK_FULL, the job is shown to wait, and is not given up.
  absl::Status NoteIfDiskFull(const std::string& job_id, absl::Status status) const;

  // Those whose new work is refused for their share.
  std::set<std::string> UsersOverShare() const;
  // The bytes that must go for room to be no longer short.
  int64_t Shortfall() const;
  DiskUsage& usage() const { return usage_; }

 private:
  struct Excess {
    int64_t kept = 0;
    int64_t free = 0;
  };

  std::optional<Excess> FindExcess(const std::string& user, const fs::path& folder,
                                   Writer writer) const;
  absl::Status Check(const std::string& user, const fs::path& folder, Writer writer);

  Engine& engine_;
  const Credentials& credentials_;
  DiskUsage& usage_;
  const fs::path blob_folder_;
  const fs::path log_folder_;
  const bool is_one_disk_;
};

}  // namespace muster
