#include "agent/attempt/launch/hook_variables.h"

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "common/devices/device.h"
#include "common/jobs/findings.h"
#include "common/precision/precision.h"

namespace muster {
namespace {

void SetNativePrecisions(const v1::Node& node, std::vector<v1::Device> devices, Environment& env) {
  if (devices.empty()) {
    const auto cpu = std::ranges::find_if_not(node.devices(), IsGpu);
    devices = {cpu != node.devices().end() ? *cpu
                                           : ClassifyDevice({.vendor = Vendor::kCpu}, "CPU")};
  }
  std::vector<std::string> native;
  for (const Precision precision : kPrecisionsBestFirst) {
    const std::string name(Name(precision));
    const auto lacking = std::ranges::find_if(devices, [&](const v1::Device& device) {
      return std::ranges::count(device.precisions(), name) == 0;
    });
    if (lacking == devices.end()) {
      native.push_back(name);
    } else {
      env["MUSTER_WHY_NOT_" + absl::AsciiStrToUpper(name)] =
          absl::StrCat(lacking->model(), " ", (*lacking->mutable_precision_reasons())[name]);
    }
  }
  env["MUSTER_NODE_PRECISIONS"] = absl::StrJoin(native, ",");
}

}  // namespace

void SetHookVariables(const v1::Assignment& assignment, const v1::Node& node,
                      const std::vector<v1::Device>& gpus, Environment& env) {
  const v1::JobSpec& spec = assignment.spec();
  env["MUSTER_PRECISION_GUARD"] = spec.precision_guard();
  env["MUSTER_GANG_PRECISIONS"] = absl::StrJoin(assignment.native_precisions(), ",");
  SetNativePrecisions(node, gpus, env);
  if (assignment.can_move_to_bf16()) {
    const bool is_listed = std::ranges::count(spec.precision(), "bf16") > 0 ||
                           spec.script_findings().default_precision();
    env["MUSTER_BF16_ELSEWHERE"] = is_listed ? "listed" : "unlisted";
  }
  if (finding::Has(spec, finding::kOverflow)) env["MUSTER_HAS_OVERFLOWED"] = "1";
  env["MUSTER_AUTO_CHECKPOINT"] = "1";
  env["MUSTER_WORLD_SIZE"] = absl::StrCat(assignment.world_size());
  env["MUSTER_LAUNCH_SOURCE"] = !spec.script_findings().default_launch() ? "named"
                                : finding::LedTo(spec, spec.launch())    ? "learnt"
                                                                         : "guessed";
  for (const v1::Device& gpu : gpus) {
    if (!node.simulated() || ParseVendor(gpu.vendor()) == Vendor::kIntel) break;
    absl::StrAppend(&env["MUSTER_SIMULATED_CARDS"], gpu.arch(), " ", gpu.memory_bytes(), " ",
                    gpu.model(), "\n");
  }
}

void SetOwnCards(const std::vector<v1::Device>& gpus, Environment& env) {
  const std::string ids =
      absl::StrJoin(gpus, ",", [](std::string* out, const v1::Device& gpu) { *out += gpu.id(); });
  for (const std::string name :
       {"CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "ZE_AFFINITY_MASK"}) {
    const auto mask = env.find(name);
    if (mask == env.end()) continue;
    env["MUSTER_OWN_" + name] = absl::StrCat(mask->second, ";", ids);
    env["MUSTER_SET_" + name] = mask->second;
  }
}

}  // namespace muster
