#pragma once

#include <functional>
#include <set>
#include <string>
#include <vector>

#include "coordinator/blobs/retention/deletion_guard.h"
#include "coordinator/blobs/retention/disk_shares.h"
#include "coordinator/blobs/retention/job_changes.h"
#include "coordinator/blobs/retention/lifetimes.h"
#include "coordinator/blobs/retention/retention_clock.h"

namespace muster {

// Decides what has grown too old. It marks such jobs as collected, whereupon the collector deletes
// their files, and it deletes old records: of jobs, of lost nodes and of the audit log. Not
// thread-safe.
class Expiry {
 public:
  // The references must outlive this object.
  struct Surroundings {
    Engine& engine;
    JobChanges& changes;
    Credentials& credentials;
    const DiskShares& shares;
    const DeletionGuard& guard;
    StateMirror& mirror;
    // Has the collector act on the marks so far, and returns how many bytes that lets go.
    std::function<absl::StatusOr<int64_t>()> collect;
  };

  // `clock_file` is the RetentionClock's.
  Expiry(Surroundings surroundings, const Lifetimes& lifetimes, fs::path clock_file);

  absl::Status ExpireWhatIsOld();
  // While room is short, also marks the jobs that have had their least lifetime.
  absl::Status MakeRoom(bool is_full);

 private:
  // Which ended jobs lose their files, oldest first.
  struct Selection {
    absl::Time ended_before;
    std::string_view reason;       // For the log.
    int64_t bytes = INT64_MAX;     // It stops once it has freed these.
    std::set<std::string> owners;  // Empty is any.
  };
  // The jobs whose files unfinished ones need, as of a place in the order of submission.
  struct Pins {
    std::set<std::string> job_ids;
    int64_t sequence = 0;
  };

  absl::Status ExpireJobs(const Selection& selection);
  absl::StatusOr<Pins> FindPins();
  absl::Status Reindex(const std::vector<JobRecord>& jobs);
  absl::Status MarkCollected(std::vector<JobRecord> jobs, std::string_view reason, Pins& pins);
  absl::Status DeleteOldRecords(absl::Time now);

  const Surroundings surroundings_;
  Engine& engine_;
  const DeletionGuard& guard_;
  const Lifetimes lifetimes_;
  RetentionClock clock_;
};

}  // namespace muster
