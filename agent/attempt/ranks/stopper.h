#pragma once

#include <optional>

#include "agent/attempt/ranks/supervisor_client.h"
#include "agent/attempt/ranks/throttle.h"
#include "agent/diagnosis/liveness_monitor.h"
#include "agent/storage/snapshot/grace_extension.h"
#include "agent/storage/snapshot/snapshotter.h"

namespace muster {

// Decides when ranks get SIGTERM and SIGKILL: they keep their grace, or get more, only while they
// may be saving. For one thread. All that it is given must outlive it.
class RankStopper {
 public:
  RankStopper(const v1::JobSpec& spec, const AttemptFolder& folder, SupervisorClient& supervisor,
              Snapshotter& snapshots, LivenessMonitor& liveness);

  struct Gang {
    bool is_broken = false;      // As in the assignment.
    bool awaits_rescue = false;  // A survivor here is about to save, or is saving.
    bool is_rescued = false;     // Or it has.
  };

  // Sends what is due. Returns whether the ranks are ending.
  bool Poll(v1::StopMode wanted, Gang gang, const supervisor::Journal& journal, absl::Time now);

 private:
  v1::StopMode StopToSend(v1::StopMode wanted, Gang gang, const supervisor::Journal& journal,
                          absl::Time now);
  bool IsTrainerBeyondSaving(const std::optional<supervisor::RankExit>& failure, Gang gang) const;
  // Has the supervisor wait for a save. Returns whether that wait is over.
  bool IsExtensionOver(const supervisor::Journal& journal, absl::Time now);

  const v1::JobSpec& spec_;
  const AttemptFolder& folder_;
  SupervisorClient& supervisor_;
  Snapshotter& snapshots_;
  LivenessMonitor& liveness_;
  GraceExtension extension_;
  Throttle noting_open_files_{absl::Milliseconds(50)};
  v1::StopMode last_stop_ = v1::STOP_MODE_UNSPECIFIED;
  std::optional<absl::Time> signalled_at_;
  std::optional<absl::Time> broken_at_;
};

// For the last snapshot, once the supervisor has exited.
Ending EndingOf(const supervisor::Journal& journal, const v1::JobSpec& spec);

}  // namespace muster
