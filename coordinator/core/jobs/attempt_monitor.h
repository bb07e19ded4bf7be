#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "absl/time/time.h"
#include "coordinator/core/jobs/attempt.h"
#include "coordinator/core/jobs/diagnosis.h"
#include "coordinator/core/records.h"

namespace muster {

// Follows one running attempt through its nodes' reports: its progress, what they are preparing,
// and whether it has hung. Every call takes the job whose last attempt that is. Not thread-safe.
class AttemptMonitor {
 public:
  AttemptMonitor() = default;
  // Only a monitor that saw the attempt begin can tell when its first step did.
  explicit AttemptMonitor(bool saw_start) : saw_start_(saw_start) {}

  // `objection`, unless it is empty, says why the node's Python does not meet the job's needs.
  JobChange TakeReport(JobRecord& job, int node_index, const v1::AttemptReport& report,
                       const std::string& objection, absl::Time now);
  JobChange Tick(JobRecord& job, absl::Time now);

  // What the nodes are preparing, in words; else empty.
  std::string Activity(const JobRecord& job) const;

 private:
  JobChange TakeProgress(JobRecord& job, int node_index, const v1::Progress& progress,
                         absl::Time now);
  // Has a hung attempt examined, and then killed. Returns whether its record changed.
  bool JudgeHang(JobRecord& job, absl::Time now);
  bool WarnOfEarlyExit(AttemptRecord& attempt, absl::Time now);

  bool saw_start_ = false;
  int64_t first_step_ = 0;
  absl::Time first_step_at_;
  std::map<int, std::string> activities_;  // By node index.
  RankWatch ranks_;
  std::optional<absl::Time> examined_since_;
  std::optional<absl::Time> early_exit_due_;
};

}  // namespace muster
