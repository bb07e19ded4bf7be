#include "coordinator/scheduler/placement/software.h"

#include <algorithm>
#include <span>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "common/requirements/architecture.h"
#include "coordinator/scheduler/placement/fleet.h"

namespace muster::scheduler {
namespace {

using requirements::Requirement;
using requirements::Specifier;
using requirements::Version;
using Wanted = std::vector<const Requirement*>;

constexpr std::string_view kTorchPackages[] = {"accelerate",
                                               "bitsandbytes",
                                               "deepspeed",
                                               "flash-attn",
                                               "lightning",
                                               "peft",
                                               "pytorch-lightning",
                                               "sentence-transformers",
                                               "timm",
                                               "torch",
                                               "torchao",
                                               "torchaudio",
                                               "torchtune",
                                               "torchvision",
                                               "trl",
                                               "unsloth",
                                               "vllm",
                                               "xformers"};
// These have had other backends.
constexpr std::string_view kUsuallyTorchPackages[] = {"diffusers", "transformers"};
constexpr std::string_view kOtherFrameworks[] = {
    "cupy",   "cupy-cuda11x",    "cupy-cuda12x",     "cupy-cuda13x", "jax",
    "jaxlib", "onnxruntime-gpu", "paddlepaddle-gpu", "tensorflow",   "tensorflow-rocm"};

enum class TorchUse { kNone, kLikely, kCertain };

Objection Firm(std::string reason, std::string fix) {
  return {Objection::Kind::kFirm, std::move(reason), std::move(fix)};
}

std::optional<Objection> JudgePlatform(std::string_view name, const std::string& found,
                                       const Specifier& wanted, std::string_view fix) {
  if (wanted.empty() || wanted.Allows(found)) return std::nullopt;
  const std::string has =
      found.empty() ? absl::StrCat("no known ", name, " version") : absl::StrCat(name, " ", found);
  return Firm(absl::StrCat("has ", has, ", and the job needs ", wanted.text()),
              absl::StrCat(fix, " ", wanted.text()));
}

Objection NoSuchPython(const Software& software, const std::string& name) {
  std::vector<std::string_view> others;
  for (const auto& [other, python] : software.pythons) {
    if (!other.empty()) others.push_back(other);
  }
  const std::string only = others.empty() ? "" : ", only " + absl::StrJoin(others, ", ");
  if (name.empty()) return Firm("has no Python on its PATH" + only, "put one on the agent's PATH");
  return Firm(absl::StrCat("has no Python named ", name, only),
              absl::StrCat("start the agent with `--python ", name, "=PATH`"));
}

std::optional<Objection> JudgePackage(const Python& python, const Requirement& wanted) {
  const std::string& name = wanted.name();
  const std::string& versions = wanted.versions().text();
  const auto installed = python.packages.find(name);
  const std::string* found = name == "python"                     ? &python.version
                             : installed != python.packages.end() ? &installed->second
                                                                  : nullptr;
  if (found != nullptr && wanted.versions().Allows(*found)) return std::nullopt;
  return Firm(absl::StrCat("has ", found != nullptr ? name + " " + *found : "no " + name,
                           ", and the job needs ", versions.empty() ? "it" : versions),
              absl::StrCat("install ", name, versions));
}

TorchUse UseOfTorch(const SoftwareNeeds& needs, const Wanted& wanted) {
  const auto wants = [&](std::span<const std::string_view> names) {
    return std::ranges::any_of(wanted, [&](const Requirement* requirement) {
      return std::ranges::count(names, requirement->name()) > 0;
    });
  };
  if (needs.program == Program::kTrainer) return TorchUse::kNone;  // It brings its own LibTorch.
  if (needs.program == Program::kOwnPython) return TorchUse::kNone;
  if (needs.program == Program::kTorchLauncher || wants(kTorchPackages)) return TorchUse::kCertain;
  const bool is_suggested = needs.program == Program::kPython || !needs.python_env.empty() ||
                            wants(kUsuallyTorchPackages);
  return is_suggested && !wants(kOtherFrameworks) ? TorchUse::kLikely : TorchUse::kNone;
}

std::string_view PlatformOf(Vendor vendor) {
  constexpr std::string_view kNames[] = {"the CPU alone", "CUDA", "ROCm", "XPU"};
  return kNames[static_cast<int>(vendor)];
}

std::optional<Objection> JudgeTorch(const Torch& torch, const Software& software,
                                    const DeviceClass& gpu, const SoftwareNeeds& needs) {
  const auto object = [&](std::string_view problem, std::string fix) {
    return Firm(absl::StrCat("has torch ", torch.version, ", ", problem), std::move(fix));
  };
  if (torch.built_for != gpu.vendor) {
    return object(absl::StrCat("which is built for ", PlatformOf(torch.built_for)),
                  absl::StrCat("install a torch built for ", PlatformOf(gpu.vendor)));
  }
  if (gpu.vendor == Vendor::kIntel) {
    // By its numbers alone, since a build of 2.6 from source calls itself 2.6.0a0.
    const std::optional<Version> version = Version::Parse(torch.version);
    if (!version || Version{.release = version->release} >= Version{.release = {2, 6}}) return {};
    return object("and Intel GPUs need >=2.6", "install torch>=2.6 built for XPU");
  }
  const bool is_overridden = gpu.vendor == Vendor::kAmd && needs.overrides_gfx;
  if (!is_overridden && requirements::LacksKernels(gpu.vendor, gpu.arch, torch.kernels)) {
    const std::string own = requirements::KernelName(gpu.vendor, gpu.arch);
    return object(
        absl::StrCat("which has no ", own, " kernels, only ", absl::StrJoin(torch.kernels, " ")),
        absl::StrCat("install a torch built with ", own, " kernels"));
  }
  if (gpu.vendor != Vendor::kNvidia) return std::nullopt;
  // Within a major version, a newer runtime works on an older driver.
  const std::optional<Version> built = Version::Parse(torch.runtime);
  const std::optional<Version> served = Version::Parse(software.cuda);
  if (!built || !served || built->Part(0) <= served->Part(0)) return std::nullopt;
  return object(absl::StrCat("which is built for CUDA ", torch.runtime,
                             ", and a driver that serves only CUDA ", software.cuda),
                absl::StrCat("install a driver for CUDA ", built->Part(0),
                             ", or a torch built for CUDA ", served->Part(0)));
}

std::optional<Objection> JudgePython(const Software& software, const DeviceClass& device,
                                     const SoftwareNeeds& needs) {
  const Python* python = software.FindPython(needs.python_env);
  requirements::MarkerFacts facts = {.vendor = device.vendor};
  if (python != nullptr) facts.python_version = python->version;
  Wanted wanted;
  for (const Requirement& requirement : needs.packages) {
    if (requirement.marker().Holds(facts).value_or(true)) wanted.push_back(&requirement);
  }
  // What is unknown stands in the way only of a job that asked about it.
  if (!wanted.empty() || !needs.python_env.empty()) {
    if (software.pythons_pending) {
      return Objection{Objection::Kind::kPending,
                       "is on a node that is still listing its packages"};
    }
    if (python == nullptr) return NoSuchPython(software, needs.python_env);
    if (!python->error.empty()) {
      return Firm("has a Python that could not be inspected: " + python->error,
                  "mend that Python and restart the agent");
    }
    for (const Requirement* requirement : wanted) {
      if (auto objection = JudgePackage(*python, *requirement)) return objection;
    }
  }
  if (python == nullptr || !python->torch || device.vendor == Vendor::kCpu) return std::nullopt;
  const TorchUse use = UseOfTorch(needs, wanted);
  if (use == TorchUse::kNone) return std::nullopt;
  std::optional<Objection> objection = JudgeTorch(*python->torch, software, device, needs);
  // A CPU torch beside another framework is common. One for this very vendor is there to be used.
  if (objection && use == TorchUse::kLikely && python->torch->built_for != device.vendor) {
    objection->kind = Objection::Kind::kDoubtful;
  }
  return objection;
}

std::optional<Objection> JudgeFiles(const Software& software, const SoftwareNeeds& needs) {
  if (!needs.image.empty() && software.container_runtime.empty()) {
    return Firm("is on a node with no container runtime",
                "install podman, docker or apptainer, and restart the agent");
  }
  if (needs.image.starts_with('/') && software.container_runtime != "apptainer") {
    return Firm("is on a node that runs images with " + software.container_runtime +
                    ", which takes no file",
                "start the agent with `--container-runtime apptainer`");
  }
  std::optional<Objection> pending;
  for (const std::string& path : needs.paths) {
    const auto answer = software.paths.find(path);
    if (answer == software.paths.end()) {
      pending = {Objection::Kind::kPending, "is on a node that has yet to look for " + path};
    } else if (!answer->second) {
      return Firm("is on a node without " + path, "mount " + path);
    }
  }
  return pending;
}

}  // namespace

const Python* Software::FindPython(const std::string& name) const {
  const auto found = pythons.find(name);
  return pythons_pending || found == pythons.end() ? nullptr : &found->second;
}

std::optional<Objection> JudgeSoftware(const Software& software, const DeviceClass& device,
                                       const SoftwareNeeds& needs) {
  const auto lacks_trainer_for = [&](Vendor vendor) {
    return needs.program == Program::kTrainer &&
           std::ranges::count(software.trainer_lacks, vendor) > 0;
  };
  // Every build of the trainer runs on CPUs.
  if (lacks_trainer_for(Vendor::kCpu)) {
    return Firm("is on a node without Muster's trainer", "install the muster-trainer package");
  }
  if (lacks_trainer_for(device.vendor)) {
    return Firm("is beyond its node's build of muster-trainer",
                "install a muster-trainer for it (for NVIDIA: `make build CUDA=1`)");
  }
  std::optional<Objection> files = JudgeFiles(software, needs);
  if (files && files->kind == Objection::Kind::kFirm) return files;
  if (device.simulated && !needs.names_software()) return files;  // Its ranks compute on the CPU.
  std::optional<Objection> objection;
  if (device.vendor == Vendor::kNvidia) {
    objection = JudgePlatform("CUDA", software.cuda, needs.cuda, "install a driver for CUDA");
  } else if (device.vendor == Vendor::kAmd) {
    objection = JudgePlatform("ROCm", software.rocm, needs.rocm, "install ROCm");
  }
  if (!objection) objection = JudgePython(software, device, needs);
  return files && (!objection || objection->kind != Objection::Kind::kFirm) ? files : objection;
}

}  // namespace muster::scheduler
