// Whether a device could ever serve a job, whatever else runs there.
#pragma once

#include <optional>
#include <utility>

#include "absl/container/node_hash_map.h"
#include "common/jobs/obstacle.h"
#include "coordinator/scheduler/placement/fleet.h"
#include "coordinator/scheduler/placement/shape.h"

namespace muster::scheduler {

// A cause up to kGpuMemory, or kFits.
ObstacleKind JudgeClass(const DeviceClass& device_class, const Shape& shape, Precision precision);
// In the precision that gets furthest, which shows the real obstacle.
ObstacleKind JudgeClass(const DeviceClass& device_class, const Shape& shape);

bool HasLabels(const Node& node, const Shape& shape);

// Judges one shape's software needs, once for each pair of device class and software. The fleet and
// the shape must outlive it.
class SoftwareJudge {
 public:
  // For an `idle` fleet, facts that are still pending are taken to turn out well.
  SoftwareJudge(const Fleet& fleet, const Shape& shape, bool idle)
      : fleet_(fleet), shape_(shape), idle_(idle) {}

  // Null if the node's devices of this class may take the job. Valid for as long as this object.
  // A doubtful objection counts only if the job has a better place: a GPU with a torch made for it.
  const Objection* Against(const Node& node, ClassId device_class);

 private:
  const std::optional<Objection>& Judged(const Node& node, ClassId device_class);
  bool AnyGpuHasItsTorch();

  const Fleet& fleet_;
  const Shape& shape_;
  bool idle_;
  absl::node_hash_map<std::pair<const Software*, ClassId>, std::optional<Objection>> judged_;
  std::optional<bool> any_gpu_has_its_torch_;
};

}  // namespace muster::scheduler
