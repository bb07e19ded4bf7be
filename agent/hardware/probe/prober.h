// Measures devices with `muster-trainer --probe`, and gives way to any job.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <thread>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "common/os/process.h"
#include "common/os/signals.h"
#include "muster/v1/nodes.pb.h"

namespace muster {

struct ProbeOptions {
  fs::path trainer;
  // The trainer's whole environment, with the device's mask and MUSTER_DEVICE. A Prober calls it
  // on its own thread.
  std::function<Environment(const v1::Device&)> environment;
  absl::Duration timeout = absl::Minutes(2);    // For each run, and for another probe to end.
  absl::Duration idle_time = absl::Seconds(2);  // How long a Prober leaves a free device alone.
};

// Blocks for one run of a few seconds, or for more if the result would change one of `device`'s
// verdicts, which must be the rules' own. A CPU's figures are those of one core. A trainer that is
// missing, fails or runs out of time yields a measurement with an `error`.
//   CANCELLED    `cancel_fd` is readable, or a job holds the device. The trainer has been killed.
//   UNAVAILABLE  Another probe held the device for the whole timeout.
absl::StatusOr<v1::Measurement> MeasureDevice(const v1::Device& device, const ProbeOptions& options,
                                              int cancel_fd = -1);

// Measures a node's idle devices in the background, one at a time, and remembers the results. A
// probe that fails is tried again only after a restart or a change of hardware.
// Thread-safe; no method waits for a probe. The destructor kills one that is running.
class Prober {
 public:
  // Reads the cache. `on_change` is called after each new result, on the prober's thread and with
  // no lock held.
  Prober(ProbeOptions options, fs::path cache_file, std::function<void()> on_change);
  Prober(const Prober&) = delete;
  Prober& operator=(const Prober&) = delete;
  ~Prober();

  // `node` has the rules' verdicts, with no measurement or override applied. Measurements() has its
  // cached results as soon as this returns. A simulated node is never probed, nor is a device that
  // has a fault, is drained or is unavailable. Cheap to repeat.
  void SetHardware(const v1::Node& node) ABSL_LOCKS_EXCLUDED(mutex_);

  // The CPU is busy while the node has any job. Cancels the probe of a device that is now busy.
  void SetBusy(bool has_jobs, std::set<std::string> busy_device_ids) ABSL_LOCKS_EXCLUDED(mutex_);

  // Drops a device's result so that it is measured again, as after a repair.
  void Forget(const std::string& device_id) ABSL_LOCKS_EXCLUDED(mutex_);

  // By device id; only those of the present hardware, driver and trainer.
  std::map<std::string, v1::Measurement> Measurements() const ABSL_LOCKS_EXCLUDED(mutex_);

 private:
  struct Target {
    v1::Device device;
    std::string key;                          // Its result's name in the cache.
    absl::Time due = absl::InfiniteFuture();  // Infinite while it is busy or has a result.
    bool was_locked = false;                  // By a job, when last looked at.
  };

  void Run() ABSL_LOCKS_EXCLUDED(mutex_);
  void Probe(const Target& target) ABSL_LOCKS_EXCLUDED(mutex_);
  void SaveCache() ABSL_LOCKS_EXCLUDED(mutex_);
  void Reschedule() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  std::optional<Target> TakeDue(absl::Time& next) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const ProbeOptions options_;
  const fs::path cache_file_;
  const std::function<void()> on_change_;
  Wakeup changed_;
  Wakeup cancel_;

  mutable absl::Mutex mutex_;
  std::vector<Target> targets_ ABSL_GUARDED_BY(mutex_);
  std::map<std::string, v1::Measurement> results_ ABSL_GUARDED_BY(mutex_);  // By key.
  bool unsaved_ ABSL_GUARDED_BY(mutex_) = false;
  bool has_jobs_ ABSL_GUARDED_BY(mutex_) = false;
  std::set<std::string> busy_ ABSL_GUARDED_BY(mutex_);
  std::string running_key_ ABSL_GUARDED_BY(mutex_);  // Empty once that probe is cancelled.
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;

  std::thread thread_;
};

}  // namespace muster
