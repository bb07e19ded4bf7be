#include "coordinator/services/jobs/job_names.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "common/rpc/errors.h"
#include "common/status/macros.h"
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

bool WasFoundById(const std::vector<JobRecord>& jobs, const std::string& id_or_name) {
  return jobs.front().id() == id_or_name || jobs.front().sweep().id() == id_or_name;
}

}  // namespace

absl::StatusOr<std::vector<JobRecord>> FindJobsToStop(EngineState& state, const Credential& caller,
                                                      const std::string& id_or_name) {
  ASSIGN_OR_RETURN(std::vector<JobRecord> newest, state.FindJobs(id_or_name, caller.name));
  if (WasFoundById(newest, id_or_name)) return newest;
  std::set<std::string> own;
  std::set<std::string> others;
  for (const JobRecord* job : state.cluster.jobs().UnfinishedNamed(id_or_name)) {
    if (!CheckOwner(caller, *job, "stop").ok()) continue;
    (IsOwner(caller, *job) ? own : others)
        .insert(job->spec().name() == id_or_name ? job->id() : job->sweep().id());
  }
  const std::set<std::string>& ids = own.empty() ? others : own;
  if (ids.empty()) return newest;
  // An admin who has had a job of this name may mean that one, and not another user's.
  if (ids.size() == 1 && (!own.empty() || newest.front().owner() != caller.name)) {
    return state.FindJobs(*ids.begin());
  }
  return ApiError(
      v1::ERROR_REASON_AMBIGUOUS_NAME,
      absl::StrCat("nothing was stopped, since several jobs are named ", Quoted(id_or_name),
                   "; give the id of one that has not ended: ", absl::StrJoin(ids, " ")));
}

absl::StatusOr<std::vector<JobRecord>> FindJobsToDelete(EngineState& state,
                                                        const Credential& caller,
                                                        const std::string& id_or_name) {
  ASSIGN_OR_RETURN(std::vector<JobRecord> newest, state.FindJobs(id_or_name, caller.name));
  if (WasFoundById(newest, id_or_name)) return newest;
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

}  // namespace muster
