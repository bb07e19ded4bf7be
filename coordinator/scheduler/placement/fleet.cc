#include "coordinator/scheduler/placement/fleet.h"

#include <algorithm>
#include <tuple>
#include <utility>

#include "coordinator/scheduler/placement/speed.h"

namespace muster::scheduler {

void Tenants::Add(std::string_view user, int running, int saving) {
  auto tenant = std::ranges::find(tenants_, user, &Tenant::user);
  if (tenant == tenants_.end()) tenant = tenants_.insert(tenant, {std::string(user)});
  tenant->running += running;
  tenant->saving += saving;
  if (tenant->running == 0 && tenant->saving == 0) tenants_.erase(tenant);
}

bool Tenants::HasOtherThan(std::string_view user, bool counts_saving) const {
  return std::ranges::any_of(tenants_, [&](const Tenant& tenant) {
    return tenant.user != user && (tenant.running > 0 || (counts_saving && tenant.saving > 0));
  });
}

ClassCounts FreeDevices(const Node& node, const Occupancy& occupancy) {
  ClassCounts counts = {{node.cpu_class, occupancy.free.cpus > 0 ? 1 : 0}};
  for (size_t i = 0; i < node.gpus.size(); ++i) {
    CountOf(counts, node.gpus[i].device_class) += occupancy.takers[i] <= 0 ? 1 : 0;
  }
  return counts;
}

ClassId Fleet::AddClass(const DeviceClass& device_class) {
  const auto found = std::ranges::find(classes_, device_class, &IndexedClass::facts);
  const auto id = static_cast<ClassId>(found - classes_.begin());
  if (found != classes_.end()) return id;
  const auto model_of = [](const DeviceClass& c) {
    return std::tie(c.simulated, c.vendor, c.model, c.arch, c.memory_bytes, c.speed);
  };
  ClassId model = 0;
  while (model < id && model_of(classes_[model].facts) != model_of(device_class)) ++model;
  classes_.push_back({.facts = device_class, .speed = SpeedOf(device_class), .model = model});
  return id;
}

std::shared_ptr<const Software> Fleet::AddSoftware(Software software) {
  std::erase_if(software_, [](const auto& known) { return known.expired(); });
  for (const auto& known : software_) {
    if (auto shared = known.lock(); shared != nullptr && *shared == software) return shared;
  }
  auto added = std::make_shared<const Software>(std::move(software));
  software_.push_back(added);
  return added;
}

NodeId Fleet::Put(Node node) {
  if (node.software == nullptr) node.software = AddSoftware({});
  const auto [entry, is_new] = node_ids_.try_emplace(node.name, static_cast<NodeId>(nodes_.size()));
  const NodeId id = entry->second;
  if (is_new) {
    nodes_.emplace_back();
    indexed_.emplace_back();
  } else {
    Index(id, /*adds=*/false);
  }
  const bool may_have_moved = is_new || nodes_[id].labels != node.labels;
  IndexedNode& indexed = indexed_[id];
  indexed.idle.free = node.total;
  indexed.idle.takers.assign(node.gpus.size(), 0);
  indexed.current.free = node.free;
  indexed.current.tenants = node.tenants;
  indexed.current.takers.clear();
  for (const Gpu& gpu : node.gpus) {
    // A card that is out of service stays so when the job on it leaves.
    indexed.current.takers.push_back(gpu.free ? 0 : gpu.unavailable_reason.empty() ? 1 : 2);
  }
  nodes_[id] = std::move(node);
  Index(id, /*adds=*/true);
  if (may_have_moved) AssignRack(id);
  return id;
}

void Fleet::SetTopologyLabels(std::vector<std::string> labels) {
  topology_labels_ = std::move(labels);
  largest_rack_ = 0;
  for (NodeId id = 0; id < std::ssize(nodes_); ++id) AssignRack(id);
}

void Fleet::SetCachedTrees(NodeId id, const std::map<TreeKey, int64_t>& sizes) {
  for (const TreeKey tree : std::exchange(indexed_[id].trees, {})) {
    const auto holders = holders_.find(tree);
    holders->second.erase(id);
    if (holders->second.empty()) holders_.erase(holders);
  }
  for (const auto& [tree, bytes] : sizes) {
    holders_[tree][id] = bytes;
    indexed_[id].trees.push_back(tree);
  }
}

const Fleet::Holders& Fleet::HoldersOf(TreeKey tree) const {
  static const Holders kNone;
  const auto holders = holders_.find(tree);
  return holders != holders_.end() ? holders->second : kNone;
}

void Fleet::Index(NodeId id, bool adds) {
  const Node& node = nodes_[id];
  const auto move = [&](NodeBuckets& buckets, int count) {
    buckets.Move(id, adds ? 0 : count, adds ? count : 0);
  };
  if (node.one_user_at_a_time) one_user_nodes_ += adds ? 1 : -1;
  const ClassCounts all = FreeDevices(node, indexed_[id].idle);
  for (const auto& [device_class, count] : all) {
    move(classes_[device_class].idle, count);
    if (adds) {
      classes_[device_class].nodes.insert(id);
      for (const auto& other : all) {
        if (other.first != device_class) classes_[device_class].neighbours.insert(other.first);
      }
    } else {
      classes_[device_class].nodes.erase(id);
    }
  }
  if (!node.unavailable_reason.empty()) return;
  for (const auto& [device_class, count] : FreeDevices(node, indexed_[id].current)) {
    move(classes_[device_class].open, count);
  }
}

void Fleet::AssignRack(NodeId id) {
  const Node& node = nodes_[id];
  std::vector<std::string> path;
  for (const std::string& key : topology_labels_) {
    const auto label = node.labels.find(key);
    path.push_back(label != node.labels.end() ? label->second : "");
  }
  const std::vector<std::string> zone(path.begin(), path.end() - (path.empty() ? 0 : 1));
  if (std::ranges::all_of(path, &std::string::empty)) path.push_back(node.name);
  const auto [entry, is_new] = rack_ids_.try_emplace(path, racks_.size());
  if (is_new) racks_.push_back({zone_ids_.try_emplace(zone, zone_ids_.size()).first->second});
  int& rack = indexed_[id].rack;
  if (rack >= 0) std::erase(racks_[rack].nodes, id);
  rack = entry->second;
  std::vector<NodeId>& members = racks_[rack].nodes;
  members.insert(std::ranges::lower_bound(members, id), id);
  largest_rack_ = std::max(largest_rack_, static_cast<int>(members.size()));
}

}  // namespace muster::scheduler
