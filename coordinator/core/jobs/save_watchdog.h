#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "absl/time/time.h"
#include "coordinator/core/jobs/attempt.h"
#include "coordinator/core/records.h"

namespace muster {

// Gives up on the files of an attempt whose ranks have ended, once their upload has stopped making
// progress. Waiting for room on the disk counts as progress. Not thread-safe.
class SaveWatchdog {
 public:
  void NoteProgress(absl::Time now) { last_progress_ = now; }
  // How much the node says that it has uploaded.
  void NoteBytes(int node_index, int64_t bytes, absl::Time now);
  JobChange NoteNoRoom(const JobRecord& job, std::string why, absl::Time now);
  // `absent` is for how long the coordinator has not run since the last call.
  JobChange Tick(JobRecord& job, absl::Duration timeout, absl::Duration absent, absl::Time now);

  // Why the job's files or output are being refused; else empty.
  std::string WhyNoRoom() const { return no_room_ ? no_room_->why : ""; }

 private:
  struct NoRoom {
    std::string why;
    absl::Time since;
    absl::Time last_refusal;
  };

  absl::Time last_progress_;
  std::map<int, int64_t> bytes_;  // By node index.
  std::optional<NoRoom> no_room_;
};

}  // namespace muster
