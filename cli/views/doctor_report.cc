#include "cli/views/doctor_report.h"

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "cli/terminal/terminal.h"
#include "common/devices/device.h"
#include "common/text/printable.h"
#include "common/text/units.h"
#include "common/text/words.h"

namespace muster::cli {
namespace {

std::string SpeedOf(const v1::Device& device, std::string_view precision) {
  const auto& measured = device.measurement().precisions();
  const auto found = measured.find(precision);
  if (found == measured.end()) return "";
  const double gflops = found->second.gflops();
  if (gflops == 0) return "failed";
  if (!IsGpu(device)) return absl::StrFormat("%.1f GFLOP/s a core", gflops);
  return gflops >= 1000 ? absl::StrFormat("%.1f TFLOP/s", gflops / 1000)
                        : absl::StrFormat("%.1f GFLOP/s", gflops);
}

std::string Headline(const v1::Node& node, int number) {
  const v1::Device& device = node.devices(number);
  std::vector<std::string> facts = {device.model()};
  if (!device.arch().empty())
    facts.push_back((device.vendor() == Name(Vendor::kNvidia) ? "compute capability " : "") +
                    device.arch());
  if (!IsGpu(device) && node.cpus() > 0) facts.push_back(Count(node.cpus(), "core"));
  if (const int64_t bytes = IsGpu(device) ? device.memory_bytes() : node.memory_bytes();
      bytes > 0) {
    facts.push_back(FormatBytes(bytes));
  }
  if (device.unified_memory()) facts.emplace_back("shares the system's memory");
  if (!device.parent_id().empty()) facts.emplace_back("a MIG slice, for single-rank jobs");
  if (device.has_numa_node()) facts.push_back(absl::StrCat("NUMA node ", device.numa_node()));
  const std::string title = IsGpu(device) ? absl::StrCat("GPU ", number) : "CPU";
  return absl::StrCat(Paint(title, v1::STYLE_HEADING, STDOUT_FILENO), "  ",
                      Printable(absl::StrJoin(facts, ", ")), "\n");
}

std::string DescribeDevice(const v1::Node& node, int number) {
  const v1::Device& device = node.devices(number);
  std::vector<TableRow> rows;
  const auto add = [&](std::string_view precision, bool is_native, const std::string& reason) {
    rows.push_back({{},
                    {std::string(precision)},
                    is_native ? Cell{"native", v1::STYLE_GOOD} : Cell{"no", v1::STYLE_WARNING}});
    if (!device.measurement().precisions().empty())
      rows.back().push_back({SpeedOf(device, precision)});
    rows.back().push_back({reason});
  };
  for (const Precision precision : kPrecisionsBestFirst) {
    const auto reason = device.precision_reasons().find(Name(precision));
    add(Name(precision), std::ranges::count(device.precisions(), Name(precision)) > 0,
        reason != device.precision_reasons().end() ? reason->second : "");
  }
  if (device.fp8()) add("fp8", true, "has fp8 matrix units");
  std::string text = Headline(node, number) + FormatTable(rows);

  std::map<std::string, std::vector<int>> peers;
  for (int i = 0; i < node.devices_size(); ++i) {
    const auto link = device.links().find(node.devices(i).id());
    if (link != device.links().end()) peers[link->second].push_back(i);
  }
  for (const auto& [kind, numbers] : peers) {
    absl::StrAppend(&text, "  linked by ", Printable(kind), " to GPU ",
                    absl::StrJoin(numbers, ", "), "\n");
  }
  for (const std::string& warning : device.warnings()) text += "  it " + Printable(warning) + "\n";
  return text + "\n";
}

std::string DescribePython(const v1::Python& python) {
  if (!python.error().empty()) return python.path();
  const auto torch = python.packages().find("torch");
  std::string text = absl::StrCat(python.version(), " at ", python.path(), ", ");
  if (torch == python.packages().end()) return text + "without torch";
  absl::StrAppend(&text, "with torch ", torch->second, " for ", python.torch_backend());
  if (!python.torch_runtime().empty()) absl::StrAppend(&text, " ", python.torch_runtime());
  if (!python.torch_archs().empty())
    absl::StrAppend(&text, " (", absl::StrJoin(python.torch_archs(), " "), ")");
  return text;
}

std::string DescribeSoftware(const v1::Node& node) {
  std::vector<TableRow> rows;
  const auto add = [&](const std::string& label, const std::string& value) {
    if (!value.empty()) rows.push_back({{label, v1::STYLE_HEADING}, {value}});
  };
  add("driver", node.driver_version());
  add("CUDA", node.cuda_version().empty() ? "" : "up to " + node.cuda_version());
  add("ROCm", node.rocm_version());
  for (const v1::Python& python : node.pythons()) add("Python", DescribePython(python));
  add("disk", node.disk_bytes() > 0 ? FormatBytes(node.disk_bytes()) + " free" : "");
  return rows.empty() ? "" : FormatTable(rows) + "\n";
}

}  // namespace

std::string FormatDoctorReport(const v1::Node& node) {
  std::string text;
  for (int i = 0; i < node.devices_size(); ++i) text += DescribeDevice(node, i);
  text += DescribeSoftware(node);
  for (const v1::Problem& problem : node.problems()) {
    absl::StrAppend(
        &text,
        Paint("problem:", problem.stops_node() ? v1::STYLE_BAD : v1::STYLE_WARNING, STDOUT_FILENO),
        " ", Printable(problem.description()), "\n    fix: ", Printable(problem.fix()), "\n");
  }
  return node.problems().empty() ? text + "Found nothing that would stop a job.\n" : text;
}

}  // namespace muster::cli
