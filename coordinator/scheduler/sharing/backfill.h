// Backfill: the first blocked job of each device class gets a reservation, so that its turn comes,
// and later jobs may use the reserved devices if that does not delay it.
#pragma once

#include <optional>
#include <vector>

#include "coordinator/scheduler/waiter.h"

namespace muster::scheduler {

struct Reserved : BackfillReservation {
  const Job* job;
  ClassSet classes;
};

// Holds one cycle's reservations, whose devices are taken in the draft's view. Not thread-safe.
class Backfill {
 public:
  // Both must outlive it.
  Backfill(Draft& draft, Demands& demands)
      : draft_(draft), demands_(demands), is_reserved_(draft.fleet.class_count()) {}

  const std::vector<Reserved>& reserved() const { return reserved_; }
  void Keep(Reserved reserved);
  // Gives up the job's reservation, if it has one.
  void Unreserve(int64_t sequence);

  // On free devices, or on reserved ones that it would not keep from their job.
  std::optional<Start> FindStart(const Waiter& waiter);
  bool TryStart(const Waiter& waiter);
  // For a blocked job. Returns whether it has started instead, on what others had to yield.
  bool Reserve(const Waiter& waiter);

  // Notes the last cycle's reservations, but for those of the jobs that are `served` already.
  void RecallEarlier(const absl::flat_hash_set<int64_t>& served);
  // Returns `serve(waiter)`. Meanwhile the earlier reservations that it must yield to are kept.
  bool WhileYielding(Waiter waiter, absl::FunctionRef<bool(const Waiter&)> serve);
  // Adds the reservations to the draft's decisions.
  void Report();

 private:
  bool YieldsTo(const Job& job, const Job& holder, const Placement& reserved);
  bool TryReserve(const Waiter& waiter);

  Draft& draft_;
  Demands& demands_;
  std::vector<Reserved> reserved_;
  std::vector<bool> is_reserved_;     // By class.
  std::vector<Reserved> earlier_;     // Of the jobs that have yet to be tried.
  std::vector<const Job*> yielders_;  // Jobs that have yielded, and were then blocked.
  bool several_users_wait_ = false;
};

}  // namespace muster::scheduler
