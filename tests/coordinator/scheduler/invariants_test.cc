// Random fleets, rules and histories, judged by a count that shares no code with the scheduler's.
#include <random>
#include <set>

#include "tests/coordinator/scheduler/fixtures.h"

namespace muster::scheduler {
namespace {

constexpr int kSeeds = 150;
constexpr int kJobs = 50;

class History {
 public:
  explicit History(int seed) : random_(seed) {
    const DeviceClass models[] = {kH100, kA100, kA100, kV100, kT4, kT4, kP40, kMi210};
    for (int nodes = 1 + Below(7); nodes > 0; --nodes) {
      std::vector gpus(Below(5) * (1 + Below(2)), models[Below(8)]);
      if (OneIn(4)) gpus.push_back(models[Below(8)]);
      AddNode(world_.fleet, gpus, {{"rack", absl::StrCat(Below(3))}});
      if (seed % 4 == 1 && OneIn(2)) KeepToOneUser(world_.fleet, world_.fleet.nodes().size() - 1);
    }
    for (const char* name : {"a", "b"}) {
      if (seed % 3 == 0) break;
      QueueRules& rules = world_.policy.queues[name];
      rules.total = {Below(9), OneIn(2) ? kUnlimited : 8 + Below(6)};
      if (OneIn(2))
        rules.models = {{"A100", {Below(rules.total.guaranteed / 3 + 1), 2 + Below(4)}}};
      if (OneIn(3)) rules.max_priority = 1;
      if (OneIn(3)) rules.max_per_user = 3 + Below(6);
    }
  }

  // Returns how many jobs were preempted or moved.
  int Run() {
    for (int step = 0; step < 20'000 && !testing::Test::HasFailure(); ++step) {
      const bool all_came = std::ssize(jobs_) == kJobs;
      absl::Time next = std::min(wake_at_, all_came ? absl::InfiniteFuture() : next_arrival_);
      for (const auto& [sequence, end] : ends_) next = std::min(next, end);
      if (next == absl::InfiniteFuture()) {
        if (SetAllNodesUp()) continue;
        CheckThatOnlyHopelessJobsAreLeft();
        return interruptions_;
      }
      now_ = next;
      for (const auto& [sequence, end] : std::map(ends_)) {
        if (end <= now_) EndAttempt(sequence);
      }
      if (!all_came && next_arrival_ <= now_) {
        if (OneIn(12)) ToggleNode();
        SubmitAsPreviewed();
      } else {
        Step();
      }
    }
    ADD_FAILURE() << "it did not come to an end";
    return 0;
  }

 private:
  struct Truth {
    absl::Duration work;
    bool is_over = false;  // Once the attempt under way has ended.
  };

  int Below(int limit) { return static_cast<int>(random_() % limit); }
  bool OneIn(int count) { return Below(count) == 0; }

  Shape RandomShape() {
    Shape shape = {.precisions = {Precision::kBf16, Precision::kFp16, Precision::kFp32}};
    if (OneIn(6)) {
      shape.procs = 1 + Below(20);
      return shape;
    }
    std::swap(shape.precisions[0], shape.precisions[Below(3)]);
    shape.precisions.resize(1 + Below(3));
    shape.gpus = OneIn(2) ? 1 : 1 + Below(8);
    shape.uneven = OneIn(5);
    if (OneIn(6)) shape.nodes = shape.gpus % 2 == 0 ? 1 + Below(2) : 1;
    if (OneIn(4)) shape.mix_models = OneIn(2) ? MixModels::kAlways : MixModels::kNever;
    if (OneIn(4)) shape.memory_bytes = (4 + Below(20)) * kGiB;
    if (OneIn(4)) shape.cpus = 1 + Below(4);
    if (OneIn(8)) shape.labels = {{"rack", absl::StrCat(Below(3))}};
    return shape;
  }

  void SubmitAsPreviewed() {
    const Shape shape = RandomShape();
    JobInfo info = {
        .priority = OneIn(4) ? Below(3) : 0,
        .sequence = std::ssize(jobs_),
        .queue = OneIn(8)   ? "unknown"
                 : OneIn(2) ? "a"
                            : "b",
        .user = absl::StrCat(Below(3)),
        .waiting_since = now_,
        .fallback_after = OneIn(4) ? absl::Minutes(Below(60)) : absl::ZeroDuration(),
        .time_limit = OneIn(3) ? absl::Minutes(1 + Below(300)) : absl::InfiniteDuration(),
        .preemptible = !OneIn(4),
        .resumes = !OneIn(4),
        .saves = OneIn(2),
        .moves = OneIn(2)};
    info.by_plain_user = info.user != "0";
    if (shape.wants_gpus() && shape.nodes == 0 && OneIn(5)) {
      info.least_gpus = shape.gpus;
      info.most_gpus = shape.gpus + 1 + Below(8);
    }
    jobs_.push_back({absl::Minutes(1 + Below(OneIn(3) ? 600 : 60))});
    next_arrival_ = now_ + absl::Minutes(Below(15));
    const Forecast forecast = Preview(world_.state(), shape, info, now_);
    world_.queue.Add(shape, info);
    Step();
    const RunningJob* running = world_.running.Find(info.sequence);
    ASSERT_EQ(running != nullptr, forecast.wait == Wait::kNone);
    ASSERT_EQ(world_.running.nominations().contains(info.sequence),
              forecast.wait == Wait::kEvicting);
    ASSERT_TRUE(running == nullptr || running->start.placement == forecast.placement);
    const bool is_possible = FindPlacement(FleetView::Idle(world_.fleet), shape).has_value();
    ASSERT_EQ(is_possible, forecast.wait != Wait::kHardware);
  }

  void ToggleNode() {
    Node node = world_.fleet.nodes()[Below(world_.fleet.nodes().size())];
    node.unavailable_reason = node.unavailable_reason.empty() ? "is drained" : "";
    world_.fleet.Put(node);
  }

  // Returns whether any was down.
  bool SetAllNodesUp() {
    bool any = false;
    for (Node node : std::vector(world_.fleet.nodes())) {
      any |= !std::exchange(node.unavailable_reason, "").empty();
      world_.fleet.Put(node);
    }
    if (any) Step();
    return any;
  }

  void EndAttempt(int64_t sequence) {
    ends_.erase(sequence);
    if (jobs_[sequence].is_over) return world_.End(sequence, now_);
    world_.Requeue(sequence, now_, world_.running.Find(sequence)->info.saves);
    ++interruptions_;
  }

  void Step() {
    const Decisions decisions = Decide(world_.state(), now_);
    // On a copy, whose hash tables and pointers have other orders. So few shapes all get their turn
    // in a quick cycle.
    ASSERT_TRUE(decisions == DecideQuickly(OwnedState(world_).state(), now_));
    ASSERT_GT(decisions.wake_at, now_);
    wake_at_ = decisions.wake_at;
    for (const Preemption& preemption : decisions.preemptions) CheckEviction(preemption);
    for (const Start& start : decisions.starts) CheckStart(start);
    world_.Apply(decisions, now_);
    for (const Start& start : decisions.starts) {
      const absl::Duration ran = world_.running.Find(start.sequence)->info.ran;
      jobs_[start.sequence].is_over = true;
      ends_[start.sequence] = now_ + jobs_[start.sequence].work - ran;
    }
    for (const int64_t sequence : decisions.timed_out) ends_[sequence] = now_;
    for (const Preemption& preemption : decisions.preemptions) {
      for (const Victim& victim : preemption.victims) {
        // One that finishes while it is being stopped is over all the same.
        const absl::Time saved = now_ + absl::Seconds(Below(90));
        jobs_[victim.sequence].is_over = ends_.at(victim.sequence) <= saved;
        ends_[victim.sequence] = std::min(ends_[victim.sequence], saved);
      }
    }
    CheckHoldings();
  }

  void CheckStart(const Start& start) const {
    const Job& job = *world_.queue.Find(start.sequence);
    const Shape& shape = *job.shape;
    const Placement& placement = start.placement;
    ASSERT_EQ(std::ranges::count(shape.precisions, placement.precision), 1);
    ASSERT_TRUE(job.info.resumes || start.backfills == kNoJob);
    int ranks = 0;
    std::set<std::string> models;
    for (const Share& share : placement.shares) {
      const Node& node = world_.fleet.nodes()[share.node];
      ASSERT_EQ(node.unavailable_reason, "");
      ASSERT_TRUE(std::ranges::includes(node.labels, shape.labels));
      ASSERT_TRUE(shape.uneven || share.ranks == placement.shares.front().ranks);
      ASSERT_EQ(std::ssize(share.gpus), shape.wants_gpus() ? share.ranks : 0);
      ranks += share.ranks;
      for (const int gpu : share.gpus) {
        const DeviceClass& card = world_.fleet.device_class(node.gpus[gpu].device_class);
        ASSERT_TRUE(card.Runs(placement.precision) && card.vendor == placement.vendor);
        models.insert(card.model);
      }
    }
    ASSERT_GE(ranks, shape.ranks());
    ASSERT_LE(ranks, std::max(shape.ranks(), job.info.most_gpus));
    ASSERT_TRUE(shape.nodes == 0 || std::ssize(placement.shares) == shape.nodes);
    if (models.size() < 2 || shape.mix_models == MixModels::kAlways) return;
    Shape alone = shape;
    alone.gpus = ranks;
    alone.precisions = {placement.precision};
    alone.mix_models = MixModels::kNever;
    ASSERT_NE(shape.mix_models, MixModels::kNever);
    ASSERT_FALSE(FindPlacement(FleetView::Idle(world_.fleet), alone));
  }

  bool HasFirmOptOut(const Job& job) const {
    return !job.info.by_plain_user ||
           (world_.policy.queues.contains(job.info.queue) && job.shape->wants_gpus());
  }

  // Whether a user's job has more than its GPUs' share of a node that another queue's job is to
  // get.
  bool HoldsTooMuchFor(const RunningJob& job, const Start& start) const {
    const Job* winner = world_.queue.Find(start.sequence);
    if (winner == nullptr || winner->info.queue == job.info.queue) return false;
    return job.info.by_plain_user &&
           std::ranges::any_of(job.start.placement.shares, [&](const Share& share) {
             const Node& node = world_.fleet.nodes()[share.node];
             const int64_t gpus = std::ssize(node.gpus);
             return std::ranges::count(start.placement.shares, share.node, &Share::node) > 0 &&
                    (job.shape->cpus * gpus > node.total.cpus ||
                     job.shape->memory_bytes * gpus > node.total.memory_bytes);
           });
  }

  void CheckEviction(const Preemption& preemption) const {
    for (const Victim& victim : preemption.victims) {
      const RunningJob& job = *world_.running.Find(victim.sequence);
      const JobInfo& info = job.info;
      ASSERT_FALSE(job.leaving);
      const bool may_stop =
          info.preemptible || !HasFirmOptOut(job) ||
          (victim.reason == PreemptionReason::kReclaim && HoldsTooMuchFor(job, preemption.start));
      ASSERT_TRUE(victim.reason == PreemptionReason::kMove   ? info.moves
                  : victim.reason == PreemptionReason::kGrow ? job.shape->gpus < info.most_gpus
                                                             : may_stop);
      if (victim.reason == PreemptionReason::kPriority) {
        const JobInfo& winner = world_.queue.Find(preemption.start.sequence)->info;
        const bool may_outrank_others =
            !winner.by_plain_user || world_.policy.RulesOf(winner.queue).max_priority < kUnlimited;
        ASSERT_TRUE(may_outrank_others || (winner.user == info.user && info.preemptible));
      }
      ASSERT_TRUE(info.resumes || victim.reason == PreemptionReason::kPriority ||
                  victim.reason == PreemptionReason::kReclaim);
      if (victim.reason == PreemptionReason::kBackfill) {
        ASSERT_EQ(job.start.backfills, preemption.start.sequence);
      } else {
        ASSERT_GE(now_ - job.started_at,
                  info.interruptions * world_.policy.min_run + 2 * info.lost);
      }
      const auto shares_a_node = [&](const Share& share) {
        return std::ranges::count(preemption.start.placement.shares, share.node, &Share::node) > 0;
      };
      // Only a queue's maximum is a reason to stop a job elsewhere.
      ASSERT_TRUE(victim.sequence == preemption.start.sequence ||
                  std::ranges::any_of(job.start.placement.shares, shares_a_node) ||
                  (!world_.policy.queues.empty() &&
                   info.queue == world_.queue.Find(preemption.start.sequence)->info.queue));
    }
  }

  void CheckHoldings() const {
    std::set<std::pair<NodeId, int>> taken;
    std::map<NodeId, int64_t> memory;
    std::map<std::string, int> all;
    std::map<std::string, int> a100s;
    std::map<std::string, int> fixed;
    std::map<std::pair<std::string, std::string>, int> of_user;
    std::map<NodeId, std::string> tenants;
    for (const auto& [sequence, end] : ends_) {
      const RunningJob& job = *world_.running.Find(sequence);
      for (const Share& share : job.start.placement.shares) {
        const Node& node = world_.fleet.nodes()[share.node];
        ASSERT_LE(memory[share.node] += share.ranks * job.shape->memory_bytes,
                  node.total.memory_bytes);
        if (node.one_user_at_a_time) {
          ASSERT_EQ(tenants.try_emplace(share.node, job.info.user).first->second, job.info.user);
        }
        for (const int gpu : share.gpus) {
          ASSERT_TRUE(taken.emplace(share.node, gpu).second);
          const std::string& queue = job.info.queue;
          ++all[queue];
          const int users_gpus = ++of_user[{queue, job.info.user}];
          ASSERT_LE(users_gpus, world_.policy.RulesOf(queue).max_per_user);
          a100s[queue] += world_.fleet.device_class(node.gpus[gpu].device_class) == kA100 ? 1 : 0;
          fixed[queue] += job.info.preemptible ? 0 : 1;
        }
      }
    }
    for (const auto& [name, rules] : world_.policy.queues) {
      ASSERT_LE(all[name], rules.total.max);
      ASSERT_LE(a100s[name], rules.models.empty() ? kUnlimited : rules.models[0].second.max);
      ASSERT_LE(fixed[name], rules.total.guaranteed);
    }
  }

  void CheckThatOnlyHopelessJobsAreLeft() const {
    ASSERT_TRUE(world_.running.nominations().empty());
    for (int64_t sequence = 0; sequence < kJobs; ++sequence) {
      const Job* job = world_.queue.Find(sequence);
      if (job == nullptr) continue;
      const bool fits = FindPlacement(FleetView::Idle(world_.fleet), *job->shape).has_value();
      ASSERT_FALSE(fits && world_.policy.queues.empty());
      ASSERT_EQ(ForecastFor(world_.state(), sequence, now_).wait,
                fits ? Wait::kRules : Wait::kHardware);
    }
  }

  std::mt19937 random_;
  OwnedState world_;
  std::vector<Truth> jobs_;
  std::map<int64_t, absl::Time> ends_;  // Of the attempts under way.
  absl::Time now_;
  absl::Time next_arrival_;
  absl::Time wake_at_ = absl::InfiniteFuture();
  int interruptions_ = 0;
};

TEST(Invariants, HoldThroughRandomHistories) {
  int interruptions = 0;
  const int first = GTEST_FLAG_GET(random_seed) * kSeeds;  // That flag picks other histories.
  for (int seed = first; seed < first + kSeeds && !HasFailure(); ++seed) {
    SCOPED_TRACE(absl::StrCat("seed ", seed));
    interruptions += History(seed).Run();
  }
  EXPECT_GT(interruptions, 5 * kSeeds);  // Or the histories are too calm to prove anything.
}

}  // namespace
}  // namespace muster::scheduler
