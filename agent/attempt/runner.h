#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <optional>
#include <thread>

#include "absl/synchronization/mutex.h"
#include "absl/synchronization/notification.h"
#include "agent/attempt/file_watcher.h"
#include "agent/attempt/files.h"
#include "agent/attempt/launch_plan.h"
#include "agent/attempt/leftovers.h"
#include "agent/attempt/log_shipper.h"
#include "agent/attempt/supervised.h"
#include "agent/environment/accounts/accounts.h"
#include "agent/environment/cgroups.h"
#include "agent/environment/confinement/confiner.h"
#include "agent/environment/resources/memory_guard.h"
#include "agent/environment/temporary_folder.h"
#include "agent/hardware/monitor.h"
#include "agent/storage/courier.h"
#include "agent/storage/file_cache.h"
#include "agent/storage/snapshot/snapshotter.h"

namespace muster {

// What all of an agent's attempts share.
struct RunnerContext {
  LaunchSite site;  // Its node has only a name, an address and labels; `hardware` has the rest.
  HardwareMonitor& hardware;
  FileCache& files;
  std::shared_ptr<grpc::Channel> channel;
  Wakeup& changed;  // Notified when there is something new to report.
  CgroupHome cgroups;
  const Accounts& accounts;
  Confiner& confiner;
  Courier& courier;
  Tenants& tenants;
  MemoryGuard& memory;
  FileWatcher watcher;
};

// Takes this node's part of one attempt through its life, on a thread of its own. Thread-safe.
// That thread, and those that it starts, impersonate the job's account or keep within its jail.
// A process that exits in the middle loses nothing: the next one adopts the attempt.
class Runner {
 public:
  // What a job's attempt hands to its next one on this node. The files stay until it is dropped.
  struct Handover {
    absl::Notification is_vacated;  // The job's folder has been moved out of the way.
    LocalFiles files;               // From then on: those that are stored, and may be taken.
    std::shared_ptr<const void> keeps_files;
  };
  using Handovers = std::vector<std::shared_ptr<Handover>>;

  Runner(RunnerContext& context, const v1::Assignment& assignment, Handovers earlier);
  // One for each attempt that an earlier agent launched from this state folder.
  static std::vector<std::unique_ptr<Runner>> AdoptAll(RunnerContext& context);
  // Only once IsFinished().
  ~Runner() { thread_.join(); }

  void Update(const v1::Assignment& assignment);
  // On the agent's own account.
  void Stop(v1::StopMode mode);
  // The coordinator no longer lists the attempt, so its ranks are killed. The folder is deleted if
  // everything was saved and the coordinator is known to have heard so; else it is kept.
  void Dismiss(bool reports_were_heard);
  // For the job's next attempt, once this one is dismissed.
  std::shared_ptr<Handover> HandOver() const { return handover_.lock(); }

  v1::AttemptReport Report() const;
  // The GPUs that it uses with the coordinator's consent.
  std::vector<std::string> AssignedDevices() const;
  std::string JobId() const { return CurrentAssignment()->job_id(); }
  bool IsFinished() const { return is_finished_; }

 private:
  Runner(RunnerContext& context, const v1::Assignment& assignment, const AttemptFolder& folder,
         std::optional<LaunchRecord> adopted, Handovers earlier);

  void Run();
  absl::Status AwaitFolder();
  absl::Status Admit();
  std::shared_ptr<const PathJail> MakeJail() const;
  absl::StatusOr<Supervised> PrepareAndLaunch(LogShipper& log);
  void BecomeTenant(const std::optional<UnixIds>& ids);
  void GiveTemporaryFolder(LaunchSite& site) const;
  std::string WhyNoUsualPython(const v1::JobSpec& spec) const;
  absl::StatusOr<LaunchSite> CurrentSite(const v1::Assignment& assignment) const;
  absl::StatusOr<v1::GetSuppliesResponse> GetSupplies(
      bool only_key, const std::function<void()>& on_retry = [] {});
  Supervised Adopt();
  void GiveUp(const absl::Status& why, bool is_admitted, LogShipper& log);
  void SeeThrough(Supervised supervised, bool is_adopted, LogShipper& log);
  void PublishFromRanks(const std::function<void(v1::AttemptReport&)>& change);
  void ServeSnapshots(Snapshotter& snapshots);
  void Save(LogShipper& log, LogShipper& metrics, Snapshotter& snapshots);
  bool IsStored() const;
  // For a folder that goes to unsaved/.
  void TidyOwnFiles() const;
  void DisposeOfFolder();

  std::shared_ptr<const v1::Assignment> CurrentAssignment() const;
  v1::StopMode WantedStop() const;
  // Until there is news of any kind.
  void Wait(absl::Duration timeout = absl::InfiniteDuration(), int also_fd = -1);
  void Publish(const std::function<void(v1::AttemptReport&)>& change);
  bool ShouldGiveUpTransfers() const;
  TransferOptions MakeTransferOptions();

  RunnerContext& context_;
  const AttemptFolder folder_;
  const Transfer transfer_;
  const RankCgroups cgroups_;
  Wakeup wakeup_;
  absl::Notification dismissed_;
  std::shared_ptr<Handover> own_handover_ = std::make_shared<Handover>();  // The thread's.
  const std::weak_ptr<Handover> handover_ = own_handover_;
  std::atomic<int64_t> transferred_bytes_ = 0;
  std::atomic<bool> is_finished_ = false;

  // The runner's thread alone uses these.
  std::optional<LaunchRecord> launch_;
  std::optional<Account> account_;  // Nothing for the agent's own, and once adopted.
  std::optional<Sandbox> sandbox_;  // Nothing unless it is confined, and once adopted.
  Handovers earlier_;
  bool has_folder_;  // Else an earlier attempt may still be in it.
  std::optional<TemporaryFolder> temporary_;
  std::optional<bool> may_be_at_memory_limit_;  // Once the ranks have ended.
  std::optional<bool> was_crowded_out_;         // Judged once the kernel has killed a rank.
  ReadWatch reads_;
  std::vector<std::string> warnings_;
  std::vector<std::string> secrets_;
  bool has_unsaved_files_ = false;
  bool has_shipped_output_ = false;  // The log and the events.

  mutable absl::Mutex mutex_;
  std::shared_ptr<const v1::Assignment> assignment_ ABSL_GUARDED_BY(mutex_);
  bool assignment_is_fresh_ ABSL_GUARDED_BY(mutex_);  // Not just the launch record's copy.
  v1::StopMode own_stop_ ABSL_GUARDED_BY(mutex_) = v1::STOP_MODE_UNSPECIFIED;
  bool was_heard_out_ ABSL_GUARDED_BY(mutex_) = false;
  std::string eviction_ ABSL_GUARDED_BY(mutex_);  // Why, if it is killed for the disk.
  v1::AttemptReport report_ ABSL_GUARDED_BY(mutex_);

  std::thread thread_;
};

}  // namespace muster
