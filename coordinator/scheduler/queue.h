// The waiting jobs, indexed so that a cycle looks at one job of each kind.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/btree_map.h"
#include "absl/container/btree_set.h"
#include "absl/container/inlined_vector.h"
#include "absl/container/node_hash_map.h"
#include "absl/time/time.h"
#include "coordinator/scheduler/placement/shape.h"

namespace muster::scheduler {

inline constexpr char kDefaultQueue[] = "default";

// All that the policy knows of a job besides its shape.
struct JobInfo {
  int priority = 0;
  int64_t sequence = 0;  // Unique; rises with submission. It names the job in every index.
  std::string job_id;
  std::string queue = kDefaultQueue;
  std::string user;
  absl::Time waiting_since;       // Its submission, or the end of its last attempt.
  absl::Duration fallback_after;  // Infinite is never.
  absl::Duration time_limit = absl::InfiniteDuration();  // For `ran`, and the attempt under way.
  bool preemptible = false;
  bool resumes = true;       // It goes on from what it saved; else a stop throws all its work away.
  bool saves = false;        // It is known to save on SIGTERM.
  bool moves = false;        // `repick: when_better`.
  bool awaits_pool = false;  // Its first precision could be had on nodes that may be added.
  // An elastic job waits as the least, and gets up to the most. Both are 0 for any other.
  int least_gpus = 0;
  int most_gpus = 0;
  // Its earlier attempts, as JobInfoAfter counts them.
  int interruptions = 0;
  absl::Duration ran;          // Whose work was kept.
  absl::Duration lost;         // Whose work was not.
  bool by_plain_user = false;  // Not by an admin.
  // Where its files are. They choose among equal places, so they are no part of its shape or kind.
  std::vector<int> former_nodes;  // The ids of its last attempt's, in order.
  absl::InlinedVector<TreeKey, 2> trees;

  // Whether stopping it costs only a restart.
  bool StopsCheaply() const { return resumes && saves; }
  // A plain user's opt-out of preemption does not always hold.
  bool MayBeVictim() const { return preemptible || by_plain_user; }
  // Whether it may use reserved devices until their job wants them. It has no minimum run there, so
  // a job that has already lost work does not take the risk.
  bool MayBorrowReserved() const { return preemptible && resumes && lost == absl::ZeroDuration(); }
};

struct Job {
  std::shared_ptr<const Shape> shape;
  JobInfo info;

  int LeastGpus() const { return info.least_gpus > 0 ? info.least_gpus : shape->gpus; }
};

// The job with another number of GPUs.
Job Resized(Job job, int gpus);

// The job's GPU time so far, rounded up to a power of two minutes so that lines stay few.
absl::Duration AttainedService(const Job& job);

class Queue {
 public:
  struct Owner {
    std::string queue;
    std::string user;
    int priority = 0;
    bool by_plain_user = false;

    auto operator<=>(const Owner&) const = default;
  };
  // An owner's jobs that agree in this are treated alike: if the first cannot start, none can.
  struct Kind {
    const Shape* shape = nullptr;  // No decision depends on the order of kinds.
    bool preemptible = false;
    bool may_borrow_reserved = false;
    absl::Duration attained_service;
    absl::Duration fallback_after;
    absl::Duration time_limit;
    int64_t only_job = -1;  // For one whose clocks are out of step with its place.

    auto operator<=>(const Kind&) const = default;
  };
  // A time and a sequence. The time is when the job began to wait, put off by the GPU time that it
  // has had: so it gives way to newcomers, but not for ever.
  using Place = std::pair<absl::Time, int64_t>;
  using Line = absl::btree_set<Place>;
  using Lines = absl::btree_map<Kind, Line>;
  // The first job of each of an owner's lines.
  using Heads = absl::btree_map<Place, const Shape*>;
  struct OfShape {
    std::shared_ptr<const Shape> shape;  // The one that its jobs and kinds point to.
    int jobs = 0;
  };

  // Replaces any job of the same sequence.
  void Add(const Shape& shape, JobInfo info);
  void Remove(int64_t sequence);

  // Null if it does not wait. Valid until it is removed.
  const Job* Find(int64_t sequence) const;
  size_t size() const { return jobs_.size(); }
  // Neither has an empty entry.
  const std::map<Shape, OfShape>& shapes() const { return shapes_; }
  const std::map<Owner, Lines>& by_owner() const { return by_owner_; }
  // With the same owners.
  const std::map<Owner, Heads>& heads() const { return heads_; }

  static Owner OwnerOf(const Job& job);
  static Kind KindOf(const Job& job);
  static Place PlaceOf(const Job& job);

 private:
  absl::node_hash_map<int64_t, Job> jobs_;
  std::map<Shape, OfShape> shapes_;
  std::map<Owner, Lines> by_owner_;
  std::map<Owner, Heads> heads_;
};

}  // namespace muster::scheduler
