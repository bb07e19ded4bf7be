// What each rank runs, and in which environment. docs/reference/runtime.md lists the variables.
#pragma once

#include <string>

#include "agent/attempt/folder.h"
#include "agent/environment/accounts/account.h"
#include "agent/environment/confinement/sandbox.h"
#include "agent/environment/container/container.h"
#include "agent/supervisor/protocol.h"
#include "common/os/network.h"
#include "common/os/process.h"
#include "common/text/units.h"
#include "muster/v1/agent_service.pb.h"

namespace muster {

// What a launch needs to know about its node.
struct LaunchSite {
  v1::Node node;
  v1::Node by_rule;  // Its devices as the rules alone judge them.
  bool mask_by_uuid = false;
  bool is_address_fixed = false;
  InterfaceAddress address;  // Toward the attempt's other nodes. The interface may be unknown.
  Environment inherited;
  fs::path trainer;
  fs::path supervisor;
  fs::path cache_folder;
  ContainerRuntime containers;
  int64_t log_limit_bytes = 4 * kGiB;
  std::optional<Account> account;  // Nothing for the agent's own.
  std::optional<Sandbox> sandbox;  // Nothing if the job is not confined.
};

// What the preparation of an attempt has brought.
struct LaunchInputs {
  Environment secrets;
  std::string sealing_key;
  std::vector<supervisor::Confinement::Link> links;
  fs::path setup_folder;   // Empty without `setup`.
  fs::path hook_folder;    // Empty for the built-in trainer.
  std::string checkpoint;  // The location of the one to resume from; may be empty.
  bool has_earlier_work = false;
  // For a runtime that has more rights than the job: all that its container gets.
  std::vector<Container::Mount> pinned_mounts;
};

// What a job with an image asks to see of the node, beside the folders that Muster makes for it.
std::vector<Container::Mount> MountsOf(const v1::JobSpec& spec);

// Of the assignment's devices: nvidia, amd, intel or cpu.
std::string VendorOf(const v1::Assignment& assignment, const LaunchSite& site);

// The folder of the interpreter that `python_env` means; empty for the one on the PATH.
fs::path PythonFolder(const v1::JobSpec& spec, const LaunchSite& site, const fs::path& workdir);

// For one process with the job's variables and devices that is no rank. It lacks the command.
// The assignment's devices must be the node's.
supervisor::Plan PlanPreparation(const v1::Assignment& assignment, const LaunchSite& site,
                                 const AttemptFolder& folder, const LaunchInputs& inputs,
                                 const fs::path& workdir);

// For the ranks. The assignment's port must be set too.
supervisor::Plan PlanLaunch(const v1::Assignment& assignment, const LaunchSite& site,
                            const AttemptFolder& folder, const LaunchInputs& inputs);

}  // namespace muster
