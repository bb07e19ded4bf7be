#include "agent/hardware/survey/numa.h"

#include <sched.h>

#include "absl/strings/numbers.h"
#include "common/text/units.h"

namespace muster {

NumaMap::NumaMap() {
  ::hwloc_topology_init(&topology_);
  has_several_nodes_ = ::hwloc_topology_load(topology_) == 0 &&
                       ::hwloc_get_nbobjs_by_type(topology_, HWLOC_OBJ_NUMANODE) > 1;
}

void NumaMap::Locate(const fs::path& root, v1::Device& gpu) const {
  if (!has_several_nodes_ || gpu.pci_address().empty()) return;
  const fs::path file = root / "sys/bus/pci/devices" / gpu.pci_address() / "numa_node";
  int number = -1;
  if (!absl::SimpleAtoi(ReadFile(file, kKiB).value_or(""), &number)) return;
  const hwloc_obj* numa = ::hwloc_get_numanode_obj_by_os_index(topology_, number);
  cpu_set_t allowed;
  if (numa == nullptr || ::sched_getaffinity(0, sizeof allowed, &allowed) != 0) return;
  gpu.set_numa_node(number);
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (CPU_ISSET(cpu, &allowed) && ::hwloc_bitmap_isset(numa->cpuset, cpu) != 0)
      gpu.add_near_cpus(cpu);
  }
}

}  // namespace muster
