#include "coordinator/scheduler/fleet.h"

#include <algorithm>

namespace muster::scheduler {
namespace {

// Calls `visit(class, is_free)` for the node's CPU and each of its GPUs.
template <typename Visit>
void ForEachDevice(const Node& node, Visit visit) {
  visit(node.cpu_class, node.free.cpus > 0);
  for (const Gpu& gpu : node.gpus) visit(gpu.device_class, gpu.free);
}

}  // namespace

ClassId Fleet::AddClass(const DeviceClass& device_class) {
  const auto found = std::ranges::find(classes_, device_class, &IndexedClass::facts);
  const auto id = static_cast<ClassId>(found - classes_.begin());
  if (found == classes_.end()) classes_.push_back({.facts = device_class});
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
  } else {
    ForEachDevice(nodes_[id], [&](ClassId device_class, bool) {
      classes_[device_class].nodes.erase(id);
      classes_[device_class].open_nodes.erase(id);
    });
  }
  ForEachDevice(node, [&](ClassId device_class, bool is_free) {
    classes_[device_class].nodes.insert(id);
    if (is_free && node.unavailable_reason.empty()) classes_[device_class].open_nodes.insert(id);
  });
  nodes_[id] = std::move(node);
  return id;
}

}  // namespace muster::scheduler
