#pragma once

#include <functional>
#include <map>

#include "agent/attempt/events.h"
#include "agent/attempt/hook_watch.h"
#include "agent/attempt/log_shipper.h"
#include "agent/attempt/supervised.h"
#include "agent/attempt/throttle.h"
#include "agent/diagnosis/root_cause.h"
#include "agent/diagnosis/vital_signs.h"
#include "agent/diagnosis/work_times.h"
#include "agent/environment/cgroups.h"
#include "agent/hardware/monitor.h"
#include "agent/storage/snapshot/overtime.h"
#include "agent/storage/snapshot/snapshotter.h"

namespace muster {

// Follows an attempt's ranks from their start to their end: passes on orders, and reports how they
// do and why they failed. For one thread.
class Follower {
 public:
  // All of it must outlive the follower.
  struct Setting {
    const LaunchRecord& launch;
    const AttemptFolder& folder;
    const std::vector<std::string>& secrets;
    HardwareMonitor& hardware;
    const RankCgroups& cgroups;
    Snapshotter& snapshots;
    LogShipper& log;
    LogShipper& metrics;
    std::function<void(const std::function<void(v1::AttemptReport&)>& change)> publish;
    std::string warning_on_failure;
    std::vector<std::string> warnings;  // From its preparation.
  };

  Follower(Setting setting, Supervised supervised, bool is_adopted);

  // Becomes ready when the supervisor exits.
  int fd() const { return supervised_.fd(); }
  bool HasExited() const { return supervised_.HasExited(); }
  // Takes in what has happened. Returns how soon to look again if nothing else does.
  absl::Duration Look(const v1::Assignment& assignment, v1::StopMode stop);
  // After the exit: clears up, reports the attempt as ended, and has its last snapshot taken.
  void Finish();

 private:
  v1::StopMode StopToSend(const v1::Assignment& assignment, v1::StopMode wanted,
                          const supervisor::Journal& journal, absl::Time now);
  // Has the supervisor wait for a save. Returns whether that wait is over.
  bool IsOvertimeOver(const supervisor::Journal& journal, absl::Time now);
  void Examine();
  void WarnIfQuiet();
  void KeepStacks(const Examination& examination) const;
  void TakeEvents();
  void TakeFinding(const std::string& when);
  void CheckForHook(absl::Time now);
  void CheckForFault(const Hardware& hardware);
  void Diagnose(const supervisor::Journal& journal);
  void Report(const supervisor::Journal& journal, bool has_exited);
  void ReportEnd(const supervisor::Journal& journal, v1::AttemptReport& report) const;
  void ReportLostFolder(const supervisor::Journal& journal, v1::AttemptReport& report) const;
  v1::RankReport& ReportOf(int rank);
  std::string DeviceOf(int rank) const;
  bool IsGpuBusy() const;

  const Setting setting_;
  const v1::Assignment& assigned_;  // As at the launch.
  const bool is_adopted_;
  Supervised supervised_;
  const Fd job_folder_;
  const Fd all_jobs_folder_;
  EventReader events_;
  VitalSigns vitals_;
  WorkTimes work_;
  MemoryKills memory_kills_;
  HookWatch hook_;
  Overtime overtime_;
  std::optional<absl::Time> signalled_at_;
  std::optional<v1::Finding> finding_;
  bool lacks_hook_ = false;
  std::map<int, v1::RankReport> ranks_;
  std::optional<v1::RootCause> cause_;
  size_t diagnosed_ends_ = 0;
  Throttle diagnosing_;
  Throttle noting_open_files_;
  v1::StopMode last_stop_ = v1::STOP_MODE_UNSPECIFIED;
  std::string quiet_warning_;
  std::string device_fault_;
  bool is_examined_ = false;
  std::optional<absl::Time> broken_at_;
  absl::Time progress_due_ = absl::InfinitePast();
  absl::Time metrics_due_ = absl::InfinitePast();
};

// For a failure that is no rank's.
void SetFailure(v1::RootCause cause, bool interrupted, v1::AttemptReport& report);

}  // namespace muster
