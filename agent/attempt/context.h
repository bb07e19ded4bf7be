#pragma once

#include <memory>

#include "agent/attempt/file_watcher.h"
#include "agent/attempt/launch/launch_plan.h"
#include "agent/environment/accounts/accounts.h"
#include "agent/environment/confinement/confiner.h"
#include "agent/environment/resources/cgroups.h"
#include "agent/environment/resources/memory_guard.h"
#include "agent/hardware/monitor.h"
#include "agent/storage/file_cache.h"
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

}  // namespace muster
