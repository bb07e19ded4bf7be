#pragma once

#include <map>
#include <optional>

#include "agent/attempt/ranks/events.h"
#include "agent/attempt/ranks/hook_watch.h"
#include "agent/attempt/ranks/rescue_watch.h"
#include "agent/attempt/ranks/stopper.h"
#include "agent/attempt/ranks/supervisor_exit.h"
#include "agent/diagnosis/root_cause.h"
#include "agent/diagnosis/work_times.h"
#include "common/jobs/launch.h"

namespace muster {

// Reads what an attempt's ranks do, and reports that and why they failed. For the attempt's thread.
// Its arguments must outlive it.
class RankMonitor {
 public:
  RankMonitor(AttemptState& attempt, SupervisorClient& supervisor, Snapshotter& snapshots,
              LogShipper& metrics);

  // Takes in what has happened, and passes on a stop. Returns how soon to poll again at the latest.
  absl::Duration Poll();

  // The location of the checkpoint that a survivor has saved here; else empty.
  const std::string& rescued() const { return events_.rescue().outcome.location(); }

  // After the supervisor's exit, in this order.
  void TakeLastEvents(const supervisor::Journal& journal);
  void DiagnoseEnd(const supervisor::Journal& journal);
  // Publishes all that is known; with `has_exited`, as the phase ENDED.
  void Report(const supervisor::Journal& journal, bool has_exited);

 private:
  void DumpAllStacks();
  void WarnIfQuiet();
  void KeepStacks(const StackDump& dump) const;
  void TakeEvents();
  void TakeFinding(EventReader::Condition condition);
  void CheckForHook(absl::Time now);
  void CheckForFault(const Hardware& hardware);
  void Diagnose(const supervisor::Journal& journal);
  bool WasCrowdedOut();
  void ReportFailure(const supervisor::Journal& journal);
  v1::RankReport& ReportOf(int rank);
  std::string DeviceOf(int rank) const;
  bool IsGpuBusy() const;
  bool is_ended_for_hook() const {
    return lacks_hook_ && GuardModeOf(spec_) == GuardMode::kEnforce;
  }

  AttemptState& attempt_;
  const v1::Assignment& assigned_;  // As at the launch.
  const v1::JobSpec& spec_;
  SupervisorClient& supervisor_;
  Snapshotter& snapshots_;
  LogShipper& metrics_;
  const SupervisorExit exit_;
  EventReader events_;
  LivenessMonitor liveness_;
  RescueWatch rescue_;
  RankStopper stopper_;
  WorkTimes work_;
  MemoryKills memory_kills_;
  HookWatch hook_;
  std::optional<v1::Finding> finding_;
  bool lacks_hook_ = false;
  std::map<int, v1::RankReport> ranks_;
  std::optional<Diagnosis> diagnosis_;
  std::optional<bool> was_crowded_out_;  // Judged once the kernel has killed a rank.
  size_t diagnosed_ends_ = 0;
  Throttle diagnosing_{absl::Milliseconds(250)};
  std::string quiet_warning_;
  std::string device_fault_;
  bool has_dumped_stacks_ = false;
  absl::Time progress_due_ = absl::InfinitePast();
  absl::Time metrics_due_ = absl::InfinitePast();
};

}  // namespace muster
