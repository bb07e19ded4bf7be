// The jobs that hold devices, indexed so that a cycle finds the few that matter to it.
#pragma once

#include <cstdint>
#include <map>
#include <ranges>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/btree_set.h"
#include "absl/container/node_hash_map.h"
#include "absl/functional/function_ref.h"
#include "coordinator/scheduler/decisions.h"
#include "coordinator/scheduler/queue.h"
#include "coordinator/scheduler/sharing/usage.h"

namespace muster::scheduler {

struct RunningJob : Job {
  Start start;
  absl::Time started_at;
  absl::Time saved_at;   // Of its last checkpoint; `started_at` before the first.
  bool leaving = false;  // It has been told to stop.
  ClassCounts classes;
  double speed = 0;  // The sum of its cards'.
  double cpu_weight = 0;

  // Where it would go on from, if it saved no more.
  absl::Time KeptUntil() const { return info.resumes ? saved_at : started_at; }
};

// What the policy knows of a preempted or moved job once it waits again.
JobInfo JobInfoAfter(const RunningJob& job, absl::Time now, bool saved_on_signal);

// The outcome of a Preemption: devices that are kept for a job while its victims leave.
struct Nomination {
  Job job;
  Start start;
};

// A queue's GPUs of one class.
struct Held {
  int all = 0;
  int leaving = 0;
  int fixed = 0;  // By jobs that are not preemptible.
};

using HeldByUser = absl::flat_hash_map<std::string, Held>;

// It does not mark devices as busy: that is the Fleet's part.
class Running {
 public:
  // Times with the sequences of their jobs.
  using Timeline = absl::btree_set<std::pair<absl::Time, int64_t>>;
  // Jobs that the same waiting jobs of other users may preempt. The best victim comes first.
  struct Peers {
    std::string queue;
    int priority = 0;
    int gpus = 0;
    bool stops_cheaply = false;
    bool resumes = false;
    bool preemptible = false;
    bool by_plain_user = false;

    static Peers Of(const Job& job);
    auto operator<=>(const Peers&) const = default;
  };
  // Jobs that would move, by their precision and their slowest class, in order of their starts.
  using Movers = std::map<std::pair<Precision, ClassId>, Timeline>;

  // Ends the job's nomination too. For a job that is restored, `now` is when it started.
  void Add(Job job, Start start, const Fleet& fleet, absl::Time now);
  // The next four change nothing for a job that is not here.
  // After a checkpoint. `on_signal` is whether it is now known to save on SIGTERM.
  void NoteSave(int64_t sequence, absl::Time now, bool on_signal);
  // When it has shown whether it goes on from what it saved.
  void NoteResumes(int64_t sequence, bool resumes);
  // Once its ranks are told to stop, or the first of them ends.
  void Leave(int64_t sequence);
  // Once its devices are free.
  void Remove(int64_t sequence, absl::Time now);
  // Keeps a job's devices for its next attempt.
  void KeepDevices(int64_t sequence);
  // Must be called when a job ends for good.
  void DropNomination(int64_t sequence) { nominations_.erase(sequence); }
  // Takes note of all but the starts. `queue` is the one that they were decided on.
  void Apply(const Decisions& decisions, const Queue& queue);

  // Null if it does not run. Valid until it is removed.
  const RunningJob* Find(int64_t sequence) const;
  // In no order.
  const absl::node_hash_map<int64_t, RunningJob>& jobs() const { return jobs_; }
  std::span<const int64_t> On(NodeId node) const;
  const std::map<int64_t, Nomination>& nominations() const { return nominations_; }
  const absl::btree_set<int64_t>& leaving() const { return leaving_; }
  // By class; those beyond the end are not held.
  std::span<const Held> HeldBy(std::string_view queue) const;
  // Of all classes together.
  const HeldByUser& UsersOf(std::string_view queue) const;
  const absl::btree_set<int64_t>& JobsOf(std::string_view user) const;
  // Those of the last cycle.
  const std::vector<BackfillReservation>& reservations() const { return reservations_; }
  Usage& usage() { return usage_; }
  const Usage& usage() const { return usage_; }

  // These leave out the jobs that are leaving. Preemptible has all that may be victims.
  const std::map<Peers, Timeline>& Preemptible(ClassId id) const { return Of(id).preemptible; }
  const Timeline& Deadlines(ClassId id) const { return Of(id).deadlines; }
  // The jobs that use the devices reserved for this one.
  auto BackfillsOf(int64_t sequence) const {
    return std::ranges::subrange(backfills_.lower_bound({sequence, kNoJob}),
                                 backfills_.lower_bound({sequence + 1, kNoJob})) |
           std::views::values;
  }
  const std::map<Shape, Movers>& movers() const { return movers_; }
  // Elastic jobs that resume, and have less than their most.
  const absl::btree_set<int64_t>& growers() const { return growers_; }

 private:
  struct OfClass {
    std::map<Peers, Timeline> preemptible;
    Timeline deadlines;
  };

  const OfClass& Of(ClassId id) const;
  void Update(int64_t sequence, absl::FunctionRef<void(RunningJob&)> change);
  void Index(const RunningJob& job, bool adds);

  absl::node_hash_map<int64_t, RunningJob> jobs_;
  std::vector<std::vector<int64_t>> on_node_;
  std::vector<OfClass> classes_;
  std::map<std::string, std::vector<Held>, std::less<>> held_;
  std::map<std::string, HeldByUser, std::less<>> held_by_user_;
  absl::flat_hash_map<std::string, absl::btree_set<int64_t>> of_user_;
  std::vector<BackfillReservation> reservations_;
  absl::btree_set<int64_t> leaving_;
  absl::btree_set<std::pair<int64_t, int64_t>> backfills_;
  std::map<Shape, Movers> movers_;
  absl::btree_set<int64_t> growers_;
  std::map<int64_t, Nomination> nominations_;
  Usage usage_;
};

}  // namespace muster::scheduler
