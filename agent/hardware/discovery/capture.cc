#include "agent/hardware/discovery/capture.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "agent/hardware/discovery/formats/formats.h"
#include "agent/hardware/discovery/formats/text.h"
#include "agent/hardware/discovery/gpu.h"
#include "common/devices/device.h"
#include "common/status/macros.h"
#include "common/text/printable.h"

namespace muster::discovery {
namespace {

constexpr size_t kMaxLooseFiles = 32;

absl::StatusOr<v1::Node> ReadText(std::string_view bytes) {
  if (std::ssize(bytes) > kMaxTextBytes) {
    return absl::InvalidArgumentError("it is larger than the limit of " +
                                      FormatBytes(kMaxTextBytes));
  }
  const std::string text = CaptureText(bytes);
  if (absl::StripAsciiWhitespace(text).empty()) {
    return absl::FailedPreconditionError("it is empty; check that the command that made it worked");
  }
  // Those with the surest marks come first.
  for (const auto read :
       {ReadNvidiaXml, ReadAmdSmi, ReadRocmSmiJson, ReadNvidiaList, RefuseOtherTools, ReadNvidiaCsv,
        RefuseOtherNvidiaOutput, ReadLspci, ReadCpuInfo}) {
    absl::StatusOr<v1::Node> node = read(text);
    if (!absl::IsNotFound(node.status())) return node;
  }
  return OtherFormat();
}

// How much a capture says about its GPUs.
int Detail(const v1::Node& node) {
  if (node.devices().empty() || !IsGpu(node.devices(0))) return 0;
  const v1::Device& gpu = node.devices(0);
  return 1 + 8 * !gpu.unidentified() + 4 * (gpu.memory_bytes() > 0) + 2 * (gpu.pci_id() != 0) +
         !node.cuda_version().empty();
}

// `nvidia-smi -L` names the slices that a CSV of the same machine leaves out.
void TakeSlices(const v1::Node& from, v1::Node& node) {
  v1::Node sliced;
  for (const v1::Device& card : node.devices()) {
    const int before = sliced.devices_size();
    for (const v1::Device& slice : from.devices()) {
      if (slice.parent_id() != card.id()) continue;
      v1::Device device = card;
      device.set_id(slice.id());
      device.set_parent_id(slice.parent_id());
      device.set_model(slice.model());
      device.set_memory_bytes(slice.memory_bytes());
      device.clear_telemetry();
      device.clear_warnings();
      AddDevice(std::move(device), sliced);
    }
    if (sliced.devices_size() == before) AddDevice(card, sliced);
  }
  if (std::ranges::all_of(sliced.devices(), &std::string::empty, &v1::Device::parent_id)) return;
  for (int i = 0; i < sliced.devices_size(); ++i) sliced.mutable_devices(i)->set_index(i);
  node.mutable_devices()->Swap(sliced.mutable_devices());
}

void TakeCpu(const v1::Node& from, v1::Node& node) {
  if (from.cpus() == 0 || node.cpus() > 0) return;
  node.set_cpus(from.cpus());
  *node.add_devices() = from.devices(0);
}

bool ShowsSameGpus(const v1::Node& a, const v1::Node& b) {
  const auto same = [](const v1::Device& x, const v1::Device& y) {
    return x.vendor() == y.vendor() && x.pci_address() == y.pci_address() &&
           x.pci_id() == y.pci_id() && x.arch() == y.arch();
  };
  return std::ranges::equal(a.devices(), b.devices(), same);
}

// A folder of several tools' output about one machine: the fullest capture of its GPUs, and its
// CPU.
absl::StatusOr<v1::Node> ReadLooseFiles(const Tree& tree) {
  fs::path folder;
  std::vector<Tree::Entry> entries = tree.List(folder);
  if (entries.size() == 1 && entries[0].kind == Tree::Entry::Kind::kFolder) {
    folder = entries[0].name;
    entries = tree.List(folder);
  }
  if (entries.size() > kMaxLooseFiles) return OtherFormat();
  std::ranges::sort(entries, {}, &Tree::Entry::name);
  std::vector<v1::Node> captures;
  absl::Status failure = OtherFormat();
  for (const Tree::Entry& entry : entries) {
    const auto bytes = tree.Read(folder / entry.name, kMaxTextBytes);
    absl::StatusOr<v1::Node> node = bytes ? ReadText(*bytes) : OtherFormat();
    if (node.ok()) {
      captures.push_back(*std::move(node));
    } else if (!absl::IsNotFound(node.status())) {
      failure = absl::InvalidArgumentError(
          absl::StrCat(Printable(entry.name), ": ", node.status().message()));
      if (absl::IsInvalidArgument(node.status())) return failure;
    }
  }
  if (captures.empty()) return failure;
  v1::Node node = *std::ranges::max_element(captures, {}, Detail);
  for (const v1::Node& other : captures) {
    const bool differs = Detail(other) > 0
                             ? Detail(other) == Detail(node) && !ShowsSameGpus(other, node)
                             : node.cpus() > 0 && other.cpus() > 0 &&
                                   other.devices(0).model() != node.devices(0).model();
    if (differs) {
      return absl::InvalidArgumentError(
          "it holds captures of different hardware; name one of them");
    }
  }
  for (const v1::Node& other : captures) TakeSlices(other, node);
  for (const v1::Node& other : captures) TakeCpu(other, node);
  return node;
}

absl::StatusOr<v1::Node> ReadTree(const Tree& tree) {
  absl::StatusOr<v1::Node> node = ReadSysfsTree(tree);
  if (!node.ok() && !absl::IsNotFound(node.status())) return node;
  if (const auto cpuinfo = tree.Read("proc/cpuinfo", kMaxTextBytes); cpuinfo && !cpuinfo->empty()) {
    ASSIGN_OR_RETURN(v1::Node cpu, ReadCpuInfo(CaptureText(*cpuinfo)));
    if (!node.ok()) return cpu;
    TakeCpu(cpu, *node);
  }
  if (!node.ok()) node = ReadLooseFiles(tree);
  if (!absl::IsNotFound(node.status())) return node;
  return absl::InvalidArgumentError(
      "it holds no KFD topology, no PCI device's folder and no other capture; copy "
      "/sys/class/kfd/kfd/topology, or the GPUs' folders under /sys/bus/pci/devices");
}

absl::StatusOr<v1::Node> ReadBytes(std::string_view bytes) {
  if (!IsArchive(bytes)) return ReadText(bytes);
  ASSIGN_OR_RETURN(const std::unique_ptr<Tree> tree, ReadArchive(bytes));
  return ReadTree(*tree);
}

// Says what the capture leaves open.
void NoteGaps(v1::Node& node) {
  for (v1::Device& device : *node.mutable_devices()) {
    if (!IsGpu(device)) continue;
    if (device.memory_bytes() == 0) {
      device.add_warnings(device.unified_memory()
                              ? "uses the system's memory, whose size the capture does not show"
                              : "has memory of unknown size: the capture does not show it");
    }
    const std::string subject = device.model() + " is taken as fp32: ";
    const auto explains = [&](const v1::Problem& problem) {
      return problem.description().starts_with(subject);
    };
    if (!device.unidentified() || std::ranges::any_of(node.problems(), explains)) continue;
    AddProblem(node,
               absl::StrCat(subject, "the rules do not know ",
                            device.arch().empty() ? absl::StrFormat("PCI id %04x", device.pci_id())
                                                  : device.arch()),
               "run `muster doctor` on that machine, which asks the driver and measures the card");
  }
}

}  // namespace
}  // namespace muster::discovery

namespace muster {

absl::StatusOr<v1::Node> ReadCapture(const fs::path& path) {
  absl::StatusOr<v1::Node> node;
  if (std::error_code error; fs::is_directory(path, error)) {
    node = discovery::ReadTree(discovery::FolderTree(path));
  } else {
    const absl::StatusOr<std::string> bytes = ReadFile(path, discovery::kMaxArchiveBytes);
    if (!bytes.ok()) return absl::InvalidArgumentError(bytes.status().message());
    node = discovery::ReadBytes(*bytes);
  }
  const std::string name = Printable(path.native());
  if (absl::IsNotFound(node.status())) {
    return absl::NotFoundError(absl::StrCat(
        name,
        " is not a capture; Muster reads the output of `nvidia-smi -q -x`, `nvidia-smi "
        "--query-gpu=... --format=csv`, `nvidia-smi -L`, `amd-smi static`, `rocm-smi --json` and "
        "`lspci -nn`, "
        "/proc/cpuinfo, and a sysfs tree as a folder or a .tar.gz"));
  }
  if (!node.ok())
    return absl::InvalidArgumentError(absl::StrCat(name, ": ", node.status().message()));
  if (node->devices().empty()) {
    return absl::InvalidArgumentError(absl::StrCat(
        name, ": it shows no NVIDIA, AMD or Intel GPU; for the CPU, capture /proc/cpuinfo"));
  }
  discovery::NoteGaps(*node);
  return node;
}

}  // namespace muster
