#include "coordinator/scheduler/draft.h"

namespace muster::scheduler {

// Cards in hand count as this much use, or one cycle would give everything to one user.
constexpr double kSecondsAhead = 3600;

QueueQuota& Draft::QuotaOf(std::string_view queue_name) {
  if (last_quota_ == nullptr || last_quota_->first != queue_name) {
    last_quota_ = &*quotas_.try_emplace(queue_name, fleet, policy, queue_name, running).first;
  }
  return last_quota_->second;
}

double& Draft::UsageOf(std::string_view user) {
  const auto [entry, is_new] = usage_.try_emplace(user);
  if (is_new) entry->second = running.usage().Load(user, now, kSecondsAhead);
  return entry->second;
}

void Draft::Charge(const Job& job, const Placement& placement, int change) {
  view.Change(job, placement, change);
  const ClassCounts classes = ClassesOf(fleet, placement);
  QuotaOf(job.info.queue).Hold(job.info, classes, change);
  double& usage = UsageOf(job.info.user);
  for (const auto& [id, gpus] : classes) usage += change * gpus * fleet.speed(id) * kSecondsAhead;
  usage += change * CpuWeightOf(fleet, *job.shape, placement) * kSecondsAhead;
}

void Draft::Begin(const Job& job, Start start) {
  has_elastic_start_ |= job.info.most_gpus > job.shape->gpus;
  Charge(job, start.placement, 1);
  Job sized = Resized(job, GpusOf(start.placement));
  RunningJob& added =
      started_.emplace_back(RunningJob{std::move(sized), std::move(start), now, now});
  added.classes = ClassesOf(fleet, added.start.placement);
  for (const Share& share : added.start.placement.shares) started_on_[share.node].push_back(&added);
}

void Draft::Nominate(const Job& job, const Placement& placement) {
  Charge(job, placement, 1);
  nominated_.emplace_back(&job, placement);
}

void Draft::Preempt(const Job& job, Preemption preemption) {
  for (const Victim& victim : preemption.victims) {
    stopped_.insert(victim.sequence);
    MarkLeaving(*running.Find(victim.sequence), 1);
  }
  Nominate(job, preemption.start.placement);
  decisions.preemptions.push_back(std::move(preemption));
}

void Draft::StopOverdueJobs() {
  for (ClassId id = 0; id < fleet.class_count(); ++id) {
    for (const auto& [deadline, sequence] : running.Deadlines(id)) {
      WakeAt(deadline);
      if (deadline > now) break;
      if (!stopped_.insert(sequence).second) continue;
      MarkLeaving(*running.Find(sequence), 1);
      decisions.timed_out.push_back(sequence);
    }
  }
}

std::span<const RunningJob* const> Draft::StartedOn(NodeId node) const {
  const auto found = started_on_.find(node);
  return found != started_on_.end() ? found->second : std::span<const RunningJob* const>();
}

}  // namespace muster::scheduler
