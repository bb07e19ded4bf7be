#include "coordinator/web/waiting_jobs.h"

#include <ranges>

#include "coordinator/core/describe/job_view.h"
#include "coordinator/core/describe/privacy.h"

namespace muster {
namespace {

constexpr size_t kMaxWaitingJobs = 200;
// Jobs that are in no line have no index, so only the newest pending ones are looked at.
constexpr int kMaxJobsSearched = 400;

void AddWaiting(const JobRecord& job, JobViewer& viewer, v1::ListWaitingJobsResponse& response) {
  v1::WaitingJob& row = *response.add_jobs();
  row.set_id(job.id());
  row.set_name(job.spec().name());
  row.set_owner(job.owner());
  row.set_queue(QueueOf(job.spec()));
  row.set_priority(job.spec().priority());
  row.set_gpus(job.spec().resources().gpus());
  *row.mutable_precisions() = job.spec().precision();
  *row.mutable_since() = job.attempts().empty() ? job.submit_time() : LastAttempt(job).end_time();
  row.set_reason(HasPrivateNeeds(job.spec()) ? PrivateWaitNotice(job)
                                             : viewer.View(job).state_reason());
}

}  // namespace

absl::Status ListWaitingJobs(EngineState& state, v1::ListWaitingJobsResponse& response) {
  const scheduler::Queue& queue = state.cluster.scheduler_state().queue;
  response.set_in_line(static_cast<int>(queue.size()));
  std::set<std::pair<int64_t, scheduler::Queue::Place>> first;
  for (const auto& [owner, lines] : queue.by_owner()) {
    const scheduler::QueueRules& rules = state.cluster.options().policy.RulesOf(owner.queue);
    const int64_t priority = rules.PriorityOf(owner.priority, owner.by_plain_user).shared;
    for (const auto& [kind, line] : lines) {
      for (const scheduler::Queue::Place& place : line) {
        const auto entry = first.emplace(-priority, place).first;
        if (first.size() <= kMaxWaitingJobs) continue;
        const bool is_too_late = entry == std::prev(first.end());
        first.erase(std::prev(first.end()));
        if (is_too_late) break;
      }
    }
  }
  JobViewer viewer(state.cluster);
  for (const auto& [priority, place] : first) {
    AddWaiting(*state.cluster.FindJob(queue.Find(place.second)->info.job_id), viewer, response);
  }
  const auto has_room = [&] { return std::cmp_less(response.jobs_size(), kMaxWaitingJobs); };
  if (!has_room()) return absl::OkStatus();
  int searched = 0;
  return state.store.VisitJobs({.states = {records::JOB_STATE_PENDING}}, [&](const JobRecord& job) {
    if (queue.Find(job.sequence()) == nullptr) AddWaiting(job, viewer, response);
    return ++searched < kMaxJobsSearched && has_room();
  });
}

}  // namespace muster
