#include "coordinator/scheduler/sharing/preemption/overuse.h"

#include <algorithm>
#include <memory>

namespace muster::scheduler {
namespace {

constexpr int64_t HostResources::* kAmounts[] = {&HostResources::cpus, &HostResources::memory_bytes,
                                                 &HostResources::disk_bytes};

// The largest part of any of the node's resources that one rank asks for.
double DominantShare(const Shape& shape, const Node& node) {
  const HostResources each = PerRank(shape);
  double largest = 0;
  for (const auto amount : kAmounts) {
    if (node.total.*amount <= 0) continue;
    largest = std::max(largest,
                       static_cast<double>(each.*amount) / static_cast<double>(node.total.*amount));
  }
  return largest;
}

bool IsAny(const HostResources& r) { return r.cpus > 0 || r.memory_bytes > 0 || r.disk_bytes > 0; }

}  // namespace

HostResources OveruseOf(const Shape& holder, int ranks, const Node& node, const Shape& rival) {
  // A one-user node is held whole, whatever its jobs ask for.
  if (!holder.wants_gpus() || node.gpus.empty() || node.one_user_at_a_time ||
      DominantShare(holder, node) <= DominantShare(rival, node)) {
    return {};
  }
  HostResources overuse = HostResourcesOf(holder, ranks, node.total);
  for (const auto amount : kAmounts) {
    const int64_t share = node.total.*amount * ranks / std::ssize(node.gpus);
    overuse.*amount = std::max<int64_t>(overuse.*amount - share, 0);
  }
  return overuse;
}

bool Overuses(const Fleet& fleet, const Shape& holder, const Placement& placement,
              const Shape& rival) {
  return holder.wants_host() && std::ranges::any_of(placement.shares, [&](const Share& share) {
           return IsAny(OveruseOf(holder, share.ranks, fleet.nodes()[share.node], rival));
         });
}

void TakeOveruse(FleetView& view, const Shape& holder, const Placement& placement,
                 const Shape& rival, int change) {
  for (const Share& share : placement.shares) {
    const HostResources overuse = OveruseOf(holder, share.ranks, view.node(share.node), rival);
    if (!IsAny(overuse)) continue;
    // To the view it is one rank of a GPU job that has been given no card.
    const Job job = {std::make_shared<const Shape>(Shape{.gpus = 1,
                                                         .cpus = overuse.cpus,
                                                         .memory_bytes = overuse.memory_bytes,
                                                         .disk_bytes = overuse.disk_bytes})};
    const Placement rank = {.shares = {{.node = share.node, .ranks = 1}}};
    view.Change(job, rank, change);
  }
}

}  // namespace muster::scheduler
