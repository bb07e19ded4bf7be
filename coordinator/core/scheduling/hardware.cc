#include "coordinator/core/scheduling/hardware.h"

#include <ranges>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "common/devices/device.h"
#include "common/jobs/findings.h"
#include "common/jobs/launch.h"
#include "common/text/printable.h"
#include "common/text/units.h"
#include "coordinator/core/scheduling/software.h"
#include "coordinator/core/scheduling/trainer_memory.h"
#include "coordinator/scheduler/placement/topology.h"

namespace muster {
namespace {

// Keeps a refusal within the size of gRPC's trailers, however mixed the fleet.
constexpr size_t kMaxObstacles = 8;

scheduler::DeviceClass ClassOf(const v1::Device& device, bool simulated) {
  scheduler::DeviceClass result = {.simulated = simulated,
                                   .vendor = ParseVendor(device.vendor()).value_or(Vendor::kCpu),
                                   .model = Printable(device.model().substr(0, 80)),
                                   .arch = Printable(device.arch().substr(0, 32)),
                                   .memory_bytes = AdvertisedMemory(device.memory_bytes()),
                                   .fp8 = device.fp8(),
                                   .is_slice = !device.parent_id().empty()};
  for (const Precision precision : kPrecisionsBestFirst) {
    const auto i = static_cast<size_t>(precision);
    result.native[i] = std::ranges::count(device.precisions(), Name(precision)) > 0;
    const auto reason = device.precision_reasons().find(Name(precision));
    if (reason != device.precision_reasons().end()) {
      result.reasons[i] = Printable(reason->second.substr(0, 160));
    }
  }
  return result;
}

std::vector<uint8_t> DistancesFrom(const v1::Device& gpu, const v1::Node& node) {
  std::vector<uint8_t> distances;
  if (gpu.links().empty()) return distances;
  for (const v1::Device& other : node.devices() | std::views::take_while(IsGpu)) {
    const auto link = gpu.links().find(other.id());
    distances.push_back(scheduler::DistanceOf(link != gpu.links().end() ? link->second : ""));
  }
  return distances;
}

bool AllRun(const scheduler::Placement& placement, Precision precision,
            const scheduler::Fleet& fleet) {
  return std::ranges::all_of(placement.shares, [&](const scheduler::Share& share) {
    const scheduler::Node& node = fleet.nodes()[share.node];
    if (share.gpus.empty()) return fleet.device_class(node.cpu_class).Runs(precision);
    return std::ranges::all_of(share.gpus, [&](int gpu) {
      return fleet.device_class(node.gpus[gpu].device_class).Runs(precision);
    });
  });
}

std::string WhyThisPrecision(const scheduler::Placement& placement, const scheduler::Shape& shape,
                             const scheduler::Fleet& fleet) {
  const Precision first = shape.precisions.front();
  if (placement.precision == first)
    return shape.precisions.size() == 1 ? "the only one that it takes" : "its first choice";
  scheduler::Shape strict = shape;
  strict.precisions = {first};
  strict.avoided_node = -1;
  const bool exists = FindPlacement(scheduler::FleetView::Idle(fleet), strict).has_value();
  return exists ? absl::StrCat("a fallback: too few devices with native ", Name(first), " are free")
                : absl::StrCat("no set of devices here runs it in ", Name(first), " natively");
}

void RuleOutFp16(scheduler::Shape& shape) {
  if (shape.precisions.size() > 1) std::erase(shape.precisions, Precision::kFp16);
}

}  // namespace

scheduler::Node IdleNode(const v1::Node& node, scheduler::Fleet& fleet) {
  scheduler::Node idle = {.name = node.name(),
                          .labels = {node.labels().begin(), node.labels().end()},
                          .total = {node.cpus(), node.memory_bytes(), node.disk_bytes()},
                          .software = fleet.AddSoftware(SoftwareOf(node)),
                          .one_user_at_a_time = node.one_user_at_a_time()};
  idle.free = idle.total;
  v1::Device cpu = ClassifyDevice({.vendor = Vendor::kCpu}, "CPU");
  for (const v1::Device& device : node.devices()) {
    if (IsGpu(device)) {
      idle.gpus.push_back({.device_class = fleet.AddClass(ClassOf(device, node.simulated())),
                           .distances = DistancesFrom(device, node)});
    } else {
      cpu = device;
    }
  }
  idle.cpu_class = fleet.AddClass(ClassOf(cpu, node.simulated()));
  return idle;
}

scheduler::Shape ShapeOf(const v1::JobSpec& spec) {
  const v1::Resources& resources = spec.resources();
  scheduler::Shape shape = {
      .gpus = resources.min_gpus() > 0 ? resources.min_gpus() : resources.gpus(),
      .procs = resources.procs(),
      .nodes = resources.nodes(),
      .uneven = resources.uneven(),
      .mix_models = FromName<MixModels>(resources.mix_models()),
      .gpu_memory_bytes = resources.gpu_memory_bytes(),
      .cpus = resources.cpus(),
      .memory_bytes = resources.memory_bytes(),
      .disk_bytes = resources.disk_bytes(),
      .labels = {resources.labels().begin(), resources.labels().end()},
      .models = {resources.models().begin(), resources.models().end()},
      .exclude_models = {resources.exclude_models().begin(), resources.exclude_models().end()},
      .fp8 = resources.fp8(),
      .software = SoftwareNeedsOf(spec)};
  for (const auto& [name, text] : resources.arch()) {
    const Vendor vendor = *ParseVendor(name);
    shape.arch.emplace(vendor, *requirements::ArchBound::Parse(vendor, text));
  }
  for (const auto& name : spec.precision()) shape.precisions.push_back(*ParsePrecision(name));
  for (const auto& name : resources.vendors()) shape.vendors.push_back(*ParseVendor(name));
  AddTrainerMemory(spec, shape);
  // A launch mode that Muster has chosen outranks what the job left open.
  if (LaunchModeOf(spec) == LaunchMode::kSingle) shape.nodes = 1;
  if (LaunchModeOf(spec) == LaunchMode::kPerNode) shape.uneven = false;
  if (finding::Has(spec, finding::kOverflow)) RuleOutFp16(shape);
  if (finding::Has(spec, finding::kNeedsBf16)) {
    shape.needs_bf16 = std::ranges::count(shape.precisions, Precision::kBf16) == 0;
    if (!shape.needs_bf16) shape.precisions = {Precision::kBf16};
  }
  return shape;
}

scheduler::Shape ShapeOf(const JobRecord& job) {
  scheduler::Shape shape = ShapeOf(job.spec());
  if (job.fp16_overflowed()) RuleOutFp16(shape);
  if (RepickOf(job.spec()) != Repick::kNever) return shape;
  // The precision is fixed by the last attempt whose ranks may have computed in it.
  for (const AttemptRecord& attempt : job.attempts() | std::views::reverse) {
    const bool kept_nothing =
        attempt.outcome() == records::OUTCOME_REQUEUED && !attempt.has_checkpoint_time();
    if (!attempt.started() || kept_nothing) continue;
    const Precision used = *ParsePrecision(attempt.placement().precision());
    if (std::ranges::count(shape.precisions, used) > 0) shape.precisions = {used};
    break;
  }
  return shape;
}

std::string HardwareOf(const scheduler::Share& share, const scheduler::Fleet& fleet) {
  const scheduler::Node& node = fleet.nodes()[share.node];
  if (share.gpus.empty()) return fleet.device_class(node.cpu_class).model;
  std::map<std::string, int> counts;
  for (const int gpu : share.gpus) ++counts[fleet.device_class(node.gpus[gpu].device_class).model];
  return absl::StrJoin(counts, ", ", [](std::string* out, const auto& entry) {
    absl::StrAppend(out, entry.second, " x ", entry.first);
  });
}

v1::Placement Describe(const scheduler::Placement& placement, const scheduler::Shape& shape,
                       const scheduler::Fleet& fleet) {
  v1::Placement described;
  described.set_precision(Name(placement.precision));
  described.set_precision_reason(WhyThisPrecision(placement, shape, fleet));
  described.set_vendor(Name(placement.vendor));
  for (const Precision precision : kPrecisionsBestFirst) {
    if (AllRun(placement, precision, fleet)) described.add_native_precisions(Name(precision));
  }
  for (const scheduler::Share& share : placement.shares) {
    const scheduler::Node& node = fleet.nodes()[share.node];
    v1::NodeShare& out = *described.add_nodes();
    out.set_node(node.name);
    out.set_first_rank(described.world_size());
    out.set_ranks(share.ranks);
    out.set_hardware(HardwareOf(share, fleet));
    out.set_simulated(fleet.device_class(node.cpu_class).simulated);
    described.set_world_size(described.world_size() + share.ranks);
  }
  return described;
}

v1::Explanation Describe(const scheduler::Explanation& explanation) {
  v1::Explanation described;
  described.set_summary(Printable(explanation.summary.substr(0, 500)));
  described.set_hint(Printable(explanation.hint.substr(0, 300)));
  for (const auto& obstacle : explanation.obstacles | std::views::take(kMaxObstacles)) {
    v1::Obstacle& out = *described.add_obstacles();
    out.set_hardware(obstacle.hardware);
    out.set_gpus(obstacle.gpus);
    out.set_nodes(obstacle.nodes);
    out.set_cause(Name(obstacle.cause));
    out.set_reason(Printable(obstacle.reason.substr(0, 200)));
  }
  return described;
}

}  // namespace muster
