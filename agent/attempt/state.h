#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/synchronization/notification.h"
#include "agent/attempt/control.h"
#include "agent/attempt/file_watcher.h"
#include "agent/attempt/launch/launch_plan.h"
#include "agent/attempt/launch/standby.h"
#include "agent/attempt/log_shipper.h"
#include "agent/environment/accounts/accounts.h"
#include "agent/environment/confinement/confiner.h"
#include "agent/environment/resources/cgroups.h"
#include "agent/environment/resources/memory_guard.h"
#include "agent/environment/temporary_folder.h"
#include "agent/hardware/monitor.h"
#include "agent/storage/file_cache.h"
#include "agent/storage/snapshot/read_watch.h"
#include "agent/storage/unsaved_uploader.h"

namespace muster {

// What all of an agent's attempts share. It lasts as long as the process.
struct AgentContext {
  LaunchSite site;  // Its node has only a name, an address and labels; `hardware` has the rest.
  HardwareMonitor& hardware;
  FileCache& files;
  std::shared_ptr<grpc::Channel> channel;
  Wakeup& changed;  // Notified when there is something new to report.
  CgroupHome cgroups;
  const Accounts& accounts;
  Confiner& confiner;
  UnsavedUploader& unsaved;
  UsageRegistry& usage;
  MemoryGuard& memory;
  FileWatcher watcher;
};

// What a job's attempt hands to its next one on this node. The files stay until it is dropped.
struct Handover {
  absl::Notification is_vacated;  // The job's folder has been moved out of the way.
  LocalFiles files;               // From then on: those that are stored, and may be taken.
  std::shared_ptr<const void> keeps_files;
  std::unique_ptr<Standby> standby;  // May be null. It too may be taken then.
};
using Handovers = std::vector<std::shared_ptr<Handover>>;

// What an attempt's steps (steps/steps.h) leave for each other. For the attempt's thread alone.
struct AttemptState {
  void Publish() { control.Publish(report, secrets); }
  void PublishPhase(v1::AttemptPhase phase) {
    report.set_phase(phase);
    Publish();
  }

  AgentContext& context;
  AttemptControl& control;
  const AttemptFolder folder;
  const RankCgroups cgroups;
  const bool is_adopted;
  std::optional<LaunchRecord> launch;  // While there are, or were, ranks.
  Handovers earlier;                   // From the job's earlier attempts on this node.

  const Transfer transfer{context.channel, control.MakeTransferOptions()};
  std::shared_ptr<Handover> handover = std::make_shared<Handover>();
  bool has_folder = is_adopted;    // Else an earlier attempt may still be in it.
  std::optional<Account> account;  // Nothing for the agent's own, and once adopted.
  std::optional<Sandbox> sandbox;  // Nothing unless it is confined, and once adopted.
  std::optional<TemporaryFolder> temporary;
  std::optional<LogShipper> log;
  ReadWatch reads;
  v1::AttemptReport report;           // Not masked, and unseen until Publish().
  std::vector<std::string> secrets;   // The values to mask.
  std::vector<std::string> warnings;  // From its preparation.
  bool has_unsaved_files = false;
  bool has_shipped_output = false;  // The log and the events.
};

}  // namespace muster
