// Cluster: nodes and their agents' sessions.
#include "absl/strings/str_cat.h"
#include "common/devices/device.h"
#include "common/files/digest.h"
#include "common/requirements/version.h"
#include "common/rpc/errors.h"
#include "common/rpc/time.h"
#include "common/status/macros.h"
#include "common/text/printable.h"
#include "common/version.h"
#include "coordinator/core/attempt.h"
#include "coordinator/core/cluster.h"
#include "coordinator/core/hardware.h"

namespace muster {
namespace {

constexpr int kHeartbeatsPerTimeout = 5;

absl::Status CheckSimulated(bool simulated, const ClusterOptions& options) {
  if (!simulated || options.allow_simulated) return absl::OkStatus();
  return ApiError(v1::ERROR_REASON_SIMULATED_NODE_REFUSED,
                  "the coordinator takes no simulated nodes; start it with --allow-simulated, or "
                  "start this agent without --inventory");
}

// A release is a minor version. The field is optional, and a node without it is taken on trust.
absl::Status CheckRelease(const std::string& agent_version) {
  if (agent_version.empty()) return absl::OkStatus();
  const auto own = requirements::Version::Parse(muster::Version());
  const auto agents = requirements::Version::Parse(agent_version);
  if (own && agents && own->Part(0) == agents->Part(0) &&
      std::abs(own->Part(1) - agents->Part(1)) <= 1) {
    return absl::OkStatus();
  }
  return ApiError(v1::ERROR_REASON_VERSION_SKEW,
                  absl::StrCat("this agent is Muster ", Printable(agent_version.substr(0, 64)),
                               " and the coordinator ", muster::Version(),
                               ", which are more than one release apart; upgrade the ",
                               agents > own ? "coordinator" : "agent"));
}

// It can see its attempts through, but could not put a job's folder back.
bool IsOutdated(const v1::Node& node) { return node.agent_version().starts_with("0.1."); }

// No agent may report a node without cores.
bool IsRetired(const NodeRecord& record) { return record.node().cpus() == 0; }

const v1::Problem* StoppingProblem(const v1::Node& node) {
  const auto problem = std::ranges::find_if(node.problems(), &v1::Problem::stops_node);
  return problem != node.problems().end() ? &*problem : nullptr;
}

absl::Status NameTaken(const std::string& node) {
  return ApiError(v1::ERROR_REASON_NODE_NAME_TAKEN,
                  absl::StrCat("another agent holds the node name ", Quoted(node),
                               "; give this one another --name"));
}

}  // namespace

absl::Status Cluster::CheckJoin(const v1::JoinRequest& request, bool is_held) const {
  RETURN_IF_ERROR(CheckSimulated(request.simulated(), options_));
  const std::string& name = request.name();
  const auto found = nodes_.find(name);
  if (found == nodes_.end()) return absl::OkStatus();
  const LiveNode& node = found->second;
  if (node.session != 0) return NameTaken(name);
  if (!request.origin().empty() && request.origin() == node.record.origin()) {
    return absl::OkStatus();
  }
  // An outdated agent could not say that it is replaceable, and an upgrade replaces its pod.
  if (!is_held || node.record.replaceable() || IsOutdated(node.record.node())) {
    return node.parts.empty() ? absl::OkStatus() : NameTaken(name);
  }
  return ApiError(v1::ERROR_REASON_NODE_NAME_TAKEN,
                  absl::StrCat("another agent holds the node name ", Quoted(name),
                               ", and is not connected; give this one another --name, or have an "
                               "admin free the name with `muster user rm --node ",
                               name, "`"));
}

absl::Status Cluster::Connect(const std::string& name, SessionId session,
                              const v1::SyncRequest& hello, absl::Time now) {
  RETURN_IF_ERROR(CheckRelease(hello.node().agent_version()));
  RETURN_IF_ERROR(CheckNode(hello.node()));
  RETURN_IF_ERROR(CheckSimulated(hello.node().simulated(), options_));
  LiveNode& node = nodes_[name];
  if (node.session != 0 && node.incarnation != hello.incarnation()) return NameTaken(name);
  // An agent forgets nothing while it runs, so this hello was held up on a stream that it has left.
  const auto is_forgotten = [&](const auto& part) {
    const AttemptRecord& attempt = LastAttempt(jobs_.at(part.first).record);
    return attempt.parts(part.second).phase() >= v1::ATTEMPT_PHASE_RUNNING &&
           std::ranges::count(hello.attempts(), attempt.id(), &v1::AttemptReport::attempt_id) == 0;
  };
  if (node.incarnation == hello.incarnation() && std::ranges::any_of(node.parts, is_forgotten)) {
    return absl::UnavailableError(
        "the stream's first message is older than the node's last report");
  }
  CloseSession(node);
  node.session = session;
  node.incarnation = hello.incarnation();
  node.record.set_lost(false);
  node.record.set_origin(IsDigest(hello.origin()) ? hello.origin() : "");
  node.record.set_replaceable(hello.replaceable());
  node.is_in_doubt = false;
  nodes_to_tell_.insert(name);
  Report(name, session, hello, now);
  ReadoptAttempts(node, hello, now);
  return absl::OkStatus();
}

void Cluster::TakeDescription(LiveNode& node, const std::string& name, const v1::Node& description,
                              absl::Time now) {
  const bool has_same_devices = std::ranges::equal(
      node.record.node().devices(), description.devices(), {}, &v1::Device::id, &v1::Device::id);
  *node.record.mutable_node() = description;
  node.record.mutable_node()->set_name(name);
  node.idle = IdleNode(node.record.node(), fleet_);
  nodes_to_store_.insert(name);
  SetPaths(node, node.paths);
  if (has_same_devices) return;
  // The scheduler knows a GPU by its place in the list.
  const std::span<const int64_t> here = running_.On(node.id);
  for (const int64_t sequence : std::vector(here.begin(), here.end())) {
    LiveJob& job = jobs_.at(running_.Find(sequence)->ticket.job_id);
    running_.Remove(sequence, now);
    ReconcileRunning(job, now);
  }
}

void Cluster::Report(const std::string& name, SessionId session, const v1::SyncRequest& report,
                     absl::Time now) {
  const auto found = nodes_.find(name);
  if (found == nodes_.end() || found->second.session != session) return;
  LiveNode& node = found->second;
  node.last_heard = now;
  if (report.has_node() && CheckNode(report.node()).ok() &&
      CheckSimulated(report.node().simulated(), options_).ok()) {
    TakeDescription(node, name, report.node(), now);
  }
  // In place, since a fresh map would be most of a heartbeat's cost.
  for (const auto& [id, readings] : report.telemetry()) node.telemetry[id] = readings;
  if (node.telemetry.size() != report.telemetry().size()) node.telemetry = report.telemetry();
  std::map<std::string, bool> paths = node.paths;
  for (const auto& [path, is_there] : report.paths()) {
    if (wanted_paths_.contains(path)) paths[path] = is_there;
  }
  if (paths != node.paths) SetPaths(node, std::move(paths));
  std::map<std::string, std::string> held;
  for (const auto& [id, reason] : report.occupied_devices())
    held[id] = Printable(reason.substr(0, 200));
  for (const std::string& id : report.locked_device_ids())
    held[id] = "is held by another job on its machine";
  if (report.leaving() && !node.record.replaceable()) {
    node.record.set_replaceable(true);
    nodes_to_store_.insert(name);
  }
  if (held != node.held_devices || report.leaving() != node.leaving) {
    node.held_devices = std::move(held);
    node.leaving = report.leaving();
    RefreshFleet(node);
  }
  // A copy, since an attempt that completes leaves the node's list.
  for (const auto& [job_id, node_index] : std::map(node.parts)) {
    LiveJob& job = jobs_.at(job_id);
    const AttemptRecord& attempt = LastAttempt(job.record);
    const auto reported =
        std::ranges::find(report.attempts(), attempt.id(), &v1::AttemptReport::attempt_id);
    // The whole gang saves together, and what its other ranks then do is no failure.
    const bool is_ending =
        reported != report.attempts().end() &&
        (reported->has_failure() || reported->phase() >= v1::ATTEMPT_PHASE_ENDED);
    if (node.leaving && !is_ending && attempt.stop() == v1::STOP_MODE_UNSPECIFIED) {
      DisplaceAttempt(job.record, records::OUTCOME_INTERRUPTED,
                      absl::StrCat("node ", name, " was shut down"), now);
      Reconcile(job, now);
    }
    if (reported != report.attempts().end()) {
      TakeAttemptReport(job, node_index, *reported, now);
    } else if (attempt.parts(node_index).phase() >= v1::ATTEMPT_PHASE_RUNNING) {
      Abandon(job, node_index, "lost its record of the attempt", now);
    }
  }
}

void Cluster::Disconnect(const std::string& name, SessionId session) {
  const auto node = nodes_.find(name);
  if (node == nodes_.end() || node->second.session != session) return;
  node->second.session = 0;
  node->second.telemetry.clear();
  RefreshFleet(node->second);
}

void Cluster::CloseSession(LiveNode& node) {
  if (node.session != 0) sessions_to_close_.push_back(std::exchange(node.session, 0));
}

std::map<std::string, std::string> Cluster::DeviceHolders(const LiveNode& node) const {
  std::map<std::string, std::string> holders;
  for (const auto& [job_id, node_index] : node.parts) {
    const JobRecord& job = jobs_.at(job_id).record;
    if (!HoldsDevices(job)) continue;
    for (const auto& id : LastAttempt(job).placement().nodes(node_index).device_ids())
      holders[id] = job_id;
  }
  return holders;
}

std::string Cluster::UnavailableReason(const LiveNode& node) {
  if (node.record.lost()) return "has stopped reporting";
  if (node.is_in_doubt) {
    return "is silent, but so are most nodes, so the fault may be the coordinator's";
  }
  if (node.session == 0) return "is not connected";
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
  if (IsOutdated(node.record.node())) return "takes no new jobs until its agent is upgraded";
  return node.leaving ? "is shutting down" : "";
}

std::string Cluster::UnavailableReason(const LiveNode& node, const v1::Device& gpu) {
  if (!gpu.fault().empty()) return "is out of service: it " + Printable(gpu.fault().substr(0, 300));
  if (std::ranges::count(node.record.drained_device_ids(), gpu.id()) > 0) return "is drained";
  const auto held = node.held_devices.find(gpu.id());
  return held != node.held_devices.end() ? held->second : "";
}

absl::StatusOr<v1::Node> Cluster::Drain(const v1::DrainNodeRequest& request, absl::Time now) {
  const auto found = nodes_.find(request.node());
  if (found == nodes_.end() || IsRetired(found->second.record)) {
    return ApiError(
        v1::ERROR_REASON_NODE_NOT_FOUND,
        absl::StrCat("there is no node ", Quoted(request.node()), "; `muster nodes` lists them"));
  }
  NodeRecord& record = found->second.record;
  std::set<std::string> drained(record.drained_device_ids().begin(),
                                record.drained_device_ids().end());
  bool is_matched = request.device().empty();
  for (int i = 0; i < record.node().devices_size() && IsGpu(record.node().devices(i)); ++i) {
    const std::string& id = record.node().devices(i).id();
    const bool is_named = request.device() == id || request.device() == absl::StrCat(i);
    is_matched |= is_named;
    if (is_named) drained.erase(id);
    if (is_named && !request.undrain()) drained.insert(id);
    if (!request.undrain() || !(is_named || request.device().empty())) continue;
    int64_t& mark = (*record.mutable_undrain_marks())[id];
    mark = std::max(mark + 1, absl::ToUnixMicros(now));
  }
  if (!is_matched) {
    return ApiError(v1::ERROR_REASON_DEVICE_NOT_FOUND,
                    absl::StrCat("node ", request.node(), " has no GPU ", Quoted(request.device()),
                                 "; `muster top` lists their numbers"));
  }
  if (request.device().empty()) record.set_drained(!request.undrain());
  if (request.device().empty() && request.undrain()) {
    record.clear_quarantine();
    record.clear_suspicions();
  }
  record.mutable_drained_device_ids()->Assign(drained.begin(), drained.end());
  nodes_to_store_.insert(request.node());
  nodes_to_tell_.insert(request.node());
  RefreshFleet(found->second);
  return DescribeNode(found->second);
}

void Cluster::RefreshFleet(LiveNode& node) {
  const std::string& name = node.record.node().name();
  if (node.record.lost()) {
    nodes_not_lost_.erase(name);
  } else {
    nodes_not_lost_.try_emplace(name, &node);
  }
  if (node.record.quarantine().empty()) {
    quarantined_.erase(name);
  } else {
    quarantined_.insert(name);
  }
  scheduler::Node view = node.idle;
  view.unavailable_reason = UnavailableReason(node);
  for (const auto& [job_id, node_index] : node.parts) {
    const JobRecord& job = jobs_.at(job_id).record;
    const scheduler::RunningJob* running = running_.Find(job.sequence());
    view.AddJobOf(job.owner(), /*is_saving=*/running == nullptr);
    if (running == nullptr) continue;
    const int ranks = LastAttempt(job).placement().nodes(node_index).ranks();
    view.free -= Reserved(*running->shape, ranks, view.total);
  }
  const std::map<std::string, std::string> holders = DeviceHolders(node);
  for (int i = 0; i < std::ssize(view.gpus); ++i) {
    const v1::Device& gpu = node.record.node().devices(i);
    view.gpus[i].unavailable_reason = UnavailableReason(node, gpu);
    view.gpus[i].free = !holders.contains(gpu.id()) && view.gpus[i].unavailable_reason.empty();
  }
  node.id = fleet_.Put(std::move(view));
  needs_scheduling_ = true;
}

v1::SyncResponse Cluster::MessageFor(const LiveNode& node) const {
  v1::SyncResponse message;
  message.set_epoch(epoch_);
  *message.mutable_undrain_marks() = node.record.undrain_marks();
  *message.mutable_heartbeat_interval() = ToProto(options_.node_timeout / kHeartbeatsPerTimeout);
  for (const auto& [job_id, node_index] : node.parts) {
    *message.add_assignments() = AssignmentFor(jobs_.at(job_id).record, node_index);
  }
  for (const auto& [path, time] : wanted_paths_) message.add_wanted_paths(path);
  for (const auto& [id, place] : execs_) {
    if (place.first == node.record.node().name()) (*message.mutable_execs())[id] = place.second;
  }
  return message;
}

v1::Node Cluster::DescribeNode(const LiveNode& node) const {
  v1::Node described = node.record.node();
  const bool is_unhealthy = node.session == 0 || StoppingProblem(described) != nullptr ||
                            !node.record.quarantine().empty();
  described.set_state(node.record.lost()                                               ? "lost"
                      : is_unhealthy                                                   ? "unhealthy"
                      : node.leaving || node.record.drained() || IsOutdated(described) ? "draining"
                                                                                       : "ready");
  const std::string reason = UnavailableReason(node);
  described.set_state_reason(reason.empty() ? "" : "it " + reason);
  described.clear_job_ids();
  for (const auto& [job_id, node_index] : node.parts) described.add_job_ids(job_id);
  std::map<std::string, std::string> holders = DeviceHolders(node);
  for (v1::Device& device : *described.mutable_devices()) {
    device.set_job_id(holders[device.id()]);
    device.set_drained(std::ranges::count(node.record.drained_device_ids(), device.id()) > 0);
    device.set_unavailable_reason(device.job_id().empty() ? UnavailableReason(node, device) : "");
    const auto readings = node.telemetry.find(device.id());
    if (readings != node.telemetry.end()) *device.mutable_telemetry() = readings->second;
  }
  return described;
}

std::vector<v1::Node> Cluster::ListNodes(std::string_view after, size_t limit,
                                         const std::function<bool(const v1::Node&)>& wanted) const {
  std::vector<v1::Node> page;
  for (auto it = nodes_.upper_bound(after); it != nodes_.end() && page.size() < limit; ++it) {
    if (IsRetired(it->second.record)) continue;
    v1::Node node = DescribeNode(it->second);
    if (wanted(node)) page.push_back(std::move(node));
  }
  return page;
}

std::vector<const scheduler::Node*> Cluster::NodesNotLost() const {
  std::vector<const scheduler::Node*> found;
  found.reserve(nodes_not_lost_.size());
  for (const auto& [name, node] : nodes_not_lost_) found.push_back(&fleet_.nodes()[node->id]);
  return found;
}

std::optional<Cluster::Part> Cluster::FindPart(const std::string& name,
                                               std::string_view attempt_id) const {
  const auto node = nodes_.find(name);
  if (node == nodes_.end()) return std::nullopt;
  const auto part = node->second.parts.find(std::string(JobOfAttempt(attempt_id)));
  if (part == node->second.parts.end()) return std::nullopt;
  const JobRecord& job = jobs_.at(part->first).record;
  if (LastAttempt(job).id() != attempt_id) return std::nullopt;
  return Part{job.id(), job.attempts_size(), part->second};
}

}  // namespace muster
