#include "trainer/loop/host_memory.h"

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <optional>
#include <string>
#include <string_view>

namespace muster {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kUnlimited = int64_t{1} << 50;

// The number after the word `key`, or the one that starts the file if `key` is empty.
std::optional<int64_t> NumberIn(const fs::path& path, std::string_view key = "") {
  std::ifstream file(path);
  for (std::string word; word != key && file >> word;) {
  }
  int64_t number = 0;
  return file >> number ? std::optional(number) : std::nullopt;
}

struct GroupFiles {
  const char *root, *limit, *usage, *active_cache, *inactive_cache;
};
constexpr GroupFiles kVersion1 = {"/sys/fs/cgroup/memory", "memory.limit_in_bytes",
                                  "memory.usage_in_bytes", "total_active_file",
                                  "total_inactive_file"};
constexpr GroupFiles kVersion2 = {"/sys/fs/cgroup", "memory.max", "memory.current", "active_file",
                                  "inactive_file"};

// The limits of a group's ancestors bind it too. Cached files give way, and so count as spare.
int64_t SpareInGroup(const GroupFiles& files, fs::path group) {
  int64_t spare = kUnlimited;
  for (;; group = group.parent_path()) {
    const fs::path folder = files.root / group;
    if (const std::optional<int64_t> limit = NumberIn(folder / files.limit)) {
      const int64_t cached = NumberIn(folder / "memory.stat", files.active_cache).value_or(0) +
                             NumberIn(folder / "memory.stat", files.inactive_cache).value_or(0);
      const int64_t used = NumberIn(folder / files.usage).value_or(0) - cached;
      spare = std::min(spare, std::min(*limit, kUnlimited) - used);
    }
    if (group.empty()) return std::max<int64_t>(spare, 0);
  }
}

}  // namespace

int64_t SpareHostBytes() {
  int64_t spare = NumberIn("/proc/meminfo", "MemAvailable:").value_or(kUnlimited / 1024) * 1024;
  std::ifstream groups("/proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    const bool is_version2 = line.starts_with("0::/");
    if (!is_version2 && line.find(":memory:/") == std::string::npos) continue;
    spare = std::min(
        spare, SpareInGroup(is_version2 ? kVersion2 : kVersion1, line.substr(line.find('/') + 1)));
  }
  return spare;
}

int64_t ResidentBytes() { return NumberIn("/proc/self/status", "VmRSS:").value_or(0) * 1024; }

int64_t PeakResidentBytes() { return NumberIn("/proc/self/status", "VmHWM:").value_or(0) * 1024; }

}  // namespace muster
