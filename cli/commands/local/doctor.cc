#include "agent/environment/python/inspect.h"
#include "agent/hardware/host.h"
#include "agent/hardware/inventory.h"
#include "agent/hardware/masks.h"
#include "agent/hardware/probe/prober.h"
#include "agent/hardware/probe/verdicts.h"
#include "agent/hardware/survey_process.h"
#include "cli/local/local_runs.h"
#include "cli/parser/flags.h"
#include "cli/views/doctor_report.h"
#include "common/devices/device.h"
#include "common/devices/problems.h"
#include "common/os/network.h"
#include "common/os/signals.h"
#include "coordinator/core/scheduling/hardware.h"

namespace muster::cli {
namespace {

struct DoctorArguments {
  std::string from;
  bool no_probe = false;
  Format format = Format::kText;
};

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
  node.set_state(Name(is_healthy ? NodeState::kReady : NodeState::kUnhealthy));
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

Result Doctor(const DoctorArguments& arguments, const ClusterConfig& /*cluster*/) {
  ASSIGN_OR_RETURN(v1::Node node, arguments.from.empty() ? ExamineThisMachine(!arguments.no_probe)
                                                         : LoadDescription(arguments.from));
  AddDeviceProblems(node);
  AddTorchProblems(node);
  RETURN_IF_ERROR(
      Print(arguments.format == Format::kJson ? ToJson(node) : FormatDoctorReport(node)).status());
  return StateOf(node) == NodeState::kUnhealthy ? 1 : 0;
}

}  // namespace

Command DoctorCommand() {
  const auto to = std::make_shared<DoctorArguments>();
  return {
      .name = "doctor",
      .summary = "Show and measure this machine's devices, and what would stop a job",
      .details =
          "For each device, it says which precisions are native and why. It exits with 1 if the "
          "machine could run no job.",
      .example = "muster doctor --from nvidia-smi.xml",
      .parameters =
          {OutputFlag(to->format),
           PathValue("--from", "CAPTURE", to->from,
                     "Judge another machine by its nvidia-smi XML or CSV, sysfs tree or cpuinfo"),
           Switch("--no-probe", to->no_probe, "Go by the rules alone, and measure nothing")},
      .run = Bind(Doctor, to),
      .uses_cluster = false};
}

}  // namespace muster::cli
