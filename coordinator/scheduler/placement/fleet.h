// The cluster's hardware as the scheduler sees it, indexed by device class.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/btree_map.h"
#include "absl/container/btree_set.h"
#include "absl/container/flat_hash_map.h"
#include "absl/container/inlined_vector.h"
#include "common/precision/precision.h"
#include "coordinator/scheduler/placement/buckets.h"
#include "coordinator/scheduler/placement/shape.h"
#include "coordinator/scheduler/placement/software.h"

namespace muster::scheduler {

using ClassId = int;
// Device classes that one gang may draw from.
using ClassSet = absl::InlinedVector<ClassId, 4>;

// Devices that are interchangeable for any job.
struct DeviceClass {
  bool simulated = false;
  Vendor vendor = Vendor::kCpu;
  std::string model;
  std::string arch;
  int64_t memory_bytes = 0;                 // As advertised.
  std::array<bool, 3> native = {};          // By Precision.
  std::array<std::string, 3> reasons = {};  // Likewise.
  bool fp8 = false;
  bool is_slice = false;  // Of a MIG card.
  double speed = 0;       // In V100s; 0 is what is usual for the architecture.

  bool Runs(Precision precision) const { return native[static_cast<int>(precision)]; }
  const std::string& Reason(Precision precision) const {
    return reasons[static_cast<int>(precision)];
  }
  bool operator==(const DeviceClass&) const = default;
};

// What a node has besides GPUs.
struct HostResources {
  int64_t cpus = 0;
  int64_t memory_bytes = 0;
  int64_t disk_bytes = 0;

  HostResources& operator-=(const HostResources& taken) {
    cpus -= taken.cpus;
    memory_bytes -= taken.memory_bytes;
    disk_bytes -= taken.disk_bytes;
    return *this;
  }
};

struct Gpu {
  ClassId device_class = 0;
  bool free = true;
  std::string unavailable_reason;  // Why it is not free although no job holds it: "is drained".
  std::vector<uint8_t> distances;  // To each GPU of the node, by DistanceOf; empty if unknown.
};

// The users who have jobs on a node that runs one user's at a time.
class Tenants {
 public:
  // Counts more jobs of the user's, or fewer. One that is `saving` has ended but for its files.
  void Add(std::string_view user, int running, int saving);
  bool HasOtherThan(std::string_view user, bool counts_saving) const;

 private:
  struct Tenant {
    std::string user;
    int running = 0;
    int saving = 0;
  };

  std::vector<Tenant> tenants_;
};

struct Node {
  std::string name;
  std::string unavailable_reason;  // Empty while it takes jobs.
  std::map<std::string, std::string> labels;
  ClassId cpu_class = 0;
  HostResources total;
  HostResources free;
  std::vector<Gpu> gpus;
  std::shared_ptr<const Software> software;  // From AddSoftware. Put takes null for none.
  bool one_user_at_a_time = false;
  Tenants tenants;  // Empty on any other node.

  // For each of the jobs that it has.
  void AddJobOf(std::string_view user, bool is_saving) {
    if (one_user_at_a_time) tenants.Add(user, is_saving ? 0 : 1, is_saving ? 1 : 0);
  }
};

// What is taken of one node.
struct Occupancy {
  HostResources free;
  // For each GPU, the jobs that run on it or wait for it, and one more if it is out of service.
  absl::InlinedVector<int8_t, 16> takers;
  Tenants tenants;
};

using ClassCounts = absl::InlinedVector<std::pair<ClassId, int>, 2>;

inline int& CountOf(ClassCounts& counts, ClassId id) {
  auto* count = std::ranges::find(counts, id, &ClassCounts::value_type::first);
  return (count != counts.end() ? *count : counts.emplace_back(id, 0)).second;
}

// The free devices of each of the node's classes, always in the same order. Its CPUs count as one.
ClassCounts FreeDevices(const Node& node, const Occupancy& occupancy);

// Nodes with equal values for the topology labels. A node with none of them is a rack of its own.
struct Rack {
  int zone = 0;  // Shared by racks that differ in the last label alone.
  std::vector<NodeId> nodes;
};

class Fleet {
 public:
  // The nodes that have a tree in their caches, and its size there.
  using Holders = absl::btree_map<NodeId, int64_t>;

  // Returns the same id for equal classes.
  ClassId AddClass(const DeviceClass& device_class);
  // Returns the same object for equal software.
  std::shared_ptr<const Software> AddSoftware(Software software);
  // Adds the node, or replaces the one of its name and keeps its id.
  NodeId Put(Node node);
  // Widest first. They are `zone` and `rack` until this is called.
  void SetTopologyLabels(std::vector<std::string> labels);
  // Replaces the sizes of the node's large trees. Put leaves them as they are.
  void SetCachedTrees(NodeId id, const std::map<TreeKey, int64_t>& sizes);

  int class_count() const { return static_cast<int>(classes_.size()); }
  const DeviceClass& device_class(ClassId id) const { return classes_[id].facts; }
  // In V100s.
  double speed(ClassId id) const { return classes_[id].speed; }
  // The first class of the same model. One model's cards can differ in what a probe found.
  ClassId model(ClassId id) const { return classes_[id].model; }
  const std::vector<Node>& nodes() const { return nodes_; }
  const absl::btree_set<NodeId>& NodesWith(ClassId id) const { return classes_[id].nodes; }
  // The other classes that have been on a node with it, whose jobs use the same cores and memory.
  const absl::btree_set<ClassId>& Neighbours(ClassId id) const { return classes_[id].neighbours; }
  bool has_one_user_nodes() const { return one_user_nodes_ > 0; }
  const Holders& HoldersOf(TreeKey tree) const;

  // As they are, or as they would be with every node up and `idle`. A node that takes no jobs is
  // in no bucket.
  const NodeBuckets& ByFreeDevices(ClassId id, bool idle) const {
    return idle ? classes_[id].idle : classes_[id].open;
  }
  int device_count(ClassId id) const { return classes_[id].idle.sum(); }
  const Occupancy& occupancy(NodeId id, bool idle) const {
    return idle ? indexed_[id].idle : indexed_[id].current;
  }

  // Whether some nodes are closer together than others.
  bool has_topology() const { return largest_rack_ > 1 || zone_ids_.size() > 1; }
  int rack_of(NodeId id) const { return indexed_[id].rack; }
  const Rack& rack(int id) const { return racks_[id]; }
  // In nodes; no rack has more.
  int largest_rack() const { return largest_rack_; }

 private:
  struct IndexedClass {
    DeviceClass facts;
    double speed = 0;
    ClassId model = 0;
    absl::btree_set<NodeId> nodes;
    absl::btree_set<ClassId> neighbours;
    NodeBuckets idle;
    NodeBuckets open;
  };

  struct IndexedNode {
    Occupancy idle;
    Occupancy current;
    int rack = -1;
    std::vector<TreeKey> trees;
  };

  void Index(NodeId id, bool adds);
  void AssignRack(NodeId id);

  std::vector<IndexedClass> classes_;
  std::vector<std::weak_ptr<const Software>> software_;
  std::vector<Node> nodes_;
  std::vector<IndexedNode> indexed_;
  std::map<std::string, NodeId> node_ids_;
  absl::flat_hash_map<TreeKey, Holders> holders_;  // With no empty entry.
  std::vector<std::string> topology_labels_ = {"zone", "rack"};
  std::vector<Rack> racks_;
  std::map<std::vector<std::string>, int> rack_ids_;
  std::map<std::vector<std::string>, int> zone_ids_;
  int largest_rack_ = 0;
  int one_user_nodes_ = 0;
};

}  // namespace muster::scheduler
