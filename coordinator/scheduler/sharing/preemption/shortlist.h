// The nodes that one search for victims looks at.
#pragma once

#include <algorithm>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "coordinator/scheduler/placement/placer.h"
#include "coordinator/scheduler/running.h"

namespace muster::scheduler {

// A search weighs this many nodes of each kind, and one more for each rank. So it is complete on a
// small cluster, and costs no more on a huge one.
inline constexpr int kNodesWeighed = 32;
// It looks at no more than this many running jobs of each kind, and four more for each rank.
inline constexpr int kJobsLookedAt = 1024;

// Nodes on which the job could run, without repeats and in the order of their discovery.
class Shortlist {
 public:
  Shortlist(const FleetView& view, Placer& placer, const Option& option)
      : view_(view), placer_(placer), option_(option) {}

  const std::vector<NodeId>& nodes() const { return nodes_; }

  // Makes room for another kind of node.
  void Extend() { limit_ = nodes_.size() + kNodesWeighed + placer_.shape().ranks(); }

  // Makes room up to the size of one kind. Returns whether there is any.
  bool Pad() {
    limit_ = kNodesWeighed + placer_.shape().ranks();
    return nodes_.size() < limit_;
  }

  // These return whether the list is full.
  bool Add(NodeId id) {
    if (seen_.insert(id).second && Suits(id)) nodes_.push_back(id);
    return nodes_.size() >= limit_;
  }
  bool Add(const RunningJob& job) {
    return std::ranges::any_of(job.start.placement.shares, [&](auto& s) { return Add(s.node); });
  }

  // However full the list is.
  void AddAll(const RunningJob& job) {
    for (const Share& share : job.start.placement.shares) Add(share.node);
  }

  void AddEmptiest() {
    for (const ClassId id : option_.classes) {
      Extend();
      view_.ByFreeDevices(id).AnyFromMost([&](NodeId node) { return Add(node); });
    }
  }

 private:
  bool Suits(NodeId id) {
    const Shape& shape = placer_.shape();
    const int least = shape.nodes > 0 && !shape.uneven ? shape.ranks() / shape.nodes : 1;
    return placer_.Capacity(view_, id, view_.fleet().occupancy(id, /*idle=*/true), option_) >=
           least;
  }

  const FleetView& view_;
  Placer& placer_;
  const Option& option_;
  absl::flat_hash_set<NodeId> seen_;
  std::vector<NodeId> nodes_;
  size_t limit_ = 0;
};

}  // namespace muster::scheduler
