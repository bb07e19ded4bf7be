#include "agent/hardware/trainer_support.h"

#include "absl/strings/match.h"
#include "common/text/units.h"

namespace muster {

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

}  // namespace muster
