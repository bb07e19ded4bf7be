#include "coordinator/core/nodes/node_table.h"

#include "absl/strings/str_cat.h"
#include "common/devices/device.h"
#include "common/files/digest.h"
#include "common/rpc/errors.h"
#include "common/rpc/time.h"
#include "common/text/printable.h"
#include "common/text/units.h"
#include "coordinator/core/jobs/attempt.h"
#include "coordinator/core/scheduling/hardware.h"

namespace muster {
namespace {

// A smaller tree is fetched in a moment, so it has no say in where a job goes.
constexpr int64_t kLargeTreeBytes = 16 * kMiB;
constexpr int64_t kLargestTreeBytes = int64_t{1} << 50;
constexpr size_t kMostCachedTrees = 64;

}  // namespace

NodeTable::NodeTable(const ClusterOptions& options, Changes& changes) : changes_(changes) {
  fleet_.SetTopologyLabels(options.policy.topology_labels);
}

void NodeTable::Restore(NodeRecord record, absl::Time now) {
  LiveNode& node = nodes_[record.node().name()];
  node.idle = IdleNode(record.node(), fleet_);
  node.record = std::move(record);
  node.last_heard = now;  // The coordinator's own absence is not held against a node.
  if (node.record.lost() && !node.record.has_lost_time()) {
    *node.record.mutable_lost_time() = ToProto(now);
    Store(node);
  }
  Refresh(node);
}

LiveNode& NodeTable::OpenSession(const std::string& name, SessionId session,
                                 const v1::SyncRequest& hello) {
  LiveNode& node = nodes_[name];
  CloseSession(node);
  node.session = session;
  node.incarnation = hello.incarnation();
  node.record.set_lost(false);
  node.record.set_origin(IsDigest(hello.origin()) ? hello.origin() : "");
  node.record.set_replaceable(hello.replaceable());
  node.is_in_doubt = false;
  node.closed_at.reset();
  Tell(name);
  return node;
}

void NodeTable::CloseSession(LiveNode& node) {
  if (node.is_connected()) changes_.sessions_to_close.push_back(std::exchange(node.session, 0));
}

void NodeTable::Disconnect(const std::string& name, SessionId session, absl::Time now) {
  LiveNode* node = Find(name);
  if (node == nullptr || node->session != session) return;
  node->session = 0;
  if (!node->is_restarting) node->closed_at = now;
  node->telemetry.clear();
  Refresh(*node);
}

bool NodeTable::Redescribe(LiveNode& node, const std::string& name, const v1::Node& description) {
  const bool has_same_devices = std::ranges::equal(
      node.record.node().devices(), description.devices(), {}, &v1::Device::id, &v1::Device::id);
  *node.record.mutable_node() = description;
  node.record.mutable_node()->set_name(name);
  node.idle = IdleNode(node.record.node(), fleet_);
  Store(node);
  SetPaths(node, node.paths);
  return !has_same_devices;
}

void NodeTable::TakeHeartbeat(LiveNode& node, const v1::SyncRequest& report, absl::Time now) {
  node.last_heard = now;
  node.is_restarting = report.is_restarting();
  if (report.has_cached()) TakeCachedTrees(node, report.cached());
  // In place, since a fresh map would be most of a heartbeat's cost.
  for (const auto& [id, readings] : report.telemetry()) node.telemetry[id] = readings;
  if (node.telemetry.size() != report.telemetry().size()) node.telemetry = report.telemetry();
  std::map<std::string, std::string> held;
  for (const auto& [id, reason] : report.occupied_devices()) {
    held[id] = Printable(reason.substr(0, 200));
  }
  for (const std::string& id : report.locked_device_ids()) {
    held[id] = "is held by another job on its machine";
  }
  if (report.leaving() && !node.record.replaceable()) {
    node.record.set_replaceable(true);
    Store(node);
  }
  if (held == node.held_devices && report.leaving() == node.leaving) return;
  node.held_devices = std::move(held);
  node.leaving = report.leaving();
  Refresh(node);
}

void NodeTable::SetPaths(LiveNode& node, std::map<std::string, bool> paths) {
  scheduler::Software software = *node.idle.software;
  software.paths = node.paths = std::move(paths);
  node.idle.software = fleet_.AddSoftware(std::move(software));
  Refresh(node);
}

// On a node with tenants, another user's job could read the cache.
bool NodeTable::MayCacheFor(const LiveNode& node, std::string_view user) const {
  return node.is_connected() &&
         !fleet_.nodes()[node.id].tenants.HasOtherThan(user, /*counts_saving=*/false);
}

void NodeTable::SetPrefetchTrees(LiveNode& node, std::set<std::string> trees) {
  if (trees == node.prefetch_trees) return;
  node.prefetch_trees = std::move(trees);
  IndexTrees(node);
  Tell(node.name());
}

void NodeTable::TakeCachedTrees(LiveNode& node, const v1::CachedTrees& cached) {
  node.cached_trees.clear();
  if (cached.size_bytes().size() <= kMostCachedTrees) {
    for (const auto& [digest, bytes] : cached.size_bytes()) {
      if (bytes < kLargeTreeBytes) continue;
      node.cached_trees[scheduler::KeyOfTree(digest)] = std::min(bytes, kLargestTreeBytes);
    }
  }
  IndexTrees(node);
}

// What a node is still fetching counts for a little, so that the job does come there.
void NodeTable::IndexTrees(const LiveNode& node) {
  std::map<scheduler::TreeKey, int64_t> sizes = node.cached_trees;
  for (const std::string& tree : node.prefetch_trees)
    sizes.try_emplace(scheduler::KeyOfTree(tree), 1);
  fleet_.SetCachedTrees(node.id, sizes);
}

void NodeTable::UpdateParts(const JobRecord& job,
                            const std::shared_ptr<const scheduler::Shape>& held) {
  const AttemptRecord& attempt = LastAttempt(job);
  for (int i = 0; i < attempt.parts_size(); ++i) {
    LiveNode& node = At(NodeOf(attempt, i));
    if (IsRunning(job) && !attempt.parts(i).abandoned()) {
      node.parts[job.id()] = {&job, i, held};
    } else {
      node.parts.erase(job.id());
    }
    Tell(node.name());
    Refresh(node);
  }
}

absl::StatusOr<v1::Node> NodeTable::Drain(const v1::DrainNodeRequest& request, absl::Time now) {
  LiveNode* node = Find(request.node());
  if (node == nullptr || node->is_retired()) {
    return ApiError(
        v1::ERROR_REASON_NODE_NOT_FOUND,
        absl::StrCat("there is no node ", Quoted(request.node()), "; `muster nodes` lists them"));
  }
  NodeRecord& record = node->record;
  const bool is_whole_node = request.device().empty();
  std::set<std::string> drained(record.drained_device_ids().begin(),
                                record.drained_device_ids().end());
  bool is_matched = is_whole_node;
  for (int i = 0; i < record.node().devices_size() && IsGpu(record.node().devices(i)); ++i) {
    const std::string& id = record.node().devices(i).id();
    const bool is_named = request.device() == id || request.device() == absl::StrCat(i);
    is_matched |= is_named;
    if (is_named) drained.erase(id);
    if (is_named && !request.undrain()) drained.insert(id);
    if (!request.undrain() || !(is_named || is_whole_node)) continue;
    int64_t& mark = (*record.mutable_undrain_marks())[id];
    mark = std::max(mark + 1, absl::ToUnixMicros(now));
  }
  if (!is_matched) {
    return ApiError(v1::ERROR_REASON_DEVICE_NOT_FOUND,
                    absl::StrCat("node ", request.node(), " has no GPU ", Quoted(request.device()),
                                 "; `muster top` lists their numbers"));
  }
  if (is_whole_node) record.set_drained(!request.undrain());
  if (is_whole_node && request.undrain()) {
    record.clear_quarantine();
    record.clear_suspicions();
  }
  record.mutable_drained_device_ids()->Assign(drained.begin(), drained.end());
  Store(*node);
  Tell(node->name());
  Refresh(*node);
  return node->Describe();
}

void NodeTable::MarkLost(LiveNode& node, absl::Time now) {
  node.record.set_lost(true);
  *node.record.mutable_lost_time() = ToProto(now);
  node.telemetry.clear();
  node.closed_at.reset();
  TakeCachedTrees(node, {});
  Store(node);
  CloseSession(node);
  Refresh(node);
}

void NodeTable::ExpectBack(LiveNode& node, absl::Time now) {
  node.record.set_lost(false);
  node.last_heard = now;
  Store(node);
  Refresh(node);
}

// An empty description stays behind, since jobs' earlier attempts still name the node.
void NodeTable::Retire(const std::string& name, absl::Time now) {
  LiveNode* node = Find(name);
  if (node == nullptr || node->is_connected() || !node->parts.empty()) return;
  node->record.Clear();
  node->record.set_lost(true);
  node->record.set_replaceable(true);
  *node->record.mutable_lost_time() = ToProto(now);
  Redescribe(*node, name, v1::Node());
}

std::set<std::string> NodeTable::LostFor(absl::Duration patience, absl::Duration short_patience,
                                         absl::Time now) const {
  std::set<std::string> names;
  for (const auto& [name, node] : nodes_) {
    const absl::Duration away = now - FromProto(node.record.lost_time());
    if (node.record.lost() && away > (node.record.replaceable() ? short_patience : patience)) {
      names.insert(name);
    }
  }
  return names;
}

void NodeTable::Forget(const std::string& name, absl::Time now) {
  Retire(name, now);
  nodes_.erase(name);
  changes_.nodes_to_store.erase(name);
  changes_.nodes_to_tell.erase(name);
}

void NodeTable::Refresh(LiveNode& node) {
  if (node.record.lost()) {
    not_lost_.erase(node.name());
  } else {
    not_lost_.try_emplace(node.name(), &node);
  }
  if (node.record.quarantine().empty()) {
    quarantined_.erase(node.name());
  } else {
    quarantined_.insert(node.name());
  }
  node.id = fleet_.Put(node.ForScheduler());
  changes_.needs_scheduling = true;
}

void NodeTable::TellAll() {
  for (const auto& [name, node] : not_lost_) Tell(name);
}

LiveNode* NodeTable::Find(std::string_view name) {
  const auto node = nodes_.find(name);
  return node != nodes_.end() ? &node->second : nullptr;
}

const LiveNode* NodeTable::Find(std::string_view name) const {
  const auto node = nodes_.find(name);
  return node != nodes_.end() ? &node->second : nullptr;
}

std::vector<v1::Node> NodeTable::List(std::string_view after, size_t limit,
                                      const std::function<bool(const v1::Node&)>& wanted) const {
  std::vector<v1::Node> page;
  for (auto it = nodes_.upper_bound(after); it != nodes_.end() && page.size() < limit; ++it) {
    if (it->second.is_retired()) continue;
    v1::Node node = it->second.Describe();
    if (!wanted || wanted(node)) page.push_back(std::move(node));
  }
  return page;
}

const LiveNode::Part* NodeTable::FindPart(std::string_view name,
                                          std::string_view attempt_id) const {
  const LiveNode* node = Find(name);
  if (node == nullptr) return nullptr;
  const auto part = node->parts.find(std::string(JobOfAttempt(attempt_id)));
  return part != node->parts.end() && LastAttempt(*part->second.job).id() == attempt_id
             ? &part->second
             : nullptr;
}

}  // namespace muster
