#include "agent/uplink/attempts.h"

#include <malloc.h>

#include "agent/attempt/ranks/supervisor_client.h"
#include "agent/attempt/recovery.h"
#include "agent/hardware/locks.h"
#include "common/devices/device.h"
#include "common/os/impersonation.h"
#include "common/os/path_jail.h"

namespace muster {

Attempts::Attempts(AgentContext& context) : context_(context) {
  for (const auto& [launch, folder] : FindLaunched(context.accounts)) {
    runners_[folder.attempt_id()] =
        std::make_unique<Runner>(context, launch.assignment(), folder, launch, Handovers());
  }
}

void Attempts::Apply(const v1::SyncResponse& response, bool is_first) {
  const absl::MutexLock lock(mutex_);
  std::map<std::string, Handovers> handovers;  // By job.
  for (const auto& [id, runner] : runners_) {
    if (std::ranges::count(response.assignments(), id, &v1::Assignment::attempt_id) > 0) continue;
    if (auto handover = runner->HandOver())
      handovers[runner->JobId()].push_back(std::move(handover));
    // An attempt that vanished between two streams may have been given up along with this node.
    runner->control().Dismiss(/*reports_were_heard=*/!is_first);
  }
  for (v1::Assignment assignment : response.assignments()) {
    assignment.set_stop(std::max(assignment.stop(), leaving_));
    std::unique_ptr<Runner>& runner = runners_[assignment.attempt_id()];
    if (runner == nullptr) {
      const auto folder =
          AttemptFolder::In(context_.accounts.AttemptsFolder(), assignment.attempt_id());
      runner = std::make_unique<Runner>(context_, assignment, folder, std::nullopt,
                                        std::move(handovers[assignment.job_id()]));
    } else {
      runner->control().Update(assignment);
    }
  }
  if (!is_first) return;
  // What an earlier agent had begun to prepare, and is no longer wanted.
  std::set<std::string> in_use;
  for (const auto& [id, runner] : runners_) in_use.insert({id, runner->JobId()});
  for (const fs::path& path : ListFolder(context_.accounts.view() / "attempts")) {
    if (!in_use.contains(path.filename()) && !WasLaunched(path, context_.accounts)) {
      context_.accounts.Remove(path);
    }
  }
}

void Attempts::Leave(v1::StopMode mode) {
  const absl::MutexLock lock(mutex_);
  leaving_ = mode;
  for (const auto& [id, runner] : runners_) runner->control().Stop(mode);
  context_.changed.Notify();
}

void Attempts::FlushAtEnd() {
  const absl::MutexLock lock(mutex_);
  for (const auto& [id, runner] : runners_) {
    const AttemptFolder folder = FolderOf(id, context_.accounts);
    const Impersonation owner(context_.accounts.OwnerOf(folder.root));
    const ScopedJail jail(IsImpersonating() ? nullptr : JailAround(folder.root));
    SupervisorClient::Adopt(folder).FlushAtEnd();
  }
}

v1::SyncRequest Attempts::Report() {
  const absl::MutexLock lock(mutex_);
  const auto is_finished = [](const auto& entry) { return entry.second->IsFinished(); };
  if (std::erase_if(runners_, is_finished) > 0 && runners_.empty()) ::malloc_trim(0);
  v1::SyncRequest report;
  report.set_leaving(leaving_ != v1::STOP_MODE_UNSPECIFIED);
  std::map<std::string, std::string> assigned;
  for (const auto& [id, runner] : runners_) {
    // In this order, an attempt that ends in between cannot hide another job's lock.
    *report.add_attempts() = runner->control().Report();
    for (const std::string& device : runner->control().AssignedDevices())
      assigned[device] = runner->JobId();
  }
  context_.hardware.SetJobs(!runners_.empty(), assigned);
  const std::shared_ptr<const Hardware> hardware = context_.hardware.Current();
  for (const v1::Device& device : hardware->node.devices()) {
    if (IsGpu(device) && !assigned.contains(device.id()) && JobHoldsDevice(device.id())) {
      report.add_locked_device_ids(device.id());
    }
  }
  return report;
}

}  // namespace muster
