#include "coordinator/scheduler/placement/placer.h"

#include <algorithm>
#include <tuple>

#include "coordinator/scheduler/placement/topology.h"

namespace muster::scheduler {
namespace {

// The most ranks on a core, for a CPU job that has more ranks than any nodes have cores.
constexpr int kRanksPerSharedCore = 8;

}  // namespace

Placer::Placer(const Fleet& fleet, const Shape& shape)
    : fleet_(fleet),
      shape_(shape),
      software_(fleet, shape, /*idle=*/false),
      idle_software_(fleet, shape, /*idle=*/true) {
  options_.reserve(fleet.class_count() + 1);
  for (int choice = 0; choice < std::ssize(shape.precisions); ++choice) AddOptions(choice);
  std::ranges::sort(options_, {}, [&](const Option& option) {
    const DeviceClass& first = fleet.device_class(option.classes.front());
    return std::tuple(option.choice, first.simulated, option.is_mix, -option.speed,
                      option.classes.front());
  });
  for (int i = 0; i < std::ssize(options_); ++i) options_[i].index = i;
  is_possible_.resize(options_.size());
  if (!shape.wants_gpus() && shape.cpus == 0 && shape.ranks() > 1) {
    shares_cores_ = std::ranges::all_of(options_, [&](const Option& option) {
      return Shares(FleetView::Idle(fleet), option).empty();
    });
  }
}

void Placer::AddOptions(int choice) {
  const Precision precision = shape_.precisions[choice];
  ClassSet usable;
  for (ClassId id = 0; id < fleet_.class_count(); ++id) {
    if (JudgeClass(fleet_.device_class(id), shape_, precision) == ObstacleKind::kFits)
      usable.push_back(id);
  }
  // Adds the classes that `key` finds equal to `first`, if it is the first of them.
  const auto add = [&](ClassId first, bool is_mix, auto key) {
    Option option = {.choice = choice, .precision = precision, .is_mix = is_mix};
    option.speed = fleet_.speed(first);
    for (const ClassId id : usable) {
      if (key(id) != key(first)) continue;
      if (id < first) return;
      option.classes.push_back(id);
      option.speed = std::min(option.speed, fleet_.speed(id));
      option.wastes_bf16 |= shape_.wants_gpus() && precision != Precision::kBf16 &&
                            fleet_.device_class(id).Runs(Precision::kBf16);
    }
    // Devices that an earlier option has, in a precision that the job likes better, add nothing.
    if (std::ranges::count(options_, option.classes, &Option::classes) == 0)
      options_.push_back(option);
  };
  const auto model = [&](ClassId id) { return fleet_.model(id); };
  const auto maker = [&](ClassId id) {
    return std::pair(fleet_.device_class(id).simulated, fleet_.device_class(id).vendor);
  };
  // CPU models differ too little to keep a job on one.
  if (!shape_.wants_gpus()) {
    for (const ClassId id : usable) add(id, /*is_mix=*/false, maker);
    return;
  }
  for (const ClassId id : usable) add(id, /*is_mix=*/false, model);
  if (shape_.gpus == 1 || shape_.mix_models == MixModels::kNever) return;
  for (const ClassId id : usable) add(id, /*is_mix=*/true, maker);
}

bool Placer::MayMix(const Option& option) {
  return shape_.mix_models == MixModels::kAlways ||
         std::ranges::none_of(options_, [&](const Option& other) {
           return !other.is_mix && other.choice <= option.choice && IsPossible(other);
         });
}

bool Placer::IsPossible(const Option& option) {
  std::optional<bool>& known = is_possible_[option.index];
  if (!known) {
    known = (!option.is_mix || MayMix(option)) && !Shares(FleetView::Idle(fleet_), option).empty();
  }
  return *known;
}

bool Placer::CanUse(const FleetView& view, const Node& node, ClassId device_class,
                    const Option& option) {
  return option.Has(device_class) &&
         (view.idle() ? idle_software_ : software_).Against(node, device_class) == nullptr;
}

int Placer::Capacity(const FleetView& view, NodeId id, const Occupancy& occupancy,
                     const Option& option) {
  const Node& node = view.node(id);
  int64_t ranks = 0;
  if (shape_.wants_gpus()) {
    ClassId judged = -1;
    bool is_usable = false;
    for (size_t i = 0; i < occupancy.takers.size(); ++i) {
      if (occupancy.takers[i] > 0) continue;
      const ClassId device_class = node.gpus[i].device_class;
      if (device_class != judged) is_usable = CanUse(view, node, judged = device_class, option);
      ranks += is_usable ? 1 : 0;
    }
  } else if (CanUse(view, node, node.cpu_class, option)) {
    ranks = INT32_MAX;
  }
  if (ranks == 0 || !view.TakesJobs(id) || !HasLabels(node, shape_) || id == shape_.avoided_node ||
      view.IsClosed(occupancy)) {
    return 0;
  }
  const auto limit = [&](int64_t available, int64_t per_rank) {
    if (per_rank > 0) ranks = std::min(ranks, std::max<int64_t>(available, 0) / per_rank);
  };
  const HostResources& free = occupancy.free;
  const HostResources each = PerRank(shape_);
  const bool shares = shares_cores_ && free.cpus == node.total.cpus;
  limit(free.cpus * (shares ? kRanksPerSharedCore : 1), each.cpus);
  limit(free.memory_bytes, each.memory_bytes);
  limit(free.disk_bytes, each.disk_bytes);
  return static_cast<int>(ranks);
}

std::vector<Share> Placer::Shares(const FleetView& view, const Option& option) {
  return LayOut(view, shape_, option.classes,
                [&](NodeId id) { return Capacity(view, id, view.occupancy(id), option); });
}

std::optional<Placement> Placer::Place(const FleetView& view, const Option& option) {
  const int free = view.FreeDevicesOf(option.classes);
  if (free < std::max(shape_.gpus, 1) || (option.is_mix && !MayMix(option))) return std::nullopt;
  std::vector<Share> shares = Shares(view, option);
  if (shares.empty()) return std::nullopt;
  for (Share& share : shares) share.gpus = ChooseGpus(view, option, share);
  return Placement{option.precision, fleet_.device_class(option.classes.front()).vendor,
                   std::move(shares)};
}

std::vector<int> Placer::ChooseGpus(const FleetView& view, const Option& option,
                                    const Share& share) {
  if (!shape_.wants_gpus()) return {};
  const Node& node = view.node(share.node);
  const Occupancy& occupancy = view.occupancy(share.node);
  std::vector<int> gpus;
  gpus.reserve(node.gpus.size());
  for (int i = 0; i < std::ssize(node.gpus); ++i) {
    if (occupancy.takers[i] <= 0 && CanUse(view, node, node.gpus[i].device_class, option)) {
      gpus.push_back(i);
    }
  }
  return BestConnected(node, gpus, share.ranks);
}

const Option& Placer::OptionOf(const Placement& placement) const {
  const ClassSet classes = ClassSetOf(fleet_, placement);
  return *std::ranges::find_if(options_, [&](const Option& option) {
    return option.precision == placement.precision &&
           std::ranges::includes(option.classes, classes);
  });
}

std::optional<Placement> Placer::Best(PlaceOption place, Filter spared) const {
  std::optional<Placement> best;
  std::tuple<int, bool, bool, bool, double> best_kind;
  std::pair<size_t, int64_t> best_size;
  for (const Option& option : options_) {
    const DeviceClass& first = fleet_.device_class(option.classes.front());
    auto kind = std::tuple(option.choice, first.simulated, option.is_mix, false, -option.speed);
    if (best && best_kind < kind) continue;
    std::optional<Placement> placement = place(option);
    if (!placement) continue;
    std::get<3>(kind) = option.wastes_bf16 && spared(option);
    const auto size = std::pair(placement->shares.size(), first.memory_bytes);
    if (best && std::tie(best_kind, best_size) <= std::tie(kind, size)) continue;
    best = std::move(placement);
    best_kind = kind;
    best_size = size;
  }
  return best;
}

bool Bf16IsScarce(const FleetView& view, const ClassSet& classes) {
  int free = 0;
  int all = 0;
  for (const ClassId id : classes) {
    if (!view.fleet().device_class(id).Runs(Precision::kBf16)) continue;
    free += view.ByFreeDevices(id).sum();
    all += view.fleet().device_count(id);
  }
  return 2 * free <= all;
}

std::optional<Placement> FindPlacement(const FleetView& view, const Shape& shape) {
  Placer placer(view.fleet(), shape);
  return placer.Best([&](const Option& option) { return placer.Place(view, option); },
                     [&](const Option& option) { return Bf16IsScarce(view, option.classes); });
}

}  // namespace muster::scheduler
