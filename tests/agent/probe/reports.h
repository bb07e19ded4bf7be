// Devices, and what the trainer would report about them.
#pragma once

#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "agent/hardware/probe/report.h"
#include "common/devices/device.h"

namespace muster {

inline v1::Device Nvidia(const std::string& arch, const std::string& model) {
  return ClassifyDevice({.vendor = Vendor::kNvidia, .arch = arch}, model);
}
inline v1::Device A100() { return Nvidia("8.0", "A100"); }
inline v1::Device Cpu() { return ClassifyDevice({}, "Some CPU"); }
inline v1::Device Unidentified(v1::Device device = Nvidia("", "Graphics Device")) {
  device.set_unidentified(true);
  return device;
}

// One precision's part of a report.
inline std::string Rounds(const std::vector<double>& gflops) {
  return absl::StrCat(R"({"correct": true, "gflops": [)", absl::StrJoin(gflops, ","), "]}");
}
inline std::string Steady(double gflops) { return Rounds(std::vector(5, gflops)); }
inline constexpr char kWrong[] =
    R"({"correct": false, "problem": "NaNs", "gflops": [900, 900, 900, 900, 900]})";
inline constexpr char kCrashed[] = R"({"correct": false, "problem": "signal 6", "gflops": []})";

inline std::string Report(const std::string& bf16, const std::string& fp16,
                          const std::string& fp32 = Steady(100)) {
  return absl::StrCat(R"({"version": 1, "precisions": {"bf16": )", bf16, R"(, "fp16": )", fp16,
                      R"(, "fp32": )", fp32, "}}");
}
inline std::string Healthy() { return Report(Steady(800), Steady(800)); }
inline std::string SlowBf16() { return Report(Steady(25), Steady(800)); }
inline constexpr char kCouldNotRun[] = R"({"version": 1, "error": "built without CUDA"})";

inline v1::Measurement Parsed(const std::string& report) {
  return ParseProbeReport(report).value();
}

inline std::string Precisions(const v1::Device& device) {
  return absl::StrJoin(device.precisions(), " ");
}

}  // namespace muster
