#include "coordinator/scheduler/explain.h"

#include <algorithm>
#include <set>
#include <tuple>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "common/text/units.h"
#include "common/text/words.h"
#include "coordinator/scheduler/hint.h"

namespace muster::scheduler {
namespace {

struct Finding {
  Cause cause;
  std::string reason;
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
  if (!shape.labels.empty()) absl::StrAppend(&needs, ", where ", Labels(shape));
  std::vector<std::string> per_rank;
  if (shape.cpus > 0) per_rank.push_back(Count(shape.cpus, "core"));
  if (shape.memory_bytes > 0) per_rank.push_back(FormatBytes(shape.memory_bytes) + " of memory");
  if (shape.disk_bytes > 0) per_rank.push_back(FormatBytes(shape.disk_bytes) + " of disk");
  if (!per_rank.empty()) absl::StrAppend(&needs, ", and per rank ", absl::StrJoin(per_rank, ", "));
  return needs;
}

Finding JudgeModel(const DeviceClass& model, const Shape& shape) {
  // The precision that gets furthest shows the real obstacle.
  Cause cause = Cause::kVendor;
  for (const Precision precision : shape.precisions) {
    cause = std::max(cause, JudgeClass(model, shape, precision));
  }
  if (cause == Cause::kVendor) {
    return {cause, absl::StrCat("is made by ", muster::Name(model.vendor), ", not ",
                                AnyOf(shape.vendors))};
  }
  if (cause == Cause::kGpuMemory) return {cause, "has only " + FormatBytes(model.memory_bytes)};
  if (cause == Cause::kFits) return {cause, ""};
  std::vector<std::string_view> reasons;
  for (const Precision precision : shape.precisions) {
    const std::string& reason = model.Reason(precision);
    if (reasons.empty() || reasons.back() != reason) reasons.push_back(reason);
  }
  return {cause, absl::StrJoin(reasons, "; ")};
}

// Whether one rank would fit beside the device.
Finding JudgeHost(const FleetView& view, const Node& node, const Shape& shape, bool device_free) {
  if (!HasLabels(node, shape)) return {Cause::kLabels, "is not labelled " + Labels(shape)};
  if (node.total.cpus < shape.cpus) {
    return {Cause::kCpus, "is on a node with only " + Count(node.total.cpus, "core")};
  }
  if (node.total.memory_bytes < shape.memory_bytes) {
    return {Cause::kMemory, "is on a node with too little memory"};
  }
  if (node.total.disk_bytes < shape.disk_bytes) {
    return {Cause::kDisk, "is on a node with too little free disk"};
  }
  if (!view.idle() && !node.unavailable_reason.empty()) {
    return {Cause::kUnavailable, "is on a node that " + node.unavailable_reason};
  }
  if (!device_free) return {Cause::kBusy, "is busy"};
  HostResources left = view.Free(node);
  left -= Reserved(shape, 1, node.total);
  if (left.cpus < 0 || left.memory_bytes < 0 || left.disk_bytes < 0) {
    return {Cause::kBusy, "is on a node whose cores, memory or disk are busy"};
  }
  return {Cause::kFits, ""};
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
    std::set<NodeId> nodes;
  };
  std::map<std::tuple<std::string, Cause, std::string>, Counted> counts;
  int fitting = 0;
  for (ClassId id = 0; id < view.fleet().class_count(); ++id) {
    const DeviceClass& model = view.fleet().device_class(id);
    if ((model.vendor != Vendor::kCpu) != shape.wants_gpus()) continue;
    const Finding of_model = JudgeModel(model, shape);
    for (const NodeId node_id : view.fleet().NodesWith(id)) {
      const Node& node = view.node(node_id);
      const auto count = [&](bool free) {
        const Finding finding =
            of_model.cause == Cause::kFits ? JudgeHost(view, node, shape, free) : of_model;
        Counted& counted = counts[{HardwareName(model), finding.cause, finding.reason}];
        ++counted.devices;
        counted.nodes.insert(node_id);
        fitting += finding.cause == Cause::kFits ? 1 : 0;
      };
      if (!shape.wants_gpus()) count(view.Free(node).cpus > 0);
      for (const Gpu& gpu : node.gpus) {
        if (gpu.device_class == id) count(view.IsFree(gpu));
      }
    }
  }
  std::vector<Obstacle> obstacles;
  for (const auto& [key, counted] : counts) {
    const auto& [hardware, cause, reason] = key;
    obstacles.push_back({hardware, shape.wants_gpus() ? counted.devices : 0,
                         static_cast<int>(counted.nodes.size()), cause,
                         cause == Cause::kFits ? WhyNotEnough(view, shape, fitting) : reason});
  }
  std::ranges::stable_sort(obstacles, std::greater(),
                           [](const Obstacle& o) { return std::pair(o.gpus, o.nodes); });
  return obstacles;
}

}  // namespace

Explanation Explain(const FleetView& view, const Shape& shape) {
  Explanation explanation = {Needs(shape), Tally(view, shape), Hint(view, shape)};
  if (view.fleet().nodes().empty()) {
    explanation.summary += ", and no node has joined yet";
  } else if (explanation.obstacles.empty()) {
    explanation.summary += ", and no node has a GPU";
  }
  return explanation;
}

std::string_view Name(Cause cause) {
  constexpr std::string_view kNames[] = {"vendor", "precision", "gpu_memory",  "labels", "cpus",
                                         "memory", "disk",      "unavailable", "busy",   "fits"};
  return kNames[static_cast<int>(cause)];
}

}  // namespace muster::scheduler
