// What nodes have installed, what jobs need of it, and whether the two agree on a device.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "common/precision/precision.h"
#include "common/requirements/requirement.h"

namespace muster::scheduler {

struct DeviceClass;

struct Torch {
  std::string version;
  Vendor built_for = Vendor::kCpu;
  std::string runtime;               // Its CUDA or ROCm version; empty if unknown.
  std::vector<std::string> kernels;  // Empty if unknown.

  auto operator<=>(const Torch&) const = default;
};

struct Python {
  std::string version;
  std::string error;                            // Why nothing else is known.
  std::map<std::string, std::string> packages;  // By normalized name.
  std::optional<Torch> torch;                   // Set if its kind of build is known.

  auto operator<=>(const Python&) const = default;
};

// Nodes with equal software share one copy, which is judged once for all of them.
struct Software {
  std::string cuda;  // Empty if unknown; so is `rocm`.
  std::string rocm;
  bool pythons_pending = false;
  std::map<std::string, Python> pythons;  // The one on the PATH has the empty name.
  std::vector<Vendor> trainer_lacks;
  std::string container_runtime;
  std::map<std::string, bool> paths;  // Whether it has each of those that it has looked for.

  const Python* FindPython(const std::string& name) const;
  auto operator<=>(const Software&) const = default;
};

// What a job's command is seen to run.
enum class Program {
  kOther,
  kPython,
  kTorchLauncher,
  kTrainer,
  kOwnPython,  // It is judged on the node, once it is there.
};

struct SoftwareNeeds {
  requirements::Specifier cuda;
  requirements::Specifier rocm;
  std::vector<requirements::Requirement> packages;  // `python` stands for the interpreter.
  std::string python_env;
  Program program = Program::kOther;
  bool overrides_gfx = false;  // It has AMD cards run another target's kernels.
  std::string image;
  std::vector<std::string> paths;

  bool names_software() const {
    return !cuda.empty() || !rocm.empty() || !packages.empty() || !python_env.empty();
  }
  // Whether the job itself names anything.
  bool stated() const { return names_software() || !image.empty() || !paths.empty(); }
  auto operator<=>(const SoftwareNeeds&) const = default;
};

struct Objection {
  enum class Kind {
    kFirm,
    kPending,   // The node has yet to report the facts.
    kDoubtful,  // Its torch is for other hardware, but the job may not use torch.
  };

  Kind kind = Kind::kFirm;
  std::string reason;  // Continues a sentence about the device: "has torch 2.5.1, and ...".
  std::string fix;     // What to do on the node: "install torch>=2.6".
};

std::optional<Objection> JudgeSoftware(const Software& software, const DeviceClass& device,
                                       const SoftwareNeeds& needs);

}  // namespace muster::scheduler
