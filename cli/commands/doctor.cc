#include "agent/environment/python/inspect.h"
#include "agent/hardware/host.h"
#include "agent/hardware/inventory.h"
#include "agent/hardware/masks.h"
#include "agent/hardware/probe/prober.h"
#include "agent/hardware/probe/verdicts.h"
#include "agent/hardware/survey_process.h"
#include "cli/commands/commands.h"
#include "cli/views/doctor_report.h"
#include "common/devices/device.h"
#include "common/devices/problems.h"
#include "common/os/network.h"
#include "common/os/signals.h"
#include "common/status/macros.h"
#include "common/text/printable.h"
#include "coordinator/core/hardware.h"

namespace muster::cli {
namespace {

std::string NameOf(const v1::Node& node, int number) {
  return IsGpu(node.devices(number)) ? absl::StrCat("GPU ", number) : "the CPU";
}

absl::StatusOr<Survey> SurveyOnce() {
  ASSIGN_OR_RETURN(SurveyProcess process, SurveyProcess::Watch(kDefaultSurveyInterval));
  std::optional<Survey> survey;
  // Longer than an agent waits, since an agent can take the answer later.
  if (WaitForAny({process.fd()}, 3 * kIntervalsUntilHung * kDefaultSurveyInterval))
    survey = process.Next();
  if (!survey) AddHungDriverProblem(*survey.emplace().mutable_node());
  return *survey;
}

void Measure(v1::Node& node, bool mask_by_uuid) {
  const auto environment = [&](const v1::Device& device) {
    Environment variables = CurrentEnvironment();
    SetDeviceMask(IsGpu(device) ? std::vector{device} : std::vector<v1::Device>(), mask_by_uuid,
                  variables);
    return variables;
  };
  for (int i = 0; i < node.devices_size(); ++i) {
    v1::Device& device = *node.mutable_devices(i);
    if (!device.fault().empty() || !device.unavailable_reason().empty()) continue;
    if (IsTerminal(STDERR_FILENO)) Write(STDERR_FILENO, "measuring " + NameOf(node, i) + "...");
    const auto measured = MeasureDevice(device, {SiblingProgram("muster-trainer"), environment});
    if (IsTerminal(STDERR_FILENO)) Write(STDERR_FILENO, "\r\033[K");
    if (!measured.ok()) {
      device.add_warnings(
          Printable(absl::StrCat("was not measured: ", measured.status().message())));
      continue;
    }
    ApplyMeasurement(*measured, device);
    if (measured->error().empty()) continue;
    AddProblem(
        node,
        absl::StrCat("the built-in trainer cannot use ", NameOf(node, i), ": ", measured->error()),
        "build muster-trainer against a LibTorch for this device; your own scripts are not "
        "affected");
  }
  FlagSlowTwins(node);
}

void InspectUsualPython(v1::Node& node) {
  const Environment environment = CurrentEnvironment();
  const std::optional<fs::path> path = FindPythonOnPath(environment);
  if (!path) {
    AddProblem(node, "there is no Python on the PATH",
               "activate an environment first; the built-in trainer needs none");
    return;
  }
  const fs::path cache = UserCacheFolder("/nonexistent") / "pythons";
  const v1::Python& python = *node.add_pythons() = InspectPython("", *path, environment, cache);
  if (!python.error().empty()) {
    AddProblem(node, "Python does not work: " + python.error(),
               "mend it, or put another first on the PATH");
  }
}

absl::StatusOr<v1::Node> ExamineThisMachine(bool probe) {
  ASSIGN_OR_RETURN(const Survey survey, SurveyOnce());
  v1::Node node = survey.node();
  const bool is_healthy = std::ranges::none_of(node.problems(), &v1::Problem::stops_node);
  node.MergeFrom(DescribeHost());
  node.set_name(Printable(HostName()));
  node.set_state(is_healthy ? "ready" : "unhealthy");
  node.set_disk_bytes(FreeDiskBytes("."));
  InspectUsualPython(node);
  if (probe && is_healthy) Measure(node, survey.mask_by_uuid());
  return node;
}

// By the scheduler's own rules, for a job that uses the node's torch.
void AddTorchProblems(v1::Node& node) {
  const auto has_torch = [](const v1::Python& python) {
    return python.packages().contains("torch");
  };
  if (std::ranges::none_of(node.pythons(), has_torch)) return;
  scheduler::Fleet fleet;
  const scheduler::Node view = IdleNode(node, fleet);
  std::set<scheduler::ClassId> judged;
  for (const scheduler::Gpu& gpu : view.gpus) {
    if (!judged.insert(gpu.device_class).second) continue;
    const scheduler::DeviceClass& model = fleet.device_class(gpu.device_class);
    const auto objection =
        JudgeSoftware(*view.software, model, {.program = scheduler::Program::kTorchLauncher});
    if (objection)
      AddProblem(node, absl::StrCat("the ", model.model, " ", objection->reason), objection->fix);
  }
}

void AddDeviceProblems(v1::Node& node) {
  for (int i = 0; i < node.devices_size(); ++i) {
    const v1::Device& device = node.devices(i);
    const std::string& trouble =
        device.fault().empty() ? device.unavailable_reason() : device.fault();
    if (trouble.empty()) continue;
    // They are written as "WHAT; FIX".
    const size_t split = trouble.rfind("; ");
    AddProblem(node, absl::StrCat(NameOf(node, i), " ", trouble.substr(0, split)),
               split != std::string::npos
                   ? trouble.substr(split + 2)
                   : "until that ends, jobs go to the other devices, or wait");
  }
}

}  // namespace

fs::path UserCacheFolder(const fs::path& fallback) {
  const char* home = std::getenv("HOME");
  return home != nullptr ? fs::path(home) / ".cache/muster" : fallback;
}

Result Doctor(const Arguments& arguments) {
  ASSIGN_OR_RETURN(v1::Node node, arguments.from.empty() ? ExamineThisMachine(!arguments.no_probe)
                                                         : LoadDescription(arguments.from));
  AddDeviceProblems(node);
  AddTorchProblems(node);
  RETURN_IF_ERROR(Print(arguments.json ? ToJson(node) : FormatDoctorReport(node)).status());
  return node.state() == "unhealthy" ? 1 : 0;
}

}  // namespace muster::cli
