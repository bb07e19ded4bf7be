// The cluster's hardware as the scheduler sees it, indexed by device class.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "absl/container/btree_set.h"
#include "common/precision/precision.h"
#include "coordinator/scheduler/software.h"

namespace muster::scheduler {

using ClassId = int;
using NodeId = int;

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

struct Node {
  std::string name;
  std::string unavailable_reason;  // Empty while it takes jobs.
  std::map<std::string, std::string> labels;
  ClassId cpu_class = 0;
  HostResources total;
  HostResources free;
  std::vector<Gpu> gpus;
  std::shared_ptr<const Software> software;  // From AddSoftware. Put takes null for none.
};

class Fleet {
 public:
  // Returns the same id for equal classes.
  ClassId AddClass(const DeviceClass& device_class);
  // Returns the same object for equal software.
  std::shared_ptr<const Software> AddSoftware(Software software);
  // Adds the node, or replaces the one of its name and keeps its id.
  NodeId Put(Node node);

  int class_count() const { return static_cast<int>(classes_.size()); }
  const DeviceClass& device_class(ClassId id) const { return classes_[id].facts; }
  const std::vector<Node>& nodes() const { return nodes_; }

  const absl::btree_set<NodeId>& NodesWith(ClassId id) const { return classes_[id].nodes; }
  // Only those that take jobs and have a device of the class free.
  const absl::btree_set<NodeId>& OpenNodesWith(ClassId id) const { return classes_[id].open_nodes; }

 private:
  struct IndexedClass {
    DeviceClass facts;
    absl::btree_set<NodeId> nodes;
    absl::btree_set<NodeId> open_nodes;
  };

  std::vector<IndexedClass> classes_;
  std::vector<std::weak_ptr<const Software>> software_;
  std::vector<Node> nodes_;
  std::map<std::string, NodeId> node_ids_;
};

}  // namespace muster::scheduler
