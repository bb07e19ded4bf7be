// The output of other vendors' tools that Muster does not read, but could take for something else.
#include "absl/strings/match.h"
#include "agent/hardware/discovery/formats/formats.h"
#include "agent/hardware/discovery/formats/text.h"
#include "common/text/units.h"

namespace muster::discovery {

absl::StatusOr<v1::Node> RefuseOtherTools(std::string_view text) {
  struct Mark {
    std::string_view words;
    std::string_view what;
    std::string_view fix;
  };
  constexpr Mark kMarks[] = {
      {"market_name,", "amd-smi's CSV", kAmdSmiCaptureFix},
      {"gpu,gpu_bdf,", "amd-smi's CSV", kAmdSmiCaptureFix},
      {"MARKET_NAME:", "a part of amd-smi's listing", kAmdSmiCaptureFix},
      {"| AMD-SMI ", "amd-smi's table", kAmdSmiCaptureFix},
      {"KFD_ID:", "the output of `amd-smi list`", kAmdSmiCaptureFix},
      {"GFX_ACTIVITY:", "the output of `amd-smi metric`", kAmdSmiCaptureFix},
      {"ROCm System Management Interface", "rocm-smi's report for people", kRocmSmiCaptureFix},
      {"\ncard0,", "rocm-smi's CSV", kRocmSmiCaptureFix},
      {"HSA System Attributes", "the output of rocminfo", kAmdSmiCaptureFix},
      {"SOC UUID", "the output of xpu-smi", kLspciCaptureFix},
      {"Device ID,Device Name", "the output of xpu-smi", kLspciCaptureFix},
  };
  const std::string_view start = text.substr(0, 64 * kKiB);
  for (const auto& [words, what, fix] : kMarks) {
    if (!absl::StrContains(start, words)) continue;
    return absl::FailedPreconditionError(
        absl::StrCat("it is ", what, ", which Muster does not read; ", fix));
  }
  return OtherFormat();
}

}  // namespace muster::discovery
