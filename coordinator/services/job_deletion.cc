#include "coordinator/services/job_deletion.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "common/rpc/errors.h"
#include "common/text/printable.h"

namespace muster {
namespace {

constexpr size_t kIdsListed = 20;

// A job or a sweep.
struct Namesake {
  std::string id;
  int64_t sequence = 0;
  bool has_files = false;
};

// Newest first.
absl::StatusOr<std::vector<Namesake>> OwnJobsNamed(Store& store, const Credential& caller,
                                                   const std::string& name) {
  std::vector<Namesake> found;
  for (const std::string_view sql :
       {"SELECT id, sequence, collected FROM jobs WHERE name = ? AND owner = ? AND sequence >= ?",
        "SELECT sweep_id, max(sequence), min(collected) FROM jobs WHERE sweep_name = ? AND "
        "owner = ? AND sequence >= ? GROUP BY sweep_id"}) {
    RETURN_IF_ERROR(
        store.database().Run(sql, {name, caller.name, caller.first_job}, [&](const sql::Row& row) {
          found.push_back({std::string(row.Bytes(0)), row.Integer(1), row.Integer(2) == 0});
          return true;
        }));
  }
  std::ranges::sort(found, std::greater(), &Namesake::sequence);
  return found;
}

// A deletion cannot be undone, so a name must leave no doubt.
absl::StatusOr<std::vector<JobRecord>> FindJobsToDelete(EngineState& state,
                                                        const Credential& caller,
                                                        const std::string& id_or_name) {
  ASSIGN_OR_RETURN(std::vector<JobRecord> jobs, state.FindJobs(id_or_name, caller.name));
  if (jobs.front().id() == id_or_name || jobs.front().sweep().id() == id_or_name) return jobs;
  ASSIGN_OR_RETURN(const std::vector<Namesake> own, OwnJobsNamed(state.store, caller, id_or_name));
  if (own.empty()) {
    return ApiError(v1::ERROR_REASON_JOB_NOT_FOUND,
                    absl::StrCat("you have no job named ", Quoted(id_or_name),
                                 "; for another user's, an admin gives its id"));
  }
  std::vector<std::string> ids;
  for (const Namesake& each : own) {
    if (each.has_files) ids.push_back(each.id);
  }
  if (ids.empty() || ids == std::vector{own.front().id}) return state.FindJobs(own.front().id);
  const bool has_more = ids.size() > kIdsListed;
  if (has_more) ids.resize(kIdsListed);
  return ApiError(v1::ERROR_REASON_AMBIGUOUS_NAME,
                  absl::StrCat("nothing was deleted, since ", own.size(), " of yours are named ",
                               Quoted(id_or_name), "; give ids. These have files, newest first: ",
                               absl::StrJoin(ids, " "), has_more ? " ..." : ""));
}

absl::Status CheckMayGo(const Cluster& cluster, const std::vector<JobRecord>& jobs) {
  std::set<std::string> ids;
  for (const JobRecord& job : jobs) {
    ids.insert(job.id());
    if (IsFinal(job)) continue;
    return InvalidRequest(absl::StrCat("nothing was deleted, since job ", job.id(), " is still ",
                                       Name(StateOf(job)), "; `muster stop ", job.id(), "` ends it"));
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
      state.cluster.FindJob(job.id()) ? state.cluster.Amend(job) : state.store.PutJob(job);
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
