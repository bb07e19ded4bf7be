#include "coordinator/scheduler/placement/suitability.h"

#include <algorithm>

#include "common/requirements/model_pattern.h"

namespace muster::scheduler {
namespace {

bool IsWantedModel(const DeviceClass& gpu, const Shape& shape) {
  const auto matches = [&](const std::string& pattern) {
    return requirements::MatchesModel(pattern, gpu.model);
  };
  return (shape.models.empty() || std::ranges::any_of(shape.models, matches)) &&
         std::ranges::none_of(shape.exclude_models, matches);
}

}  // namespace

ObstacleKind JudgeClass(const DeviceClass& device_class, const Shape& shape, Precision precision) {
  const Vendor vendor = device_class.vendor;
  if ((vendor != Vendor::kCpu) != shape.wants_gpus()) return ObstacleKind::kVendor;
  const bool is_native =
      device_class.Runs(precision) && (!shape.needs_bf16 || device_class.Runs(Precision::kBf16));
  if (!shape.wants_gpus()) return is_native ? ObstacleKind::kFits : ObstacleKind::kPrecision;
  if (!shape.vendors.empty() && std::ranges::count(shape.vendors, vendor) == 0) {
    return ObstacleKind::kVendor;
  }
  if (!IsWantedModel(device_class, shape)) return ObstacleKind::kModel;
  const auto bound = shape.arch.find(vendor);
  if (bound != shape.arch.end() && !bound->second.Allows(device_class.arch))
    return ObstacleKind::kArch;
  if (device_class.is_slice && shape.ranks() > 1) return ObstacleKind::kSlice;
  if (!is_native) return ObstacleKind::kPrecision;
  if (shape.fp8 && !device_class.fp8) return ObstacleKind::kFp8;
  // An estimate is no reason to refuse a card that does not tell its size.
  const int64_t needed =
      device_class.memory_bytes > 0 ? shape.GpuMemoryIn(precision) : shape.gpu_memory_bytes;
  if (device_class.memory_bytes < needed) return ObstacleKind::kGpuMemory;
  return ObstacleKind::kFits;
}

ObstacleKind JudgeClass(const DeviceClass& device_class, const Shape& shape) {
  ObstacleKind cause = ObstacleKind::kVendor;
  for (const Precision precision : shape.precisions) {
    cause = std::max(cause, JudgeClass(device_class, shape, precision));
  }
  return cause;
}

bool HasLabels(const Node& node, const Shape& shape) {
  return std::ranges::includes(node.labels, shape.labels);
}

const Objection* SoftwareJudge::Against(const Node& node, ClassId device_class) {
  if (shape_.software.program == Program::kOther && !shape_.software.stated()) return nullptr;
  const std::optional<Objection>& objection = Judged(node, device_class);
  if (!objection || (objection->kind == Objection::Kind::kPending && idle_)) return nullptr;
  if (objection->kind == Objection::Kind::kDoubtful) {
    if (!any_gpu_has_its_torch_.has_value()) any_gpu_has_its_torch_ = AnyGpuHasItsTorch();
    if (!*any_gpu_has_its_torch_) return nullptr;
  }
  return &*objection;
}

const std::optional<Objection>& SoftwareJudge::Judged(const Node& node, ClassId device_class) {
  const auto [entry, is_new] = judged_.try_emplace({node.software.get(), device_class});
  if (is_new) {
    entry->second =
        JudgeSoftware(*node.software, fleet_.device_class(device_class), shape_.software);
  }
  return entry->second;
}

bool SoftwareJudge::AnyGpuHasItsTorch() {
  for (ClassId id = 0; id < fleet_.class_count(); ++id) {
    const DeviceClass& gpu = fleet_.device_class(id);
    if (JudgeClass(gpu, shape_) != ObstacleKind::kFits) continue;
    for (const NodeId node_id : fleet_.NodesWith(id)) {
      const Node& node = fleet_.nodes()[node_id];
      const Python* python = node.software->FindPython(shape_.software.python_env);
      if (python != nullptr && python->torch && python->torch->built_for == gpu.vendor &&
          HasLabels(node, shape_) && !Judged(node, id)) {
        return true;
      }
    }
  }
  return false;
}

}  // namespace muster::scheduler
