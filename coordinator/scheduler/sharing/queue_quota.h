// One queue's rules, set against what its jobs hold.
#pragma once

#include <algorithm>
#include <span>
#include <string_view>
#include <vector>

#include "coordinator/scheduler/running.h"
#include "coordinator/scheduler/sharing/policy.h"

namespace muster::scheduler {

// A gang from several classes is judged as if any one of them had to give all its GPUs.
class QueueQuota {
 public:
  // The policy must outlive it.
  QueueQuota(const Fleet& fleet, const Policy& policy, std::string_view queue,
             std::span<const Held> held = {});
  // With what each user holds, too. `running` must outlive it as well.
  QueueQuota(const Fleet& fleet, const Policy& policy, std::string_view queue,
             const Running& running);

  const QueueRules& rules() const { return *rules_; }
  Priority PriorityOf(const JobInfo& info) const {
    return rules_->PriorityOf(info.priority, info.by_plain_user);
  }
  const Held& total() const { return total_; }
  // Kept up only if the queue has a `max_per_user`.
  Held HeldBy(std::string_view user) const;

  // Adds `change`, times each class's count.
  void Add(const std::string& user, const ClassCounts& classes, Held change);
  // Counts a job's GPUs as held for a `change` of 1, and takes that back for -1.
  void Hold(const JobInfo& info, const ClassCounts& classes, int change) {
    Add(info.user, classes, {.all = change, .fixed = info.preemptible ? 0 : change});
  }

  // By how many GPUs this many more would pass a maximum: now, or once the leaving jobs are gone.
  int OverMaximum(const ClassSet& classes, int gpus, bool once_left) const;
  // The same for `max_per_user`, and for all the maxima.
  int OverUserMaximum(std::string_view user, int gpus, bool once_left) const;
  int OverMaximum(std::string_view user, const ClassSet& classes, int gpus, bool once_left) const {
    return std::max(OverMaximum(classes, gpus, once_left), OverUserMaximum(user, gpus, once_left));
  }
  // Whether this many more would be within the guarantee.
  bool Guarantees(const ClassSet& classes, int gpus) const;
  // Whether any part of the guarantee is unused.
  bool HasGuaranteeLeft() const;
  // Whether the guarantee has room for this many more that cannot be preempted. The jobs that are
  // left in an unlisted queue need none, or they would never start.
  bool MayOptOut(const ClassSet& classes, int gpus) const;
  // Whether the rules would allow them if the queue held nothing.
  bool EverAllows(const ClassSet& classes, int gpus, bool preemptible) const;
  // The GPUs held beyond the guarantee that this class counts under.
  int Borrowed(ClassId id) const;

 private:
  struct Bound {
    int gpus = 0;
    Held held;
  };

  void AddToQueue(const ClassCounts& classes, Held change);
  const Bound& Guarantee(ClassId id) const { return guarantees_[guarantee_of_[id]]; }
  const Bound& Maximum(ClassId id) const { return maxima_[maximum_of_[id]]; }

  const QueueRules* rules_;
  Held total_;
  const HeldByUser* users_ = nullptr;
  HeldByUser changed_users_;
  // One for each model quota, and a last one for all other cards.
  absl::InlinedVector<Bound, 4> guarantees_;
  absl::InlinedVector<Bound, 4> maxima_;
  // By class.
  absl::InlinedVector<int, 8> guarantee_of_;
  absl::InlinedVector<int, 8> maximum_of_;
};

}  // namespace muster::scheduler
