#include "coordinator/blobs/retention/job_scan.h"

#include "common/status/macros.h"

namespace muster {

absl::Status ForEachUnfinishedJob(Engine& engine, const DeletionGuard& guard, JobVisitor visit) {
  for (JobFilter filter = {.states = {records::JOB_STATE_PENDING, records::JOB_STATE_RUNNING}};;) {
    std::vector<JobRecord> page;
    RETURN_IF_ERROR(engine.Read([&](EngineState& state) {
      return state.store.VisitJobs(filter, [&](JobRecord job) {
        page.push_back(std::move(job));
        return page.size() < kJobsPerLock;
      });
    }));
    for (const JobRecord& job : page) {
      RETURN_IF_ERROR(guard.GoesOn() ? visit(job) : absl::CancelledError());
    }
    if (page.size() < kJobsPerLock) return absl::OkStatus();
    filter.before_sequence = page.back().sequence();
  }
}

absl::Status ForEachEndedJob(Engine& engine, const DeletionGuard& guard, absl::Time end,
                             JobVisitor visit) {
  for (EndCursor cursor;;) {
    ASSIGN_OR_RETURN(const std::vector<JobRecord> page, engine.Read([&](EngineState& state) {
      return state.store.ListEndedJobs(/*collected=*/false, end, kJobsPerLock, cursor);
    }));
    for (const JobRecord& job : page) {
      if (!guard.GoesOn()) return absl::CancelledError();
      if (IsFinal(job)) RETURN_IF_ERROR(visit(job));
    }
    if (page.size() < kJobsPerLock) return absl::OkStatus();
  }
}

}  // namespace muster
