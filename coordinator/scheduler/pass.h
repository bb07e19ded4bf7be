// One cycle of the policy, for Decide and for forecasts. Its parts are in the files named below.
#pragma once

#include <deque>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/container/node_hash_map.h"
#include "coordinator/scheduler/sharing/queue_quota.h"
#include "coordinator/scheduler/sharing/victim_selection.h"
#include "coordinator/scheduler/schedule.h"

namespace muster::scheduler {

// The state, and any job that is passed in, must outlive it.
class Pass {
 public:
  // A job's standing in line. The lowest goes first.
  struct Rank {
    bool borrows = false;
    int minus_priority = 0;
    double usage = 0;
    Queue::Place place;

    auto operator<=>(const Rank&) const = default;
  };

  // A shape, and what the cycle has found out about it.
  struct Demand {
    Demand(const Fleet& fleet, const Shape& shape, int jobs)
        : placer(fleet, shape),
          waiting(jobs),
          is_full(placer.options().size()),
          is_full_if_yielding(is_full) {}

    Placer placer;
    int waiting;
    bool is_hopeless = false;  // None of its jobs can start or preempt in the rest of the cycle.
    absl::InlinedVector<bool, 8> is_full;  // By option. Free devices only dwindle within a cycle.
    absl::InlinedVector<bool, 8> is_full_if_yielding;
    std::vector<const Job*> failed_evictors;
  };

  // A job at its turn.
  struct Waiter {
    const Job& job;
    Demand& demand;
    QueueQuota& quota;
  };

  // What keeps a job from an option, whatever is free. The first that applies counts.
  enum class Bar { kOptOut, kFallback, kMaximum, kUserMaximum, kNone };

  Pass(const State& state, absl::Time now);

  // Once only. It stops when it has looked at more shapes than `depth`.
  Decisions Run(size_t depth = kUnlimited);

  // In place of Run, which costs more: takes the claims, and the last cycle's reservations.
  void Recall(const std::vector<BackfillReservation>& reservations);

  // The rest is for forecasts, which ask about the state that either has left.
  QueueQuota& QuotaOf(std::string_view queue);
  Demand& DemandOf(const Shape* queued_shape);
  Rank RankOf(const Demand& demand, const Queue::Owner& owner, Queue::Place place);
  Bar BarTo(const Waiter& waiter, const Option& option);
  // On free devices, or on reserved ones that it would not keep from their job.
  std::optional<Start> FindStart(const Waiter& waiter);
  // Where the running jobs, the starts, the claims and the reservations are all taken.
  FleetView& view() { return view_; }
  // The claims and the reservations, each with its job.
  std::vector<std::pair<const Job*, const Placement*>> Holds() const;
  // Gives up the job's reservation, if it has one.
  void Unreserve(int64_t sequence);

 private:
  // A smaller gain in speed is not worth a restart.
  static constexpr double kLeastSpeedup = 1.25;

  struct Head;
  struct Party;
  struct Reserved {
    const Job* job;
    BackfillReservation reservation;
    ClassSet classes;
  };
  // When a waiting job may preempt a running one; infinite if never.
  struct Right {
    absl::Time from = absl::InfiniteFuture();
    PreemptionReason reason = PreemptionReason::kPriority;
  };

  // cycle.cc
  Demand& AddDemand(const Queue::OfShape& of_shape);
  void StopOverdueJobs();
  void SettleClaims();
  bool IsLapsed(const Nomination& nomination, const Job& job);
  bool Serve(const Waiter& waiter);
  bool StartOrMakeRoom(const Waiter& waiter);
  std::optional<Placement> PlaceOnFree(const Waiter& waiter, const Option& option);
  bool Bf16IsWanted(const Waiter& waiter, const Option& option);
  bool IsAwaitedForBf16(ClassId id);
  // Whom the job would have to yield to on the reserved devices; nothing if it may not use them.
  std::optional<int64_t> MayBackfill(const Waiter& waiter, const Reserved& reserved);
  absl::Time DeadlineOf(const Waiter& waiter) const;
  Start StartOf(const Waiter& waiter, Placement placement, int64_t backfills) const;
  void Take(const Job& job, const Placement& placement, int change);
  // Counts its GPUs as leaving for a `change` of 1, and takes that back for -1.
  void MarkLeaving(const RunningJob& job, int change);
  void Begin(const Job& job, Start start);
  double& UsageOf(std::string_view user);
  void WakeAt(absl::Time time);

  // pass_order.cc
  void ServeLines();
  void Draw(Party& party);
  bool Rerank(Party& party);
  bool MarkHopeless();

  // pass_rights.cc
  std::optional<PreemptionReason> GroundsAgainst(const Waiter& waiter, const Option& option,
                                        const Running::Peers& peers, ClassId device_class,
                                        bool is_same_user);
  // The GPU time after which a job that saves gives way to this one.
  absl::Duration TurnFor(const Waiter& waiter) const;
  Right RightOver(const Waiter& waiter, const Option& option, const RunningJob& job);
  absl::Time ProtectedUntil(const RunningJob& job) const;
  Cost PriceOf(const RunningJob& job) const;
  bool IsLeaving(const RunningJob& job) const;
  bool TakesOnlyBorrowed(const Waiter& waiter, const Option& option, const Occupants& victims);

  // pass_excess.cc
  bool MayReclaimExcess(const Waiter& waiter, const ClassSet& classes) const;
  // These three are for a waiter that may.
  bool OwesExcess(const Job& job, const Placement& placement, const Waiter& waiter) const;
  bool YieldsExcessNow(const RunningJob& job, const Waiter& waiter);
  bool FindsExcessBesideFreeGpus(const Waiter& waiter, const Option& option);
  // Returns whether it has started, or evicted, with what reservations have beyond their share.
  bool UseReservedExcess(const Waiter& waiter);

  // pass_room.cc
  bool Evict(const Waiter& waiter);
  std::optional<Preemption> FindEviction(const Waiter& waiter, int64_t backfills, const ClassSet* within);
  std::optional<VictimSet> ClearFor(const Waiter& waiter, const Option& option);
  Occupants FindVictims(const Waiter& waiter, const Option& option);
  // Offers `add` the victims that hold these classes, until it has enough.
  void OfferVictims(const Waiter& waiter, const Option& option, const ClassSet& classes,
                    absl::FunctionRef<bool(const RunningJob&)> add);
  std::optional<Occupants> ShedExcess(const Waiter& waiter, const Option& option,
                                      const Occupants& victims);
  void Commit(const Job& job, Preemption preemption);

  // pass_reserve.cc
  // Returns whether it has started instead, on what others had to yield.
  bool Reserve(const Waiter& waiter);
  bool TryReserve(const Waiter& waiter);
  std::optional<VictimSet> FindReservation(const Waiter& waiter, const Option& option);
  bool HasOverstayed(const Waiter& waiter, const RunningJob& job, absl::Time ready);
  void RecallStanding();
  bool YieldsTo(const Job& job, const Job& holder, const Placement& reserved);
  void Keep(Reserved reserved);
  void ReportReservations();
  void WakeForYielders();

  // pass_elastic.cc
  void WidenStarts();
  void GrowJobs();
  std::optional<Placement> FindWider(const RunningJob& job, bool is_running);

  // pass_moves.cc
  void MoveJobs();
  bool IsBetter(const Option& option, const Shape& shape, Precision precision,
                ClassId slowest) const;

  const State state_;
  const absl::Time now_;
  FleetView view_;
  Decisions decisions_;
  std::deque<Demand> demands_;
  absl::flat_hash_map<const Shape*, Demand*> demand_of_;
  size_t depth_ = kUnlimited;
  bool several_users_wait_ = false;
  absl::node_hash_map<std::string, QueueQuota> accounts_;
  std::pair<const std::string, QueueQuota>* last_account_ = nullptr;  // Mostly the next one too.
  absl::node_hash_map<std::string, double> usage_;
  absl::flat_hash_set<int64_t> served_;   // Jobs that have a nomination, or started on one.
  absl::flat_hash_set<int64_t> stopped_;  // By this cycle.
  std::deque<RunningJob> started_;
  absl::flat_hash_map<NodeId, absl::InlinedVector<const RunningJob*, 2>> started_on_;
  std::deque<std::pair<const Job*, Placement>> claimed_;
  std::vector<Reserved> reserved_;
  std::vector<Reserved> standing_;    // The last cycle's, of the jobs that have yet to be tried.
  bool is_yielding_ = false;          // Some of those are kept from the job that is being tried.
  std::vector<const Job*> yielders_;  // Such jobs that were then blocked.
  // By class.
  std::vector<bool> is_awaited_;
  std::vector<bool> is_reserved_;
  // The shapes before this one have no job that waits for the class to run it in bf16.
  std::vector<std::map<Shape, Queue::OfShape>::const_iterator> bf16_cursors_;
  std::vector<int> patience_;  // The looks that are left for searches that find no victims.
  int looks_ = 0;
};

}  // namespace muster::scheduler
