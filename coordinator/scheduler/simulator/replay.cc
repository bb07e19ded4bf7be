#include "coordinator/scheduler/simulator/replay.h"

#include <algorithm>

namespace muster::simulator {
namespace {

absl::Time At(double seconds) { return absl::UnixEpoch() + absl::Seconds(seconds); }
double SecondsOf(absl::Time time) { return absl::ToDoubleSeconds(time - absl::UnixEpoch()); }

class Replayer {
 public:
  Replayer(const Cluster& cluster, const Workload& workload, const Assumptions& assumptions,
           const Strategy& strategy)
      : fleet_(cluster.fleet),
        jobs_(workload.jobs),
        assumptions_(assumptions),
        is_blind_(strategy.policy == Policy::kBlind),
        submitter_(strategy, cluster, workload),
        world_(submitter_.EmptyState()),
        progress_(jobs_.size()) {
    history_.fates.resize(jobs_.size());
    history_.by_class.resize(fleet_.class_count());
  }

  History Run() {
    int arrived = 0;
    absl::Time wake_at = absl::InfiniteFuture();
    const auto next_arrival = [&] {
      return arrived < std::ssize(jobs_) ? At(jobs_[arrived].arrival) : absl::InfiniteFuture();
    };
    const auto next_end = [&] {
      return ends_.empty() ? absl::InfiniteFuture() : ends_.begin()->first;
    };
    while ((now_ = std::min({wake_at, next_arrival(), next_end()})) < absl::InfiniteFuture()) {
      while (next_end() <= now_) End(ends_.extract(ends_.begin()).value().second);
      while (next_arrival() <= now_) submitter_.Submit(arrived++, now_, world_);
      const scheduler::Decisions decisions = Decide(world_.state(), now_);
      world_.Apply(decisions, now_);
      for (const scheduler::Start& start : decisions.starts) Begin(start);
      for (const int64_t job : decisions.timed_out) Stop(job, Ending::kTimedOut);
      for (const scheduler::Preemption& preemption : decisions.preemptions) {
        for (const scheduler::Victim& victim : preemption.victims) {
          Stop(victim.sequence, Ending::kInterrupted);
          ++(victim.reason == scheduler::PreemptionReason::kMove ? history_.moves
                                                                 : history_.preemptions);
        }
      }
      wake_at = decisions.wake_at;
    }
    return std::move(history_);
  }

 private:
  enum class Ending { kDone, kInterrupted, kTimedOut };

  struct Progress {
    double done = 0;  // In seconds on V100s.
    // Of the attempt under way.
    absl::Time working_from;
    absl::Time end;
    Ending ending = Ending::kDone;
    double speed = 0;
    double useful_seconds = 0;
    std::optional<Precision> precision;  // Unset if it is emulated.
  };

  void Begin(const scheduler::Start& start) {
    const SimulatedJob& job = jobs_[start.sequence];
    const scheduler::RunningJob& running = *world_.running.Find(start.sequence);
    Progress& progress = progress_[start.sequence];
    progress.precision = start.placement.precision;
    if (is_blind_) {
      // The script is taken to check its cards, and to emulate only when it has no other choice.
      const auto native = std::ranges::find_if(job.precisions, [&](Precision precision) {
        return std::ranges::all_of(running.classes, [&](const auto& entry) {
          return fleet_.device_class(entry.first).Runs(precision);
        });
      });
      progress.precision = native != job.precisions.end() ? std::optional(*native) : std::nullopt;
    }
    const Precision used = progress.precision.value_or(job.precisions.front());
    progress.speed = std::numeric_limits<double>::infinity();
    for (const auto& [id, gpus] : running.classes) {
      const scheduler::DeviceClass& gpu = fleet_.device_class(id);
      const bool is_held_back =
          used == Precision::kFp32 && job.precisions.front() != used && gpu.Runs(Precision::kFp16);
      const double slowdown = !gpu.Runs(used) ? kEmulationSlowdown
                              : is_held_back  ? kFp32Slowdown
                                              : 1;
      progress.speed = std::min(progress.speed, fleet_.speed(id) / slowdown);
    }
    const bool restarts = running.info.interruptions > 0;
    progress.working_from = now_ + absl::Seconds(restarts ? assumptions_.restart_seconds : 0);
    progress.useful_seconds = std::max(job.work - progress.done, 0.0) / progress.speed;
    progress.end = progress.working_from + absl::Seconds(progress.useful_seconds);
    progress.ending = Ending::kDone;
    ends_.emplace(progress.end, start.sequence);
  }

  void Stop(int64_t index, Ending ending) {
    Progress& progress = progress_[index];
    ends_.erase({progress.end, index});
    const bool saves = jobs_[index].saves;
    const double worked = std::max(absl::ToDoubleSeconds(now_ - progress.working_from), 0.0);
    progress.useful_seconds = saves ? worked : 0;
    progress.done += progress.useful_seconds * progress.speed;
    progress.end = now_ + absl::Seconds(saves ? assumptions_.save_seconds : 0);
    progress.ending = ending;
    ends_.emplace(progress.end, index);
  }

  void End(int64_t index) {
    const SimulatedJob& job = jobs_[index];
    const scheduler::RunningJob& running = *world_.running.Find(index);
    const Progress& progress = progress_[index];
    const double from = SecondsOf(running.started_at);
    const double until = SecondsOf(now_);
    const double held = until - from;
    (progress.precision ? history_.native[static_cast<int>(*progress.precision)]
                        : history_.emulated) += held * job.gpus;
    for (const auto& [id, gpus] : running.classes) history_.by_class[id] += held * gpus;
    history_.wasted += std::max(held - progress.useful_seconds, 0.0) * job.gpus;
    history_.while_arriving +=
        std::max(std::min(until, jobs_.back().arrival) - from, 0.0) * job.gpus;
    history_.makespan = until;
    Fate& fate = history_.fates[index];
    fate.held += held;
    if (progress.ending == Ending::kInterrupted) return world_.Requeue(index, now_, job.saves);
    fate.completion = std::max(until - job.arrival, 0.0);
    fate.timed_out = progress.ending == Ending::kTimedOut;
    world_.End(index, now_);
  }

  const scheduler::Fleet& fleet_;  // As it really is.
  const std::vector<SimulatedJob>& jobs_;
  const Assumptions& assumptions_;
  const bool is_blind_;
  const Submitter submitter_;
  scheduler::OwnedState world_;
  std::vector<Progress> progress_;
  absl::btree_set<std::pair<absl::Time, int64_t>> ends_;
  absl::Time now_;
  History history_;
};

}  // namespace

History Replay(const Cluster& cluster, const Workload& workload, const Assumptions& assumptions,
               const Strategy& strategy) {
  return Replayer(cluster, workload, assumptions, strategy).Run();
}

}  // namespace muster::simulator
