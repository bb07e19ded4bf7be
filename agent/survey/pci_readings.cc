#include "agent/survey/pci_readings.h"

#include <sched.h>

#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "agent/hardware/faults.h"
#include "common/text/units.h"

namespace muster {
namespace {

fs::path FolderOf(const fs::path& root, const v1::Device& gpu) {
  return root / "sys/bus/pci/devices" / gpu.pci_address();
}

// From the file's first line.
std::optional<int64_t> NumberIn(const fs::path& path, std::string_view prefix = "") {
  const std::string text = ReadFile(path, kKiB).value_or("");
  const std::string_view line = std::string_view(text).substr(0, text.find('\n'));
  int64_t number = 0;
  if (!absl::SimpleAtoi(absl::StripPrefix(line, prefix), &number)) return std::nullopt;
  return number;
}

}  // namespace

void ReadSysfsHealth(const fs::path& root, v1::Device& gpu) {
  if (gpu.pci_address().empty()) return;
  const fs::path folder = FolderOf(root, gpu);
  v1::Telemetry& telemetry = *gpu.mutable_telemetry();
  if (const auto percent = NumberIn(folder / "gpu_busy_percent")) {
    telemetry.set_utilization_percent(static_cast<int>(*percent));
  }
  // The partitions of one card share its counters.
  if (NumberIn(folder / "mem_info_vram_total").value_or(0) <= gpu.memory_bytes() + kGiB) {
    if (const auto bytes = NumberIn(folder / "mem_info_vram_used"))
      telemetry.set_memory_used_bytes(*bytes);
  }
  std::error_code error;
  for (fs::directory_iterator it(folder / "hwmon", error), end; it != end; it.increment(error)) {
    for (const char* name : {"temp2_input", "temp1_input"}) {
      if (const auto millidegrees = NumberIn(it->path() / name)) {
        telemetry.set_temperature_celsius(static_cast<int>(*millidegrees / 1000));
      }
    }
    for (const char* name : {"power1_input", "power1_average"}) {
      if (const auto microwatts = NumberIn(it->path() / name))
        telemetry.set_power_watts(*microwatts / 1e6);
    }
  }
  if (const int64_t errors = NumberIn(folder / "ras/umc_err_count", "ue:").value_or(0);
      errors > 0) {
    gpu.set_fault(EccFault(errors));
  }
}

NumaMap::NumaMap() {
  ::hwloc_topology_init(&topology_);
  has_several_nodes_ = ::hwloc_topology_load(topology_) == 0 &&
                       ::hwloc_get_nbobjs_by_type(topology_, HWLOC_OBJ_NUMANODE) > 1;
}

void NumaMap::Locate(const fs::path& root, v1::Device& gpu) const {
  if (!has_several_nodes_ || gpu.pci_address().empty()) return;
  const int64_t number = NumberIn(FolderOf(root, gpu) / "numa_node").value_or(-1);
  const hwloc_obj* numa = ::hwloc_get_numanode_obj_by_os_index(topology_, number);
  cpu_set_t allowed;
  if (numa == nullptr || ::sched_getaffinity(0, sizeof allowed, &allowed) != 0) return;
  gpu.set_numa_node(static_cast<int>(number));
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (CPU_ISSET(cpu, &allowed) && ::hwloc_bitmap_isset(numa->cpuset, cpu) != 0)
      gpu.add_near_cpus(cpu);
  }
}

}  // namespace muster
