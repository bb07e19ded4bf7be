// How measurements and the operator amend the rules' verdicts. All pure. Start from the node as the
// rules describe it, then apply the measurements, FlagSlowTwins and the overrides, in that order.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "common/precision/precision.h"
#include "muster/v1/nodes.pb.h"

namespace muster {

// A 16-bit precision is clearly faster or slower than fp32 when every round is past these.
inline constexpr double kClearlyFaster = 1.5;
inline constexpr double kClearlySlower = 1 / 1.5;

// Stores the measurement and draws its consequences:
// - an unidentified device gains a 16-bit precision that is correct and clearly faster than its
//   fp32, though a CPU never gains fp16;
// - any device loses one that is wrong, fails or is clearly slower;
// - wrong fp32 is a fault.
// A measurement with an error changes no verdict.
void ApplyMeasurement(const v1::Measurement& measurement, v1::Device& device);

// Warns of each GPU that is far slower, in every precision, than the node's fastest of its model.
void FlagSlowTwins(v1::Node& node);

struct PrecisionOverride {
  // A device's id or model, a GPU's `index` ("0", or "amd:0" for one vendor's), "cpu" or "all".
  std::string device;
  Precision precision = Precision::kFp32;
  bool native = true;
};

// Reads DEVICE:PRECISION=native or DEVICE:PRECISION=off, in any letter case. Nothing if the text
// has another shape, is longer than 256 bytes, or would turn fp32 off.
std::optional<PrecisionOverride> ParseOverride(std::string_view text);

// Returns whether it names any of the node's devices. fp32 stays native whatever it says.
bool ApplyOverride(const PrecisionOverride& rule, v1::Node& node);

}  // namespace muster
