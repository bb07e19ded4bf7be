// Turns what a source says about a GPU into a Device, filling the gaps from its PCI id.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "common/devices/problems.h"
#include "common/precision/precision.h"
#include "muster/v1/nodes.pb.h"

namespace muster::discovery {

// Every field but the vendor may be unknown. Text is as the source gave it.
struct GpuFacts {
  Vendor vendor = Vendor::kNvidia;
  uint32_t pci_id = 0;
  std::string arch = {};
  std::string model = {};
  std::string pci_address = {};
};

// Classified, and with an id made of its PCI address if it has one.
v1::Device DescribeGpu(const GpuFacts& gpu);

// The vendor, if a PCI function is a GPU that could compute. `pci_class` is class and subclass, as
// in 0x0302; without it only known ids count.
std::optional<Vendor> GpuVendor(uint32_t pci_vendor, uint32_t pci_id,
                                std::optional<uint32_t> pci_class);

// Any spelling of an address, such as "00000000:3B:00.0" or "3b:00.0", as sysfs spells it. Empty if
// `text` is not one.
std::string PciAddress(std::string_view text);

// Reads hexadecimal, with or without "0x".
std::optional<uint32_t> ParseHex(std::string_view text);

// Outside text, fit for a field of a Device: trimmed, printable and short.
std::string Label(std::string_view text);

// Adds the device, with a suffix on its id if another has that id already.
v1::Device& AddDevice(v1::Device device, v1::Node& node);

// For what amd-smi and rocm-smi say of a card, with their faults mended.
v1::Device DescribeCapturedAmdGpu(std::string_view pci_id, const std::string& target,
                                  const std::string& model, const std::string& pci_address);

// Adds the next AMD card of a capture. `fix` is the advice if the capture leaves its target open.
void AddCapturedAmdDevice(v1::Device device, std::string_view fix, v1::Node& node);

}  // namespace muster::discovery
