// What each user keeps on the coordinator's disk: the blobs that the user's jobs hold, their logs,
// and uploads that no job holds yet. The collector counts what is committed, and the services add
// what arrives meanwhile. Thread-safe.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "coordinator/blobs/retention/held_blobs.h"

namespace muster {

// Whom a write counts for.
struct Payer {
  std::string user;
  std::string job_id;  // Empty for a client's upload.
};

class DiskUsage {
 public:
  struct Bytes {
    int64_t files = 0;
    int64_t logs = 0;
  };
  struct Job {
    std::string owner;
    std::string name;
    std::string sweep_id;
    bool has_ended = false;
    HeldBlobs::JobBytes files;
    int64_t log_bytes = 0;
  };
  // A job, or a sweep that has ended.
  struct LargeJob {
    std::string id;
    std::string name;  // Empty for a sweep.
    bool has_ended = false;
    int64_t bytes = 0;  // Roughly, since jobs share blobs.
  };
  struct Refusal {
    absl::Time time;
    std::vector<std::string> digests;
  };

  Bytes Of(const std::string& user) const;
  std::vector<std::string> Users() const;
  int64_t OfJob(const std::string& job_id) const;
  // The user's first few, as they were up to a second ago.
  std::vector<LargeJob> LargestJobs(const std::string& user);

  // For the services. `bytes` is all that has arrived of the blob.
  void NoteUpload(const Payer& payer, const std::string& digest, int64_t bytes);
  void NoteLog(const Payer& payer, int64_t added_bytes);
  // A client of the user's is uploading or submitting.
  void NoteClient(const std::string& user);
  // What the user's clients have uploaded so far will not become a job.
  void NoteRefusal(const std::string& user);

  // For the collector.
  void SetJob(const std::string& job_id, Job job);
  // Returns the digests of what was uploaded for it, and never held.
  std::vector<std::string> ForgetJob(const std::string& job_id);
  void ForgetJobsNotIn(const HeldBlobs& held);
  // Takes each owner's bytes, which from now on include the uploads that have come to be held.
  void SetHeld(const HeldBlobs& held);
  void ForgetUpload(const std::string& digest);
  std::vector<std::string> UploadsBefore(absl::Time time) const;
  std::map<std::string, Refusal> TakeRefusals();  // By user.
  absl::Time LastClientOf(const std::string& user) const;

 private:
  struct User {
    int64_t held_bytes = 0;
    int64_t upload_bytes = 0;
    int64_t log_bytes = 0;
    absl::Time last_client = absl::InfinitePast();
    std::vector<LargeJob> largest;
    absl::Time ranked_at = absl::InfinitePast();
  };
  struct Upload {
    Payer payer;
    int64_t bytes = 0;
    absl::Time time;
  };

  void DropJob(const Job& job) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // `sign` is 1 or -1.
  void Charge(const Upload& upload, int sign) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  std::vector<LargeJob> Rank(const std::string& user) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  mutable absl::Mutex mutex_;
  std::map<std::string, User> users_ ABSL_GUARDED_BY(mutex_);
  absl::flat_hash_map<std::string, Job> jobs_ ABSL_GUARDED_BY(mutex_);
  absl::flat_hash_map<std::string, Upload> uploads_ ABSL_GUARDED_BY(mutex_);  // By digest.
  std::map<std::string, absl::Time> refusals_ ABSL_GUARDED_BY(mutex_);        // By user.
};

}  // namespace muster
