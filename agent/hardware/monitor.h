#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "absl/synchronization/mutex.h"
#include "agent/hardware/device_claims.h"
#include "agent/hardware/faults.h"
#include "agent/hardware/probe/prober.h"
#include "agent/hardware/probe/verdicts.h"
#include "agent/hardware/survey_process.h"
#include "common/files/scan.h"
#include "common/os/signals.h"
#include "common/os/unix_ids.h"

namespace muster {

struct MonitorOptions {
  fs::path state_folder;
  fs::path cache_folder;
  std::string cluster_id;
  std::optional<v1::Node> simulated;  // Else the real hardware.
  MachineShare share;
  absl::Duration interval = kDefaultSurveyInterval;
  bool probe = true;
  std::vector<PrecisionOverride> overrides;
  std::map<std::string, fs::path> pythons;  // By name, beside the one on the PATH.
  // Whose ids a Python gets when its packages are listed; nothing for the agent's.
  std::function<std::optional<UnixIds>(const fs::path&)> python_ids = [](const fs::path&) {
    return std::optional<UnixIds>();
  };
  Environment rank_environment;
  std::function<void()> on_change;  // Called from any thread.
};

// Files on the state folder's disk that can go whenever jobs need the room.
struct DiskCache {
  std::function<int64_t()> size_bytes = [] { return 0; };
  std::function<void()> clear = [] {};
};

// The node's hardware at one moment.
struct Hardware {
  v1::Node node;        // Without a name, an address, labels or readings.
  int64_t version = 0;  // Rises when `node` changes.
  bool mask_by_uuid = false;
  v1::Node by_rule;  // The devices before measurements and overrides.
  std::map<std::string, v1::Telemetry> telemetry;
  std::map<std::string, std::string> occupied;
};

// Keeps up with the node's devices: what they are, how they do, and what they were measured to do.
// Thread-safe. It lives until the process ends.
class HardwareMonitor {
 public:
  // Waits for the first survey, though not for a driver that hangs, nor for probes or Pythons.
  explicit HardwareMonitor(MonitorOptions options);
  ~HardwareMonitor() = delete;

  std::shared_ptr<const Hardware> Current() const;
  // The same after a new survey, if one comes in good time.
  std::shared_ptr<const Hardware> Fresh();

  // Looks at the state folder's disk now. If it is full, the node has a problem that says so.
  bool HasFullDisk();
  // It counts as free space, and is cleared before the disk is called full.
  void SetDiskCache(DiskCache cache);

  void SetJobs(bool has_jobs, const std::map<std::string, std::string>& job_by_device);
  void SetUndrainMarks(std::map<std::string, int64_t> marks);

 private:
  void Run();
  void InspectPythons();
  void Take(Survey survey) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Publish() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void StoreFaults() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Duration SurveyTimeout() const { return kIntervalsUntilHung * options_.interval; }

  const MonitorOptions options_;
  Wakeup wakeup_;
  std::optional<Prober> prober_;

  mutable absl::Mutex mutex_;
  std::optional<SurveyProcess> process_ ABSL_GUARDED_BY(mutex_);
  DeviceClaims claims_ ABSL_GUARDED_BY(mutex_);
  FaultTracker faults_ ABSL_GUARDED_BY(mutex_);
  std::string stored_faults_ ABSL_GUARDED_BY(mutex_);
  Survey survey_ ABSL_GUARDED_BY(mutex_);
  bool is_hung_ ABSL_GUARDED_BY(mutex_) = false;
  DiskCache disk_cache_ ABSL_GUARDED_BY(mutex_);
  bool is_disk_full_ ABSL_GUARDED_BY(mutex_) = false;
  bool has_jobs_ ABSL_GUARDED_BY(mutex_) = false;
  std::map<std::string, std::string> job_by_device_ ABSL_GUARDED_BY(mutex_);
  std::map<std::string, int64_t> undrain_marks_ ABSL_GUARDED_BY(mutex_);
  std::optional<std::vector<v1::Python>> pythons_ ABSL_GUARDED_BY(mutex_);
  std::optional<FileStamp> trainer_stamp_ ABSL_GUARDED_BY(mutex_);
  v1::Node host_ ABSL_GUARDED_BY(mutex_);
  std::shared_ptr<const Hardware> current_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace muster
