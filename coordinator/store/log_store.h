// The ranks' output: one file of log frames for each attempt and node. Thread-safe.
#pragma once

#include <array>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "common/jobs/log_frame.h"
#include "common/os/files.h"
#include "coordinator/store/state_mirror.h"
#include "muster/v1/job_service.pb.h"

namespace muster {

class LogStore {
 public:
  // `mirror` must outlive this object.
  explicit LogStore(fs::path folder, StateMirror& mirror = StateMirror::None())
      : folder_(std::move(folder)), mirror_(mirror) {}

  // Has the job's files in the folder. Call it before they are read or appended to.
  absl::Status Fetch(const std::string& job_id) const;

  const fs::path& folder() const { return folder_; }
  fs::path PathOf(std::string_view job_id, int attempt, int node_index) const;
  // The node's copy of its events file.
  fs::path EventsOf(std::string_view job_id, int attempt, int node_index) const {
    return PathOf(job_id, attempt, node_index).replace_extension(".events");
  }

  // Writes durably what the log lacks of `data`, unless that leaves a gap. Returns the log's size.
  absl::StatusOr<int64_t> Append(const fs::path& log, int64_t offset, std::string_view data) const;

  // The ids of those that have logs.
  absl::StatusOr<std::set<std::string>> Jobs() const;
  // Jobs still has one that could not be removed.
  void Remove(const std::string& job_id) const;
  // `replace` puts other logs in the folder, which from then on are all that there are.
  absl::Status ReplaceAll(absl::FunctionRef<absl::Status()> replace) const;

 private:
  // Some of the jobs, so that a long fetch holds up few others.
  struct Stripe {
    absl::Mutex mutex;
    absl::flat_hash_set<std::string> fetched ABSL_GUARDED_BY(mutex);
  };

  Stripe& StripeOf(const std::string& job_id) const;

  const fs::path folder_;
  StateMirror& mirror_;
  mutable absl::Mutex replacing_;
  mutable std::array<Stripe, 64> stripes_;
};

// Reads one attempt's logs, which may still grow, merged by the nodes' clocks.
class LogReader {
 public:
  LogReader(const LogStore& store, std::string_view job_id, int attempt,
            const v1::Placement& placement);

  // Goes on from a position of this attempt. INVALID_REQUEST unless a chunk ended there.
  absl::Status Seek(const v1::LogPosition& position);

  // Adds about `limit` bytes to `response`, or all there is; with `rank`, only that rank's output.
  absl::Status Read(std::optional<int> rank, int64_t limit, v1::ReadLogsResponse& response);

 private:
  struct Cursor {
    fs::path path;
    int64_t offset = 0;  // Of the next frame.
    std::string buffer;
    int64_t buffer_offset = 0;

    // The next frame's header, once all of the frame is in the buffer.
    absl::StatusOr<std::optional<LogFrameHeader>> Peek();
    std::string_view Unread() const;
  };

  const int attempt_;
  const int world_size_;
  std::vector<Cursor> cursors_;
};

}  // namespace muster
