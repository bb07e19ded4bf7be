#include "cli/views/node_views.h"

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "cli/terminal/terminal.h"
#include "common/devices/device.h"
#include "common/text/printable.h"
#include "common/text/units.h"
#include "common/text/words.h"

namespace muster::cli {
namespace {

using Devices = std::vector<const v1::Device*>;

// The mean load, the memory in use, the highest temperature and the power in all.
TableRow ReadingCells(const Devices& devices) {
  v1::Telemetry sum;
  int loads = 0;
  for (const v1::Device* device : devices) {
    const v1::Telemetry& one = device->telemetry();
    loads += one.has_utilization_percent() ? 1 : 0;
    sum.set_utilization_percent(sum.utilization_percent() + one.utilization_percent());
    if (one.has_memory_used_bytes())
      sum.set_memory_used_bytes(sum.memory_used_bytes() + one.memory_used_bytes());
    if (one.has_temperature_celsius()) {
      sum.set_temperature_celsius(std::max(sum.temperature_celsius(), one.temperature_celsius()));
    }
    // Each slice repeats its whole card's power.
    if (one.has_power_watts())
      sum.set_power_watts(one.power_watts() +
                          (device->parent_id().empty() ? sum.power_watts() : 0));
  }
  return {{loads > 0 ? absl::StrCat(sum.utilization_percent() / loads, "%") : "-"},
          {sum.has_memory_used_bytes() ? FormatBytes(sum.memory_used_bytes()) : "-"},
          {sum.has_temperature_celsius() ? absl::StrCat(sum.temperature_celsius(), " C") : "-"},
          {sum.has_power_watts() ? absl::StrFormat("%.0f W", sum.power_watts()) : "-"}};
}

void Append(TableRow& row, const TableRow& more) {
  row.insert(row.end(), more.begin(), more.end());
}

std::vector<Devices> GroupByModel(const v1::Node& node) {
  std::vector<Devices> groups;
  for (const v1::Device& device : node.devices()) {
    auto group = std::ranges::find_if(groups, [&](const Devices& others) {
      const v1::Device& other = *others.front();
      return other.model() == device.model() && other.memory_bytes() == device.memory_bytes() &&
             std::ranges::equal(other.precisions(), device.precisions());
    });
    if (group == groups.end()) group = groups.emplace(group);
    group->push_back(&device);
  }
  return groups;
}

TableRow GroupCells(const v1::Node& node, const Devices& group) {
  const v1::Device& first = *group.front();
  const Cell precisions = {absl::StrJoin(first.precisions(), " ")};
  if (!IsGpu(first)) {
    return {{absl::StrCat(first.model(), ", ", Count(node.cpus(), "core"))},
            {FormatBytes(node.memory_bytes())},
            precisions,
            {"-"}};
  }
  const auto is_free = [&](const v1::Device* gpu) {
    return gpu->job_id().empty() && gpu->unavailable_reason().empty() &&
           StateOf(node) == NodeState::kReady;
  };
  return {{absl::StrCat(group.size(), " x ", first.model())},
          {first.memory_bytes() > 0 ? FormatBytes(AdvertisedMemory(first.memory_bytes())) : "-"},
          precisions,
          {absl::StrCat(std::ranges::count_if(group, is_free), "/", group.size())}};
}

Cell UseOf(const v1::Node& node, const v1::Device& gpu) {
  if (!gpu.job_id().empty()) return {gpu.job_id(), v1::STYLE_ACTIVE};
  if (!gpu.fault().empty()) return {"out of service", v1::STYLE_BAD};
  if (StateOf(node) != NodeState::kReady) return StateCell(node);
  if (gpu.unavailable_reason().empty()) return {"free", v1::STYLE_GOOD};
  return {gpu.drained() ? "drained" : "taken", v1::STYLE_WARNING};
}

std::string TroubleOfAll(const v1::ListNodesResponse& list) {
  std::string text;
  for (const v1::Node& node : list.nodes()) text += FormatTrouble(node);
  return text;
}

}  // namespace

std::string FormatNodes(const v1::ListNodesResponse& list) {
  const bool has_readings = std::ranges::any_of(list.nodes(), [](const v1::Node& node) {
    return std::ranges::any_of(node.devices(), &v1::Device::has_telemetry);
  });
  std::vector<TableRow> rows = {
      Heading({"NAME", "STATE", "JOBS", "DEVICES", "MEMORY", "NATIVE", "FREE"})};
  if (has_readings) Append(rows.back(), Heading({"LOAD", "USED", "TEMP", "POWER"}));
  for (const v1::Node& node : list.nodes()) {
    rows.push_back({{NodeName(node.name(), node.simulated())},
                    StateCell(node),
                    {absl::StrCat(node.job_ids_size())}});
    for (const Devices& group : GroupByModel(node)) {
      if (rows.back().size() > 3) rows.emplace_back(3);
      Append(rows.back(), GroupCells(node, group));
      if (has_readings && IsGpu(*group.front())) Append(rows.back(), ReadingCells(group));
    }
  }
  return FormatTable(rows) + TroubleOfAll(list);
}

std::string FormatTop(const v1::ListNodesResponse& list) {
  std::vector<TableRow> rows = {
      Heading({"NODE", "GPU", "MODEL", "MEMORY", "LOAD", "USED", "TEMP", "POWER", "USE"})};
  for (const v1::Node& node : list.nodes()) {
    const Cell name = {NodeName(node.name(), node.simulated())};
    for (int i = 0; i < node.devices_size(); ++i) {
      const v1::Device& device = node.devices(i);
      if (!IsGpu(device) && i > 0) continue;
      const int64_t memory = IsGpu(device) ? device.memory_bytes() : node.memory_bytes();
      rows.push_back({name,
                      {IsGpu(device) ? absl::StrCat(i) : "-"},
                      {device.model()},
                      {memory > 0 ? FormatBytes(memory) : "-"}});
      Append(rows.back(), ReadingCells({&device}));
      rows.back().push_back(IsGpu(device) || node.job_ids().empty()
                                ? UseOf(node, device)
                                : Cell{absl::StrJoin(node.job_ids(), " ")});
    }
  }
  return FormatTable(rows) + TroubleOfAll(list);
}

std::string FormatTrouble(const v1::Node& node) {
  std::string text;
  const auto add = [&](const auto&... words) {
    text += Printable(absl::StrCat(node.name(), ": ", words...)) + "\n";
  };
  if (!node.state_reason().empty() &&
      std::ranges::none_of(node.problems(), &v1::Problem::stops_node)) {
    add(node.state_reason());
  }
  for (const v1::Problem& problem : node.problems())
    add(problem.description(), "; ", problem.fix());
  for (int i = 0; i < node.devices_size(); ++i) {
    const v1::Device& device = node.devices(i);
    const std::string subject = IsGpu(device) ? absl::StrCat("GPU ", i, " ") : "the CPU ";
    if (!device.unavailable_reason().empty()) add(subject, device.unavailable_reason());
    for (const std::string& warning : device.warnings()) add(subject, warning);
  }
  return text;
}

}  // namespace muster::cli
