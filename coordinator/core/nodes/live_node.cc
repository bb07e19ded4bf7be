#include "coordinator/core/nodes/live_node.h"

#include "absl/strings/str_cat.h"
#include "common/rpc/time.h"
#include "common/text/printable.h"
#include "coordinator/scheduler/placement/view.h"

namespace muster {
namespace {

const v1::Problem* StoppingProblem(const v1::Node& node) {
  const auto problem = std::ranges::find_if(node.problems(), &v1::Problem::stops_node);
  return problem != node.problems().end() ? &*problem : nullptr;
}

bool IsDrained(const LiveNode& node, const v1::Device& gpu) {
  return std::ranges::count(node.record.drained_device_ids(), gpu.id()) > 0;
}

NodeState NodeStateOf(const LiveNode& node) {
  if (node.record.lost()) return NodeState::kLost;
  if (!node.is_connected() || StoppingProblem(node.record.node()) != nullptr ||
      !node.record.quarantine().empty()) {
    return NodeState::kUnhealthy;
  }
  return node.leaving || node.record.drained() || node.is_outdated() ? NodeState::kDraining
                                                                     : NodeState::kReady;
}

std::string UnavailableReason(const LiveNode& node) {
  if (node.record.lost()) return "has stopped reporting";
  if (node.is_in_doubt) {
    return "is silent, but so are most nodes, so the fault may be the coordinator's";
  }
  if (!node.is_connected()) return "is not connected";
  if (!node.record.quarantine().empty()) {
    return absl::StrCat(
        "is out of service until ",
        absl::FormatTime("%H:%M UTC", FromProto(node.record.quarantine_end()), absl::UTCTimeZone()),
        " or `muster undrain`: ", node.record.quarantine());
  }
  if (const v1::Problem* problem = StoppingProblem(node.record.node())) {
    return "is unhealthy: " + Printable(problem->description().substr(0, 300));
  }
  if (node.record.drained()) return "is drained";
  if (node.is_outdated()) return "takes no new jobs until its agent is upgraded";
  return node.leaving ? "is shutting down" : "";
}

std::string UnavailableReason(const LiveNode& node, const v1::Device& gpu) {
  if (!gpu.fault().empty()) return "is out of service: it " + Printable(gpu.fault().substr(0, 300));
  if (IsDrained(node, gpu)) return "is drained";
  const auto held = node.held_devices.find(gpu.id());
  return held != node.held_devices.end() ? held->second : "";
}

const v1::NodeShare& ShareOf(const LiveNode::Part& part) {
  return LastAttempt(*part.job).placement().nodes(part.node_index);
}

}  // namespace

std::vector<int> LiveNode::GpusOf(const v1::NodeShare& share) const {
  std::vector<int> gpus;
  for (int i = 0; i < std::ssize(idle.gpus); ++i) {
    const std::string& device = record.node().devices(i).id();
    if (std::ranges::count(share.device_ids(), device) > 0) gpus.push_back(i);
  }
  return gpus;
}

std::map<std::string, std::string> LiveNode::DeviceHolders() const {
  std::map<std::string, std::string> holders;
  for (const auto& [job_id, part] : parts) {
    if (part.held == nullptr) continue;
    for (const std::string& device : ShareOf(part).device_ids()) holders[device] = job_id;
  }
  return holders;
}

scheduler::Node LiveNode::ForScheduler() const {
  scheduler::Node view = idle;
  view.unavailable_reason = UnavailableReason(*this);
  for (const auto& [job_id, part] : parts) {
    view.AddJobOf(part.job->owner(), /*is_saving=*/part.held == nullptr);
    if (part.held != nullptr) {
      view.free -= HostResourcesOf(*part.held, ShareOf(part).ranks(), view.total);
    }
  }
  const std::map<std::string, std::string> holders = DeviceHolders();
  for (int i = 0; i < std::ssize(view.gpus); ++i) {
    const v1::Device& gpu = record.node().devices(i);
    view.gpus[i].unavailable_reason = UnavailableReason(*this, gpu);
    view.gpus[i].free = !holders.contains(gpu.id()) && view.gpus[i].unavailable_reason.empty();
  }
  return view;
}

v1::Node LiveNode::Describe() const {
  v1::Node described = record.node();
  described.set_state(Name(NodeStateOf(*this)));
  const std::string reason = UnavailableReason(*this);
  described.set_state_reason(reason.empty() ? "" : "it " + reason);
  described.clear_job_ids();
  for (const auto& [job_id, part] : parts) described.add_job_ids(job_id);
  std::map<std::string, std::string> holders = DeviceHolders();
  for (v1::Device& device : *described.mutable_devices()) {
    device.set_job_id(holders[device.id()]);
    device.set_drained(IsDrained(*this, device));
    device.set_unavailable_reason(device.job_id().empty() ? UnavailableReason(*this, device) : "");
    const auto readings = telemetry.find(device.id());
    if (readings != telemetry.end()) *device.mutable_telemetry() = readings->second;
  }
  return described;
}

}  // namespace muster
