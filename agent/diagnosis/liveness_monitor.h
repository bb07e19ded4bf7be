#pragma once

#include <functional>
#include <map>

#include "agent/attempt/folder.h"
#include "agent/diagnosis/hang_detector.h"
#include "agent/diagnosis/processes.h"
#include "agent/diagnosis/stack_dump.h"

namespace muster {

// Gathers what the HangDetector needs from an attempt's files and processes. For one thread.
class LivenessMonitor {
 public:
  // The counts are since the attempt's start.
  struct Readings {
    int64_t event_lines = 0;
    int64_t steps = 0;
    bool is_past_last_step = false;
    bool is_gpu_busy = false;
  };

  LivenessMonitor(const v1::Assignment& assignment, AttemptFolder folder, bool is_adopted,
                  absl::Time now);

  void Look(absl::Time now, const Readings& readings);
  const HangDetector::Verdict& verdict() const { return verdict_; }
  std::string Suspicion() const { return is_off_ ? "" : detector_.Suspicion(); }

  // What `keep` writes is not taken for the job's own work.
  StackDump DumpIdleStacks(const std::function<void(const StackDump&)>& keep = nullptr);

  // For the survivors of a failure: how long nothing has shown that they may still save. Counted
  // from the first call at most. Call it several times a second.
  absl::Duration TimeWithoutSaving(absl::Time now);

 private:
  struct Sample {
    absl::Time time;
    std::map<pid_t, std::pair<double, int64_t>> used;  // CPU seconds and bytes moved.
    uint64_t writes = 0;
  };

  Sample TakeSample(absl::Time now, const std::vector<Process>& processes) const;
  static bool IsAtWork(const Sample& before, const Sample& after, double busy_cores);
  // Returns whether they have written a file since the last time.
  bool LookCloser(absl::Time now, bool is_gpu_busy);
  void LookAtStacks(absl::Time now);
  void KeepPace();

  const AttemptFolder folder_;
  const v1::NodeShare share_;
  const bool is_off_;
  HangDetector detector_;
  HangDetector::Verdict verdict_;
  HangDetector::Pace kept_pace_;
  bool has_backlog_;  // Of steps that came while no agent ran.
  Readings last_;
  int64_t log_bytes_ = 0;
  std::optional<Sample> sample_;
  HangDetector::Processes processes_ = HangDetector::Processes::kUnknown;
  bool all_wait_ = false;
  absl::Time stacks_due_ = absl::InfinitePast();
  std::optional<Sample> survivors_;
  absl::Duration without_saving_;
};

}  // namespace muster
