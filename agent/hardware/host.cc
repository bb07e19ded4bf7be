#include "agent/hardware/host.h"

#include <sched.h>
#include <sys/statvfs.h>

#include <algorithm>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "common/devices/device.h"
#include "common/os/process.h"
#include "common/precision/cpu.h"
#include "common/text/printable.h"
#include "common/text/units.h"

namespace muster {
namespace {

// The numbers that a file starts with. "max", and -1, mean no limit.
std::vector<int64_t> LimitsIn(const fs::path& path) {
  std::vector<int64_t> numbers;
  const std::string text = ReadFile(path, kKiB).value_or("");
  for (const std::string_view word : absl::StrSplit(text, ' ')) {
    int64_t number = 0;
    if (!absl::SimpleAtoi(word, &number) || number <= 0) break;
    numbers.push_back(number);
  }
  return numbers;
}

// This process's version 2 control group and those above it, any of which may set a limit.
std::vector<fs::path> ControlGroups() {
  std::vector<fs::path> groups = {"/sys/fs/cgroup"};
  const std::string text = ReadFile("/proc/self/cgroup", 64 * kKiB).value_or("");
  for (const std::string_view line : absl::StrSplit(text, '\n')) {
    if (!line.starts_with("0::/")) continue;
    for (const fs::path& name : fs::path(line.substr(4))) groups.push_back(groups.back() / name);
  }
  return groups;
}

int UsableCpus() {
  cpu_set_t allowed;
  int64_t cpus = ::sched_getaffinity(0, sizeof allowed, &allowed) == 0
                     ? CPU_COUNT(&allowed)
                     : ::sysconf(_SC_NPROCESSORS_ONLN);
  const auto apply = [&](const std::vector<int64_t>& quota, const std::vector<int64_t>& period) {
    if (quota.empty() || period.empty()) return;
    cpus = std::min(cpus, (quota.front() + period.back() - 1) / period.back());
  };
  for (const fs::path& group : ControlGroups()) {
    const std::vector<int64_t> quota_and_period = LimitsIn(group / "cpu.max");
    apply(quota_and_period, quota_and_period);
  }
  apply(LimitsIn("/sys/fs/cgroup/cpu/cpu.cfs_quota_us"),
        LimitsIn("/sys/fs/cgroup/cpu/cpu.cfs_period_us"));
  return static_cast<int>(cpus);
}

}  // namespace

std::vector<std::string> VendorsTrainerLacks(const fs::path& trainer) {
  const absl::StatusOr<Fd> file = OpenFile(trainer, O_RDONLY);
  if (!file.ok()) return {"cpu", "nvidia", "amd", "intel"};
  // The names are in the dynamic string table, near the start.
  const std::string start = ReadAt(*file, 0, kMiB, trainer).value_or("");
  std::vector<std::string> vendors = {"intel"};
  if (!absl::StrContains(start, "libtorch_cpu.so"))
    return vendors;  // A wrapper, which may do more.
  if (!absl::StrContains(start, "libtorch_cuda.so")) vendors.emplace_back("nvidia");
  if (!absl::StrContains(start, "libtorch_hip.so")) vendors.emplace_back("amd");
  return vendors;
}

v1::Node DescribeHost(MachineShare share) {
  const CpuDescription cpu = DescribeHostCpu();
  v1::Node node;
  (*node.add_devices() = ClassifyDevice(cpu.facts, Printable(cpu.model))).set_id("cpu");
  node.set_cpus(static_cast<int>(std::max<int64_t>(share.CountOf(UsableCpus()), 1)));
  node.set_memory_bytes(UsableMemoryBytes() / share.count);
  for (const std::string& vendor : VendorsTrainerLacks(SiblingProgram("muster-trainer")))
    node.add_trainer_lacks(vendor);
  return node;
}

const std::string& BootId() {
  static const std::string id = ReadFile("/proc/sys/kernel/random/boot_id", kKiB).value_or("");
  return id;
}

int64_t UsableMemoryBytes() {
  int64_t bytes = int64_t{::sysconf(_SC_PHYS_PAGES)} * ::sysconf(_SC_PAGESIZE);
  std::vector<fs::path> files = {"/sys/fs/cgroup/memory/memory.limit_in_bytes"};
  for (const fs::path& group : ControlGroups()) files.push_back(group / "memory.max");
  for (const fs::path& file : files) {
    for (const int64_t limit : LimitsIn(file)) bytes = std::min(bytes, limit);
  }
  return bytes;
}

int64_t FreeDiskBytes(const fs::path& folder) {
  std::error_code error;
  const uintmax_t bytes = fs::space(folder, error).available;
  // Some virtual file systems report exabytes.
  return error ? 0 : static_cast<int64_t>(std::min<uintmax_t>(bytes, uintmax_t{1} << 60));
}

bool IsDiskFull(const fs::path& folder, bool was_full) {
  struct statvfs disk = {};
  if (::statvfs(folder.c_str(), &disk) != 0 || disk.f_frsize == 0) return was_full;
  // A file system that has no such limit gives a total of 0.
  const auto is_short = [&](uint64_t free, uint64_t total, uint64_t enough) {
    return free < std::min(total / 50, enough) * (was_full ? 2 : 1);
  };
  return is_short(disk.f_bavail, disk.f_blocks, 128 * kMiB / disk.f_frsize) ||
         is_short(disk.f_favail, disk.f_files, 1000);
}

}  // namespace muster
