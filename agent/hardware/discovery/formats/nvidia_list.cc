// What else nvidia-smi prints: its list of cards, and output that describes none.
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "agent/hardware/discovery/formats/formats.h"
#include "agent/hardware/discovery/formats/nvidia_report.h"
#include "agent/hardware/discovery/formats/text.h"
#include "common/text/printable.h"

namespace muster::discovery {
namespace {

constexpr std::string_view kUuidMark = "(UUID:";

// "GPU 0: NAME (UUID: GPU-...)"
bool IsCardLine(std::string_view line) {
  const size_t colon = line.find(": ");
  int index = 0;
  return line.starts_with("GPU ") && colon != line.npos &&
         absl::SimpleAtoi(line.substr(4, colon - 4), &index);
}

// "MIG 3g.40gb Device 0: (UUID: MIG-...)". The profile's size is the only one shown.
void ReadProfile(std::string_view line, NvidiaFields& slice) {
  const std::string_view profile = line.substr(4, line.find(' ', 4) - 4);
  slice.Set("name", profile);
  if (const auto gib = LeadingNumber(profile.substr(profile.rfind('.') + 1))) {
    slice.Set("memory.total", absl::StrCat(*gib, " GiB"));
  }
}

}  // namespace

absl::StatusOr<v1::Node> ReadNvidiaList(std::string_view text) {
  if (!absl::StrContains(text, kUuidMark)) return OtherFormat();
  std::vector<NvidiaCard> cards;
  for (const auto& [number, line, ended] : NonBlankLines(text)) {
    const bool is_slice = !cards.empty() && line.starts_with("MIG ");
    if (!is_slice && !IsCardLine(line)) continue;
    const size_t mark = line.find(kUuidMark);
    if (mark == line.npos || !line.ends_with(')')) {
      return absl::InvalidArgumentError(absl::StrCat(
          "line ", number, " stops before the end of its UUID: the capture is cut off; ",
          kNvidiaCaptureFix));
    }
    if (!is_slice) cards.push_back({.origin = absl::StrCat("line ", number), .shows_slices = true});
    NvidiaFields& fields = is_slice ? cards.back().slices.emplace_back() : cards.back().fields;
    if (std::max(cards.size(), cards.back().slices.size()) > kMaxCapturedDevices) {
      return TooManyDevices();
    }
    fields.Set("uuid", absl::StripSuffix(line.substr(mark + kUuidMark.size()), ")"));
    if (is_slice) {
      ReadProfile(line, fields);
    } else {
      fields.Set("name", line.substr(0, mark).substr(line.find(':') + 1));
    }
  }
  if (cards.empty()) return OtherFormat();
  return DescribeNvidiaCards(cards, text);
}

absl::StatusOr<v1::Node> RefuseOtherNvidiaOutput(std::string_view text) {
  constexpr std::pair<std::string_view, std::string_view> kFailures[] = {
      {"Driver/library version mismatch", "reboot that machine to load the new driver"},
      {"Failed to initialize NVML", "repair that machine's driver"},
      {"NVIDIA-SMI has failed", "install or load NVIDIA's driver on that machine"},
      {"No devices were found", "see why in that machine's `dmesg | grep NVRM`"},
      {"is not a valid field to query", "leave that field out"},
      {"nvidia-smi: command not found", "install NVIDIA's driver, or capture `lspci -nn`"},
      {kUnreachableCard, "reboot that machine to get the GPU back"},
  };
  for (const Line& line : NonBlankLines(text.substr(0, 4 * kKiB))) {
    if (line.text.starts_with('#')) continue;
    for (const auto& [words, fix] : kFailures) {
      if (!absl::StrContains(line.text, words)) continue;
      return absl::InvalidArgumentError(absl::StrCat("nvidia-smi failed with ", Quoted(line.text),
                                                     "; ", fix, ", and capture it again"));
    }
    for (const char* words : {"| NVIDIA-SMI ", "=NVSMI LOG=", "\tCPU Affinity"}) {
      if (!absl::StrContains(line.text, words)) continue;
      return absl::FailedPreconditionError(
          absl::StrCat("it is one of nvidia-smi's reports for people, which Muster does not read; ",
                       kNvidiaCaptureFix));
    }
  }
  return OtherFormat();
}

}  // namespace muster::discovery
