#include "coordinator/scheduler/explain/explain.h"

#include <algorithm>
#include <ranges>
#include <tuple>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "common/requirements/model_pattern.h"
#include "common/text/units.h"
#include "common/text/words.h"
#include "coordinator/scheduler/explain/hint.h"

namespace muster::scheduler {
namespace {

struct Finding {
  ObstacleKind cause;
  std::string reason;
  std::optional<int64_t> bytes_found;  // Kept apart from the reason, so that nodes share a row.
};

template <typename Enum>
std::string AnyOf(const std::vector<Enum>& values) {
  std::vector<std::string_view> names;
  names.reserve(values.size());
  for (const Enum value : values) names.push_back(muster::Name(value));
  return Alternatives(names);
}

std::string Labels(const Shape& shape) {
  return absl::StrJoin(shape.labels, ", ", absl::PairFormatter("="));
}

std::string AnyOf(const std::vector<std::string>& words) {
  return Alternatives({words.begin(), words.end()});
}

// Each starts with a comma. Each row says what it lacks, so a long list of packages is cut short.
std::string Requirements(const Shape& shape) {
  constexpr size_t kMaxPackages = 3;
  std::string text;
  if (!shape.models.empty()) absl::StrAppend(&text, ", model ", AnyOf(shape.models));
  if (!shape.exclude_models.empty()) absl::StrAppend(&text, ", no ", AnyOf(shape.exclude_models));
  for (const auto& [vendor, bound] : shape.arch) {
    absl::StrAppend(&text, ", ", muster::Name(vendor), " architecture ", bound.text());
  }
  if (shape.needs_bf16) text += ", native bf16";
  if (shape.fp8) text += ", native fp8";
  const SoftwareNeeds& needs = shape.software;
  if (!needs.cuda.empty()) absl::StrAppend(&text, ", CUDA ", needs.cuda.text());
  if (!needs.rocm.empty()) absl::StrAppend(&text, ", ROCm ", needs.rocm.text());
  if (!needs.python_env.empty()) absl::StrAppend(&text, ", the Python ", needs.python_env);
  if (!needs.image.empty()) text += ", a container runtime";
  for (const std::string& path : needs.paths | std::views::take(kMaxPackages)) text += ", " + path;
  for (const auto& package : needs.packages | std::views::take(kMaxPackages)) {
    const bool is_conditional = package.text().find(';') != std::string::npos;
    absl::StrAppend(&text, ", ", package.name(), package.versions().text(),
                    is_conditional ? " where it applies" : "");
  }
  if (needs.packages.size() > kMaxPackages) {
    absl::StrAppend(&text, ", ", Count(needs.packages.size() - kMaxPackages, "more package"));
  }
  return text;
}

std::string Needs(const Shape& shape) {
  std::string needs = "it needs ";
  if (shape.wants_gpus()) {
    const std::string kind = shape.vendors.empty() ? "GPU" : AnyOf(shape.vendors) + " GPU";
    absl::StrAppend(&needs, Count(shape.gpus, kind));
    if (shape.gpu_memory_bytes > 0) {
      absl::StrAppend(&needs, " of ", FormatBytes(shape.gpu_memory_bytes));
    }
  } else {
    absl::StrAppend(&needs, "CPUs for ", Count(shape.ranks(), "rank"));
  }
  if (std::ranges::count(shape.precisions, Precision::kFp32) == 0) {
    absl::StrAppend(&needs, " with native ", AnyOf(shape.precisions));
  }
  if (shape.nodes > 0) absl::StrAppend(&needs, " on ", Count(shape.nodes, "node"));
  needs += Requirements(shape);
  if (!shape.labels.empty()) absl::StrAppend(&needs, ", where ", Labels(shape));
  std::vector<std::string> per_rank;
  if (shape.cpus > 0) per_rank.push_back(Count(shape.cpus, "core"));
  if (shape.memory_bytes > 0) per_rank.push_back(FormatBytes(shape.memory_bytes) + " of memory");
  if (shape.disk_bytes > 0) per_rank.push_back(FormatBytes(shape.disk_bytes) + " of disk");
  if (!per_rank.empty()) absl::StrAppend(&needs, ", and per rank ", absl::StrJoin(per_rank, ", "));
  return needs;
}

std::string WhyNotThisModel(const DeviceClass& model, const Shape& shape) {
  for (const std::string& pattern : shape.exclude_models) {
    if (requirements::MatchesModel(pattern, model.model)) return "is excluded as " + pattern;
  }
  return "is not model " + AnyOf(shape.models);
}

std::string WhyTooSmall(const DeviceClass& model, const Shape& shape) {
  std::string text = "has only " + FormatBytes(model.memory_bytes);
  if (model.memory_bytes < shape.gpu_memory_bytes) return text;
  const auto runs = [&](Precision precision) { return model.Runs(precision); };
  const Precision precision = *std::ranges::find_if(shape.precisions, runs);
  return absl::StrCat(text, ", and the trainer needs ", FormatBytes(shape.GpuMemoryIn(precision)),
                      " in ", muster::Name(precision), " at the least");
}

Finding JudgeModel(const DeviceClass& model, const Shape& shape) {
  const ObstacleKind cause = JudgeClass(model, shape);
  if (cause == ObstacleKind::kVendor) {
    return {cause, absl::StrCat("is made by ", muster::Name(model.vendor), ", not ",
                                AnyOf(shape.vendors))};
  }
  if (cause == ObstacleKind::kModel) return {cause, WhyNotThisModel(model, shape)};
  if (cause == ObstacleKind::kArch) {
    return {cause, absl::StrCat("has architecture ", model.arch.empty() ? "unknown" : model.arch,
                                ", and the job needs ", shape.arch.at(model.vendor).text())};
  }
  if (cause == ObstacleKind::kSlice)
    return {cause, "is a MIG slice, which takes only jobs of one rank"};
  if (cause == ObstacleKind::kFp8) return {cause, "has no native fp8"};
  if (cause == ObstacleKind::kGpuMemory) return {cause, WhyTooSmall(model, shape)};
  if (cause == ObstacleKind::kFits) return {cause, ""};
  if (shape.needs_bf16 && !model.Runs(Precision::kBf16)) {
    return {cause, model.Reason(Precision::kBf16)};
  }
  std::vector<std::string_view> reasons;
  for (const Precision precision : shape.precisions) {
    const std::string& reason = model.Reason(precision);
    if (reasons.empty() || reasons.back() != reason) reasons.push_back(reason);
  }
  return {cause, absl::StrJoin(reasons, "; ")};
}

// Whether one rank would fit beside the device.
Finding JudgeHost(const FleetView& view, NodeId id, const Shape& shape, const Gpu& device,
                  bool is_free, const Objection* objection) {
  const Node& node = view.node(id);
  if (!HasLabels(node, shape)) return {ObstacleKind::kLabels, "is not labelled " + Labels(shape)};
  if (objection != nullptr && objection->kind != Objection::Kind::kPending) {
    return {ObstacleKind::kSoftware, objection->reason};
  }
  if (node.total.cpus < shape.cpus) {
    return {ObstacleKind::kCpus, "is on a node with only " + Count(node.total.cpus, "core")};
  }
  if (node.total.memory_bytes < shape.memory_bytes) {
    return {ObstacleKind::kMemory, "is on a node with too little memory", node.total.memory_bytes};
  }
  if (node.total.disk_bytes < shape.disk_bytes) {
    return {ObstacleKind::kDisk, "is on a node with too little free disk", node.total.disk_bytes};
  }
  if (!view.idle() && !node.unavailable_reason.empty()) {
    return {ObstacleKind::kUnavailable, "is on a node that " + node.unavailable_reason};
  }
  if (!is_free) {
    if (device.unavailable_reason.empty()) return {ObstacleKind::kBusy, "is busy"};
    return {ObstacleKind::kUnavailable, device.unavailable_reason};
  }
  if (objection != nullptr) return {ObstacleKind::kUnavailable, objection->reason};
  if (view.IsClosed(view.occupancy(id))) {
    return {ObstacleKind::kBusy,
            "is on a node that runs one user's jobs at a time, and has another's"};
  }
  HostResources left = view.occupancy(id).free;
  left -= HostResourcesOf(shape, 1, node.total);
  if (left.cpus < 0 || left.memory_bytes < 0 || left.disk_bytes < 0) {
    return {ObstacleKind::kBusy, "is on a node whose cores, memory or disk are busy"};
  }
  return {ObstacleKind::kFits, ""};
}

// Why the devices that fit one by one do not make a gang.
std::string WhyNotEnough(const FleetView& view, const Shape& shape, int fitting) {
  const std::string_view free = view.idle() ? "" : " free";
  if (!shape.wants_gpus()) {
    if (fitting < shape.nodes) return absl::StrCat("fits, but there are too few", free, " nodes");
    return absl::StrCat("fits, but has too few", free, " cores or too little room for every rank");
  }
  if (fitting == 1) return absl::StrCat("fits, but is the only one", free);
  if (fitting < shape.gpus) return absl::StrCat("fits, but there are only ", fitting, free);
  Shape any_layout = shape;
  any_layout.mix_models = MixModels::kAlways;
  if (FindPlacement(view, any_layout))
    return absl::StrCat("fits, but too few of one model are", view.idle() ? " there" : free);
  any_layout.nodes = 0;
  any_layout.uneven = true;
  if (FindPlacement(view, any_layout)) {
    return shape.nodes > 0 ? "fits, but they are not laid out on " + Count(shape.nodes, "node")
                           : "fits, but they do not split evenly over their nodes";
  }
  return "fits, but too few share a vendor and a precision, or their nodes lack room";
}

std::string HardwareName(const DeviceClass& model) {
  return model.arch.empty() ? model.model : absl::StrCat(model.model, " (", model.arch, ")");
}

std::vector<Obstacle> Tally(const FleetView& view, const Shape& shape) {
  struct Counted {
    int devices = 0;
    std::vector<NodeId> nodes;
    std::optional<int64_t> most_bytes;
  };
  std::map<std::tuple<std::string, ObstacleKind, std::string>, Counted> counts;
  int fitting = 0;
  SoftwareJudge software(view.fleet(), shape, view.idle());
  for (ClassId id = 0; id < view.fleet().class_count(); ++id) {
    const DeviceClass& model = view.fleet().device_class(id);
    if ((model.vendor != Vendor::kCpu) != shape.wants_gpus()) continue;
    const Finding of_model = JudgeModel(model, shape);
    const std::string hardware = HardwareName(model);
    // Neighbours mostly fare alike, so the last row is tried first.
    auto row = counts.end();
    for (const NodeId node_id : view.fleet().NodesWith(id)) {
      const Node& node = view.node(node_id);
      if (node.total.cpus == 0 && node.gpus.empty()) continue;  // It has been retired.
      const Occupancy& occupancy = view.occupancy(node_id);
      const auto count = [&](const Gpu& device, bool is_free, int devices) {
        const Finding finding =
            of_model.cause == ObstacleKind::kFits
                ? JudgeHost(view, node_id, shape, device, is_free, software.Against(node, id))
                : of_model;
        if (row == counts.end() ||
            row->first != std::tie(hardware, finding.cause, finding.reason)) {
          row = counts.try_emplace({hardware, finding.cause, finding.reason}).first;
        }
        Counted& counted = row->second;
        counted.devices += devices;
        counted.most_bytes = std::max(counted.most_bytes, finding.bytes_found);
        counted.nodes.push_back(node_id);
        fitting += finding.cause == ObstacleKind::kFits ? devices : 0;
      };
      if (!shape.wants_gpus()) count({}, occupancy.free.cpus > 0, 1);
      const auto condition = [&](int i) {
        return std::tuple(node.gpus[i].device_class, occupancy.takers[i] <= 0,
                          std::string_view(node.gpus[i].unavailable_reason));
      };
      for (int first = 0, end = 0; first < std::ssize(node.gpus); first = end) {
        while (end < std::ssize(node.gpus) && condition(end) == condition(first)) ++end;
        if (node.gpus[first].device_class != id) continue;
        count(node.gpus[first], occupancy.takers[first] <= 0, end - first);
      }
    }
  }
  std::vector<Obstacle> obstacles;
  for (auto& [key, counted] : counts) {
    std::ranges::sort(counted.nodes);
    counted.nodes.erase(std::ranges::unique(counted.nodes).begin(), counted.nodes.end());
    const auto& [hardware, cause, reason] = key;
    obstacles.push_back(
        {hardware, shape.wants_gpus() ? counted.devices : 0, static_cast<int>(counted.nodes.size()),
         cause, cause == ObstacleKind::kFits ? WhyNotEnough(view, shape, fitting) : reason});
    if (counted.most_bytes) {
      absl::StrAppend(&obstacles.back().reason, counted.nodes.size() > 1 ? ": at most " : ": ",
                      FormatBytes(*counted.most_bytes));
    }
  }
  std::ranges::stable_sort(obstacles, std::greater(),
                           [](const Obstacle& o) { return std::pair(o.gpus, o.nodes); });
  return obstacles;
}

}  // namespace

Explanation Explain(const FleetView& view, const Shape& shape) {
  Explanation explanation = ExplainBriefly(view, shape);
  explanation.hint = Hint(view, shape);
  return explanation;
}

Explanation ExplainBriefly(const FleetView& view, const Shape& shape) {
  Explanation explanation = {Needs(shape), Tally(view, shape)};
  if (view.fleet().nodes().empty()) {
    explanation.summary += ", and no node has joined yet";
  } else if (explanation.obstacles.empty()) {
    explanation.summary += ", and no node has a GPU";
  }
  return explanation;
}

}  // namespace muster::scheduler
