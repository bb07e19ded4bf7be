// Made-up machines, and short ways to state what was found on them.
#pragma once

#include <gmock/gmock.h>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "agent/hardware/discovery/capture.h"
#include "common/text/units.h"
#include "tests/scratch_folder.h"

namespace muster {

// One "8.0 bf16,fp16,fp32 40960" for each device: its architecture, precisions and MiB.
inline std::vector<std::string> Summary(const v1::Node& node) {
  std::vector<std::string> lines;
  for (const v1::Device& device : node.devices()) {
    lines.push_back(absl::StrCat(device.arch().empty() ? device.vendor() : device.arch(), " ",
                                 absl::StrJoin(device.precisions(), ","), " ",
                                 device.memory_bytes() / kMiB));
  }
  return lines;
}

inline std::string Problems(const v1::Node& node) {
  std::string text;
  for (const v1::Problem& problem : node.problems()) {
    absl::StrAppend(&text, problem.description(), "; ", problem.fix(), "\n");
  }
  return text;
}

inline absl::StatusOr<v1::Node> ReadBytes(std::string_view content) {
  const ScratchFolder folder;
  return ReadCapture(folder.Append("capture", content));
}

// The node, or an empty one and a failed test.
inline v1::Node Expect(const absl::StatusOr<v1::Node>& node) {
  EXPECT_TRUE(node.ok()) << node.status();
  return node.value_or(v1::Node());
}

MATCHER_P(IsRefusedWith, words, "") {
  *result_listener << arg.status();
  return absl::IsInvalidArgument(arg.status()) && absl::StrContains(arg.status().message(), words);
}

// A root folder with the parts of sys/ and dev/ that drivers make.
class FakeRoot : public ScratchFolder {
 public:
  static constexpr std::string_view kNodes = "sys/class/kfd/kfd/topology/nodes/";

  // As in sysfs, the bus holds only a link. Returns the device's own folder.
  fs::path AddPci(const std::string& address, int vendor, int id, int pci_class = 0x030000) const {
    const fs::path folder = "sys/devices/pci0000:00/" + address;
    Append(folder / "vendor", absl::StrFormat("0x%04x\n", vendor));
    Append(folder / "device", absl::StrFormat("0x%04x\n", id));
    Append(folder / "class", absl::StrFormat("0x%06x\n", pci_class));
    fs::create_directories(path() / "sys/bus/pci/devices");
    fs::create_directory_symlink("../../../devices/pci0000:00/" + address,
                                 path() / "sys/bus/pci/devices" / address);
    return folder;
  }

  fs::path AddIntel(const std::string& address, int id, int minor) const {
    const fs::path folder = AddPci(address, 0x8086, id);
    Append(folder / absl::StrCat("drm/renderD", minor, "/dev"), "226:0\n");
    Append(absl::StrCat("dev/dri/renderD", minor), "");
    return folder;
  }

  // A GPU node of 64 GiB whose render node is 127 + `node`.
  void AddKfdGpu(int node, std::string_view properties) const {
    const std::string folder = absl::StrCat(kNodes, node);
    Append(folder + "/properties",
           absl::StrCat("simd_count 416\ndrm_render_minor ", 127 + node, "\n", properties));
    Append(folder + "/mem_banks/0/properties", "heap_type 1\nsize_in_bytes 68719476736\n");
    Append(folder + "/mem_banks/1/properties", "heap_type 4\nsize_in_bytes 1073741824\n");
    Append(absl::StrCat("dev/dri/renderD", 127 + node), "");
    Append("dev/kfd", "");
  }

  // A CPU, and MI210s as nodes 1, 2 and 10, at buses 1, 2 and 10. XGMI joins the first two.
  void AddThreeInstincts() const {
    Append(absl::StrCat(kNodes, "0/properties"), "cpu_cores_count 8\nsimd_count 0\n");
    for (const int node : {1, 2, 10}) {
      AddKfdGpu(node, absl::StrFormat("gfx_target_version 90010\ndevice_id 29711\n"
                                      "location_id %d\nunique_id %u\n",
                                      node << 8, 0xF000000000000000 + (uint64_t{1} << 48) * node));
      AddPci(absl::StrFormat("0000:%02x:00.0", node), 0x1002, 0x740F, 0x038000);
    }
    Append(absl::StrCat(kNodes, "1/io_links/0/properties"), "type 2\nnode_to 10\n");
    Append(absl::StrCat(kNodes, "1/io_links/1/properties"), "type 11\nnode_to 2\n");
  }
};

}  // namespace muster
