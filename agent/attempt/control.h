#pragma once

#include <atomic>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/synchronization/mutex.h"
#include "absl/synchronization/notification.h"
#include "agent/supervisor/protocol.h"
#include "common/files/transfer.h"
#include "common/os/signals.h"
#include "muster/v1/agent_service.pb.h"

namespace muster {

// Carries orders to an attempt's thread, and its report back. Thread-safe.
class AttemptControl {
 public:
  // `changed` is notified when the report changes. `confinement` is the node's, if it has any.
  AttemptControl(const v1::Assignment& assignment, bool is_adopted, Wakeup& changed,
                 std::optional<supervisor::Confinement::Way> confinement);

  // For the rest of the agent.

  void Update(const v1::Assignment& assignment);
  // On the agent's own account.
  void Stop(v1::StopMode mode);
  // Kills the ranks for the room that they take on the disk, unless they have ended.
  void Evict(const std::string& why);
  // The coordinator no longer lists the attempt, so its ranks are killed. The folder is deleted if
  // everything was saved and the coordinator is known to have heard so; else it is kept.
  void Dismiss(bool reports_were_heard);
  v1::AttemptReport Report() const;
  // The GPUs that it uses with the coordinator's consent.
  std::vector<std::string> AssignedDevices() const;

  // For the attempt's steps.

  std::shared_ptr<const v1::Assignment> assignment() const;
  v1::StopMode WantedStop() const;
  // CANCELLED once any stop is wanted.
  absl::Status CheckNotStopped() const;
  bool IsDismissed() const { return dismissed_.HasBeenNotified(); }
  // Whether the coordinator had heard of the phase SAVED when it dismissed the attempt.
  bool WasSaveAcknowledged() const;
  // Until there is an order, or the wakeup is notified.
  void Wait(absl::Duration timeout = absl::InfiniteDuration(), int also_fd = -1);
  Wakeup& wakeup() { return wakeup_; }
  // Makes a masked copy of `draft` the report, if it has changed. An eviction is added to it first.
  void Publish(v1::AttemptReport& draft, const std::vector<std::string>& secrets);
  // It comes often and is masked already, so it travels apart from the draft.
  void PublishProgress(v1::Progress progress);
  // A transfer goes on until the attempt is dismissed, or is stopped before its ranks have started.
  TransferOptions MakeTransferOptions();

 private:
  bool ShouldGiveUpTransfers() const;

  Wakeup& changed_;
  const std::optional<supervisor::Confinement::Way> confinement_;
  Wakeup wakeup_;
  absl::Notification dismissed_;
  std::atomic<int64_t> transferred_bytes_ = 0;

  mutable absl::Mutex mutex_;
  std::shared_ptr<const v1::Assignment> assignment_ ABSL_GUARDED_BY(mutex_);
  bool assignment_is_fresh_ ABSL_GUARDED_BY(mutex_);  // Not just the launch record's copy.
  v1::StopMode own_stop_ ABSL_GUARDED_BY(mutex_) = v1::STOP_MODE_UNSPECIFIED;
  bool was_save_acknowledged_ ABSL_GUARDED_BY(mutex_) = false;
  std::string eviction_ ABSL_GUARDED_BY(mutex_);
  std::string last_draft_ ABSL_GUARDED_BY(mutex_);  // Serialized.
  v1::AttemptReport report_ ABSL_GUARDED_BY(mutex_);
  std::optional<v1::Progress> progress_ ABSL_GUARDED_BY(mutex_);
};

// For a failure that is no rank's. `interrupted` says that the node is to blame, and not the job.
void SetFailure(v1::RootCause cause, bool interrupted, v1::AttemptReport& report);

}  // namespace muster
