#include "coordinator/scheduler/owned_state.h"

namespace muster::scheduler {
namespace {

void Mark(Fleet& fleet, const Job& job, const Placement& placement, bool busy) {
  for (const Share& share : placement.shares) {
    Node node = fleet.nodes()[share.node];
    Occupancy host = {.free = node.free, .tenants = node.tenants};
    Occupy(host, node, job, share, busy ? 1 : -1);
    node.free = host.free;
    node.tenants = host.tenants;
    for (const int index : share.gpus) {
      if (index >= std::ssize(node.gpus)) continue;
      node.gpus[index].free = !busy && node.gpus[index].unavailable_reason.empty();
    }
    fleet.Put(std::move(node));
  }
}

}  // namespace

void OwnedState::Apply(const Decisions& decisions, absl::Time now) {
  running.Apply(decisions, queue);
  for (const Start& start : decisions.starts) {
    const Job& job = *queue.Find(start.sequence);
    Mark(fleet, job, start.placement, /*busy=*/true);
    running.Add(job, start, fleet, now);
    queue.Remove(start.sequence);
  }
}

void OwnedState::End(int64_t sequence, absl::Time now) {
  const RunningJob& job = *running.Find(sequence);
  Mark(fleet, job, job.start.placement, /*busy=*/false);
  running.Remove(sequence, now);
  running.DropNomination(sequence);
}

void OwnedState::Requeue(int64_t sequence, absl::Time now, bool saved) {
  const RunningJob& job = *running.Find(sequence);
  Mark(fleet, job, job.start.placement, /*busy=*/false);
  queue.Add(*Resized(job, job.LeastGpus()).shape, JobInfoAfter(job, now, saved));
  running.Remove(sequence, now);
}

}  // namespace muster::scheduler
