#pragma once

#include <functional>
#include <optional>
#include <thread>
#include <vector>

#include "absl/synchronization/mutex.h"
#include "agent/storage/snapshot/read_watch.h"
#include "agent/storage/snapshot/snapshot_policy.h"
#include "agent/storage/snapshot/unfinished.h"
#include "agent/storage/snapshot/uploader.h"

namespace muster {

// Stores this node's part of a job's folder, on a thread of its own. Thread-safe.
//
// A node calls for a snapshot, and the coordinator then asks every node for its part. Each freezes
// its files. Once all have, each checks that its own have not moved on, so that the parts show one
// moment of the job, and uploads them.
class Snapshotter {
 public:
  struct Last {
    std::string tree;   // Empty if there is nothing to store, or after an error.
    std::string error;  // Why some files are not stored.
    std::vector<std::string> warnings;
    bool has_save = false;
    LocalFiles files;  // Those on the disk, with their digests.
  };

  // `launch` and `transfer` must outlive this object.
  // `on_change` is called, from any thread, when what it has to report may have changed.
  Snapshotter(const LaunchRecord& launch, const AttemptFolder& folder, const Transfer& transfer,
              ReadWatch reads, std::function<void()> on_change);
  // Waits for an upload that is under way.
  ~Snapshotter();

  // The attempt's `number`th announcement on this node. It replaces an earlier one that the
  // coordinator has not taken up, so a job that saves faster than the network builds no backlog.
  void Announce(int64_t number, v1::Announcement announcement);
  // What is written from then on may hold an overflow's damage. Nothing once it no longer may.
  void SetSpoiltSince(std::optional<absl::Time> time);
  // Looks at what the ranks are writing, in case they are about to be cut off.
  void NoteOpenFiles();
  void Follow(const v1::Assignment& assignment);
  // Once no process is left. `open` and `spoilt_since` are filled in here.
  void End(Ending ending);

  void Report(v1::AttemptReport& report) const;
  // Null until the last snapshot is uploaded.
  const Last* last() const;
  // Whether the coordinator has yet to take up a checkpoint that was announced here.
  bool is_calling() const;

 private:
  struct Announced {
    std::string location;
    absl::Time time;
  };

  const v1::Announcement* Unserved() const ABSL_SHARED_LOCKS_REQUIRED(mutex_);
  bool HasWork() const ABSL_SHARED_LOCKS_REQUIRED(mutex_);
  void Run();
  absl::StatusOr<FolderScanner::Result> Scan(bool is_last = false);
  SnapshotPolicy::Verdict Judge(const LocalFiles& scan);
  // Returns the time until the next look.
  absl::Duration Look();
  void Serve(const v1::Announcement& wanted);
  absl::Status TakePart(const v1::Announcement& wanted, v1::CheckpointPart& part);
  absl::Status FreezeAndUpload(const v1::Announcement& wanted, const std::string& location,
                               LocalFiles scan, LocalFiles& manifest, v1::CheckpointPart& part);
  absl::Status CheckAnnounced(const v1::Announcement& wanted, const std::string& location,
                              const LocalFiles& scan, v1::CheckpointPart& part);
  absl::Status AwaitOtherNodes(const v1::CheckpointPart& part);
  void Publish(const v1::CheckpointPart& part);
  Last TakeLast(Ending ending);

  const v1::Assignment& assigned_;  // As at the launch.
  const AttemptFolder folder_;
  const bool is_unflushed_;
  const std::function<void()> on_change_;

  // The thread's own.
  Uploader uploader_;
  SnapshotPolicy policy_;
  ReadWatch reads_;
  std::string series_with_files_;  // Of the newest announced checkpoint that had files here.

  mutable absl::Mutex mutex_;
  std::vector<v1::Announcement> wanted_ ABSL_GUARDED_BY(mutex_);
  std::vector<v1::CheckpointPart> parts_ ABSL_GUARDED_BY(mutex_);
  std::optional<v1::Announcement> call_ ABSL_GUARDED_BY(mutex_);  // Until it is taken up.
  int64_t calls_seen_ ABSL_GUARDED_BY(mutex_) = 0;
  std::string committed_ ABSL_GUARDED_BY(mutex_);
  Announced announced_ ABSL_GUARDED_BY(mutex_);
  std::optional<absl::Time> spoilt_since_ ABSL_GUARDED_BY(mutex_);
  OpenFiles open_ ABSL_GUARDED_BY(mutex_);
  v1::Resumption resumption_ ABSL_GUARDED_BY(mutex_) = v1::RESUMPTION_UNSPECIFIED;
  std::optional<Ending> ending_ ABSL_GUARDED_BY(mutex_);
  std::optional<Last> last_ ABSL_GUARDED_BY(mutex_);
  bool is_closing_ ABSL_GUARDED_BY(mutex_) = false;
  std::thread thread_;
};

// For a node whose ranks never started: refuses each snapshot that is wanted of it.
void RefuseSnapshots(const v1::Assignment& assignment, v1::AttemptReport& report);

}  // namespace muster
