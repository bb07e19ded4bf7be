// The readers of captures. Text is UTF-8 with "\n" line ends.
//   NOT_FOUND            The content is in another format.
//   INVALID_ARGUMENT     It is in this one, but broken.
//   FAILED_PRECONDITION  It is sound, but not about hardware, so a folder may hold it harmlessly.
#pragma once

#include <string_view>

#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "agent/hardware/discovery/tree.h"
#include "muster/v1/nodes.pb.h"

namespace muster::discovery {

inline constexpr int kMaxCapturedDevices = 256;

inline constexpr std::string_view kAmdSmiCaptureFix =
    "on that machine, run `amd-smi static > gpus.txt` and copy all of it";
inline constexpr std::string_view kRocmSmiCaptureFix =
    "on that machine, run `rocm-smi -a --showmeminfo vram --json > gpus.json`";
inline constexpr std::string_view kLspciCaptureFix = "on that machine, run `lspci -nn > pci.txt`";

absl::StatusOr<v1::Node> ReadNvidiaXml(std::string_view text);   // nvidia-smi -q -x
absl::StatusOr<v1::Node> ReadNvidiaCsv(std::string_view text);   // nvidia-smi --query-gpu
absl::StatusOr<v1::Node> ReadNvidiaList(std::string_view text);  // nvidia-smi -L, or nvlink
absl::StatusOr<v1::Node> ReadAmdSmi(std::string_view text);      // amd-smi static
absl::StatusOr<v1::Node> ReadRocmSmiJson(std::string_view text);
absl::StatusOr<v1::Node> ReadLspci(std::string_view text);
absl::StatusOr<v1::Node> ReadCpuInfo(std::string_view text);
absl::StatusOr<v1::Node> ReadSysfsTree(const Tree& tree);

// Never a node: explains output of nvidia-smi that describes no GPU, such as its error messages.
absl::StatusOr<v1::Node> RefuseOtherNvidiaOutput(std::string_view text);

// The same for the tools of other vendors.
absl::StatusOr<v1::Node> RefuseOtherTools(std::string_view text);

inline absl::Status OtherFormat() { return absl::NotFoundError("another format"); }

inline absl::Status TooManyDevices() {
  return absl::InvalidArgumentError(absl::StrCat("it shows more than the limit of ",
                                                 kMaxCapturedDevices,
                                                 " devices; a capture describes one machine"));
}

}  // namespace muster::discovery
