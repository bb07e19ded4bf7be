#include "coordinator/core/scheduling/software.h"

#include <algorithm>
#include <span>

#include "absl/strings/strip.h"
#include "common/jobs/command_words.h"
#include "common/jobs/launch.h"
#include "common/requirements/architecture.h"
#include "common/text/printable.h"
#include "coordinator/scheduler/placement/fleet.h"

namespace muster {
namespace {

using scheduler::Program;

std::string Clipped(std::string_view text, size_t limit = 64) {
  return Printable(text.substr(0, limit));
}

// "6.2.0" of "6.2.0-66", whose build number PEP 440 would take for a post-release.
std::string PlainNumbers(std::string_view version) {
  return Clipped(version.substr(0, version.find_first_not_of("0123456789.")));
}

// An inventory may give only the version, whose local part names the build: "2.5.1+cu121".
std::optional<scheduler::Torch> TorchOf(const v1::Python& python, const std::string& version) {
  scheduler::Torch torch = {.version = version, .runtime = Clipped(python.torch_runtime())};
  for (const std::string& kernel : python.torch_archs()) torch.kernels.push_back(Clipped(kernel));
  std::string_view local = std::string_view(version).substr(version.find('+') + 1);
  const std::string_view build = python.torch_backend().empty() ? local : python.torch_backend();
  if (build.starts_with("cu")) {
    torch.built_for = Vendor::kNvidia;
    const std::string digits = absl::ConsumePrefix(&local, "cu") ? PlainNumbers(local) : "";
    if (torch.runtime.empty() && digits.size() == 3) {
      torch.runtime = digits.substr(0, 2) + "." + digits.back();
    }
  } else if (build.starts_with("rocm")) {
    torch.built_for = Vendor::kAmd;
  } else if (build.starts_with("xpu")) {
    torch.built_for = Vendor::kIntel;
  } else if (!build.starts_with("cpu")) {
    return std::nullopt;
  }
  return torch;
}

scheduler::Python PythonOf(const v1::Python& reported) {
  scheduler::Python python = {.version = Clipped(reported.version()),
                              .error = Clipped(reported.error(), 160)};
  for (const auto& [name, version] : reported.packages()) {
    python.packages[requirements::NormalizedName(name)] = Clipped(version);
  }
  const auto torch = python.packages.find("torch");
  if (torch != python.packages.end()) python.torch = TorchOf(reported, torch->second);
  return python;
}

// With one of these, the job may get another torch or driver library than the agent saw.
bool RedirectsPython(std::string_view variable) {
  return variable == "PATH" || variable == "PYTHONPATH" || variable == "PYTHONHOME" ||
         variable == "LD_LIBRARY_PATH";
}

// Anything less than plain is kOther, on which no refusal rests.
Program ProgramOf(const v1::JobSpec& spec, std::span<const std::string_view> words) {
  if (spec.has_trainer()) return Program::kTrainer;
  for (const auto& [variable, value] : spec.env()) {
    if (RedirectsPython(variable)) return Program::kOther;
  }
  while (!words.empty() && (words[0] == "exec" || words[0].find('=') != std::string_view::npos)) {
    if (RedirectsPython(words[0].substr(0, words[0].find('=')))) return Program::kOther;
    words = words.subspan(1);
  }
  if (words.empty()) return Program::kOther;
  const auto is_launcher = [](std::string_view word) {
    return word == "torchrun" || word == "accelerate" || word == "deepspeed" ||
           word.starts_with("torch.distributed.");
  };
  if (is_launcher(words[0])) return Program::kTorchLauncher;
  if (words[0] != "python" && words[0] != "python3") return Program::kOther;
  const auto flag = std::ranges::find(words, "-m");
  const std::string_view module = words.end() - flag > 1 ? flag[1] : "";
  if (module == "pip" || module == "venv" || module == "uv") return Program::kOther;
  return is_launcher(module) ? Program::kTorchLauncher : Program::kPython;
}

scheduler::SoftwareNeeds PythonNeedsOf(const v1::JobSpec& spec) {
  constexpr std::string_view kGfxOverride = "HSA_OVERRIDE_GFX_VERSION";
  const std::vector<std::string_view> words = WordsOf(spec.command());
  const auto sets_override = [&](std::string_view word) { return word.starts_with(kGfxOverride); };
  scheduler::SoftwareNeeds needs = {.program = ProgramOf(spec, words),
                                    .overrides_gfx = spec.env().contains(kGfxOverride) ||
                                                     std::ranges::any_of(words, sets_override)};
  for (const std::string& line : spec.requirements().python()) {
    needs.packages.push_back(*requirements::Requirement::Parse(line));
  }
  return needs;
}

}  // namespace

std::string DefaultLaunch(const v1::JobSpec& spec) {
  return NamesLauncher(spec.command()) ? "per-node" : "per-gpu";
}

scheduler::Software SoftwareOf(const v1::Node& node) {
  scheduler::Software software = {.cuda = PlainNumbers(node.cuda_version()),
                                  .rocm = PlainNumbers(node.rocm_version()),
                                  .pythons_pending = node.pythons_pending(),
                                  .container_runtime = Clipped(node.container_runtime())};
  if (software.cuda.empty()) {
    software.cuda = requirements::CudaVersionOfDriver(node.driver_version());
  }
  for (const v1::Python& python : node.pythons()) {
    software.pythons.try_emplace(Clipped(python.name(), 128), PythonOf(python));
  }
  for (const std::string& name : node.trainer_lacks()) {
    if (const auto vendor = ParseVendor(name)) software.trainer_lacks.push_back(*vendor);
  }
  return software;
}

scheduler::SoftwareNeeds SoftwareNeedsOf(const v1::JobSpec& spec) {
  using requirements::Specifier;
  scheduler::SoftwareNeeds needs = PythonNeedsOf(spec);
  if (BringsOwnPython(spec))
    needs = {.program = spec.has_trainer() ? Program::kTrainer : Program::kOwnPython};
  if (!NamesPythonByPath(spec)) needs.python_env = spec.python_env();
  needs.cuda = *Specifier::ParseMinimum(spec.requirements().cuda());
  needs.rocm = *Specifier::ParseMinimum(spec.requirements().rocm());
  needs.image = spec.image();
  needs.paths = PathsNeededBy(spec);
  return needs;
}

bool AwaitsPythonCheck(const v1::JobSpec& spec) {
  return BringsOwnPython(spec) && !spec.requirements().python().empty();
}

std::string ObjectionToPython(const v1::JobSpec& spec, const v1::Python& python,
                              scheduler::Software software, const scheduler::DeviceClass& device) {
  if (!python.error().empty()) {
    return "the job's Python could not be checked against `requires`: " + python.error();
  }
  software.pythons_pending = false;
  software.pythons = {{"", PythonOf(python)}};
  const std::optional<scheduler::Objection> objection =
      JudgeSoftware(software, device, PythonNeedsOf(spec));
  if (!objection || objection->kind != scheduler::Objection::Kind::kFirm) return "";
  return absl::StrCat(!spec.setup().empty() ? "after `setup`, " : "", "the job's Python ",
                      objection->reason, "; ", objection->fix);
}

}  // namespace muster
