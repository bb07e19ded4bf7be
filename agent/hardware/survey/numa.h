// Which cores are near a GPU.
#pragma once

#include <hwloc.h>

#include "common/os/files.h"
#include "muster/v1/nodes.pb.h"

namespace muster {

class NumaMap {
 public:
  NumaMap();
  NumaMap(const NumaMap&) = delete;
  ~NumaMap() { ::hwloc_topology_destroy(topology_); }

  // Sets `numa_node` and `near_cpus`, on a machine with several NUMA nodes.
  void Locate(const fs::path& root, v1::Device& gpu) const;

 private:
  hwloc_topology_t topology_ = nullptr;
  bool has_several_nodes_ = false;
};

}  // namespace muster
