#include "coordinator/services/jobs/job_deletion.h"

#include "absl/strings/str_cat.h"
#include "common/rpc/errors.h"
#include "coordinator/services/jobs/job_names.h"

namespace muster {
namespace {

absl::Status CheckMayGo(const Cluster& cluster, const std::vector<JobRecord>& jobs) {
  std::set<std::string> ids;
  for (const JobRecord& job : jobs) {
    ids.insert(job.id());
    if (IsFinal(job)) continue;
    return InvalidRequest(absl::StrCat("nothing was deleted, since job ", job.id(), " is still ",
                                       Name(StateOf(job)), "; `muster stop ", job.id(),
                                       "` ends it"));
  }
  const JobRecord* later = cluster.jobs().FindDependent(ids);
  if (later == nullptr) return absl::OkStatus();
  return InvalidRequest(absl::StrCat("nothing was deleted, since job ", later->id(),
                                     " needs these files through `after`; wait for it, or stop "
                                     "it with `muster stop ",
                                     later->id(), "`"));
}

// What a node has sent of files that nobody wants any more need not wait for its next try.
void EndDeliveries(const JobRecord& job, BlobClaims& claims) {
  for (const AttemptRecord& attempt : job.attempts()) {
    for (int i = 0; i < attempt.parts_size(); ++i) {
      if (attempt.parts(i).has_unstored_files()) claims.EndDelivery(NodeOf(attempt, i));
    }
  }
}

}  // namespace

absl::Status DeleteJobFiles(const Backend& backend, const grpc::ServerContext& call,
                            const v1::DeleteJobFilesRequest& request,
                            v1::DeleteJobFilesResponse& response) {
  if (request.job().empty()) return InvalidRequest("give the id or name of a job or a sweep");
  std::vector<JobRecord> jobs;
  const auto mark = [&](EngineState& state, const Credential& caller,
                        absl::Time now) -> absl::Status {
    ASSIGN_OR_RETURN(jobs, FindJobsToDelete(state, caller, request.job()));
    RETURN_IF_ERROR(CheckOwner(caller, jobs.front(), "delete the files of"));
    std::erase_if(jobs, [](const JobRecord& job) { return job.collected(); });
    RETURN_IF_ERROR(CheckMayGo(state.cluster, jobs));
    for (JobRecord& job : jobs) {
      job.set_collected(true);
      state.Amend(job);
      state.store.Audit({now, caller.name, "job.delete_files", job.id(), job.spec().name()});
      response.add_job_ids(job.id());
    }
    return absl::OkStatus();
  };
  const auto tell_collector = [&](EngineState& /*state*/, JobViewer& /*viewer*/) {
    for (const JobRecord& job : jobs) {
      EndDeliveries(job, backend.blobs.claims());
      backend.changes.NoteCollected(job, /*is_on_request=*/true);
    }
    return absl::OkStatus();
  };
  return backend.Write(call, mark, tell_collector);
}

}  // namespace muster
