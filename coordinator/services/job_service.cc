#include "absl/strings/str_join.h"
#include "common/rpc/errors.h"
#include "common/text/printable.h"
#include "coordinator/services/job_deletion.h"
#include "coordinator/services/job_streams.h"
#include "coordinator/services/listing.h"
#include "coordinator/services/services.h"
#include "coordinator/services/submit.h"

namespace muster {
namespace {

using grpc::ServerContext;

template <typename Message>
grpc::Status Deliver(absl::StatusOr<Message> result, Message* out) {
  if (!result.ok()) return ToGrpc(result.status());
  *out = *std::move(result);
  return grpc::Status::OK;
}

// Of several that have one name, the newest may have ended while another runs on.
absl::StatusOr<std::vector<JobRecord>> FindJobsToStop(EngineState& state, const Credential& caller,
                                                      const std::string& id_or_name) {
  ASSIGN_OR_RETURN(std::vector<JobRecord> newest, state.FindJobs(id_or_name, caller.name));
  const JobRecord& first = newest.front();
  if (first.id() == id_or_name || first.sweep().id() == id_or_name) return newest;
  std::set<std::string> own;
  std::set<std::string> others;
  for (const JobRecord* job : state.cluster.UnfinishedJobsNamed(id_or_name)) {
    if (!CheckOwner(caller, *job, "stop").ok()) continue;
    (IsOwner(caller, *job) ? own : others)
        .insert(job->spec().name() == id_or_name ? job->id() : job->sweep().id());
  }
  const std::set<std::string>& ids = own.empty() ? others : own;
  if (ids.empty()) return newest;
  // An admin who has had a job of this name may mean that one, and not another user's.
  if (ids.size() == 1 && (!own.empty() || first.owner() != caller.name)) {
    return state.FindJobs(*ids.begin());
  }
  return ApiError(
      v1::ERROR_REASON_AMBIGUOUS_NAME,
      absl::StrCat("nothing was stopped, since several jobs are named ", Quoted(id_or_name),
                   "; give the id of one that has not ended: ", absl::StrJoin(ids, " ")));
}

class JobService final : public v1::JobService::WithCallbackMethod_Exec<v1::JobService::Service> {
 public:
  explicit JobService(const Backend& backend) : backend_(backend) {}

  grpc::Status ParseJob(ServerContext* call, const v1::ParseJobRequest* request,
                        v1::ParseJobResponse* response) override {
    return Deliver(muster::ParseJob(backend_, CallerOf(call), *request), response);
  }

  grpc::Status PlanJob(ServerContext* call, const v1::PlanJobRequest* request,
                       v1::PlanJobResponse* response) override {
    return Deliver(muster::PlanJob(backend_, CallerOf(call), *request), response);
  }

  grpc::Status SubmitJob(ServerContext* call, const v1::SubmitJobRequest* request,
                         v1::SubmitJobResponse* response) override {
    return ToGrpc(muster::SubmitJob(backend_, *call, *request, *response));
  }

  grpc::Status GetJob(ServerContext* call, const v1::GetJobRequest* request,
                      v1::GetJobResponse* response) override {
    return Deliver(backend_.ViewJob(CallerOf(call), request->job()), response->mutable_job());
  }

  grpc::Status ListJobs(ServerContext* call, const v1::ListJobsRequest* request,
                        v1::ListJobsResponse* response) override {
    return ToGrpc(backend_.engine.Read([&](EngineState& state) {
      return muster::ListJobs(state, CallerOf(call), *request, *response);
    }));
  }

  grpc::Status WatchJob(ServerContext* call, const v1::WatchJobRequest* request,
                        grpc::ServerWriter<v1::WatchJobResponse>* writer) override {
    return ToGrpc(muster::WatchJob(backend_, *call, *request, *writer));
  }

  grpc::Status ExplainJob(ServerContext* call, const v1::ExplainJobRequest* request,
                          v1::ExplainJobResponse* response) override {
    const Credential caller = CallerOf(call);
    return ToGrpc(backend_.engine.Read([&](EngineState& state) -> absl::Status {
      ASSIGN_OR_RETURN(const JobRecord job, state.FindJob(request->job(), caller.name));
      *response->mutable_job() = JobViewer(state.cluster).View(job);
      HidePrivateParts(caller, job, *response->mutable_job());
      if (job.state() == records::JOB_STATE_PENDING) {
        *response->mutable_explanation() = state.cluster.ExplainWaiting(job);
        HidePrivateParts(caller, job, *response->mutable_explanation());
      }
      return absl::OkStatus();
    }));
  }

  grpc::Status StopJob(ServerContext* call, const v1::StopJobRequest* request,
                       v1::StopJobResponse* response) override {
    const v1::StopMode mode = request->no_save() ? v1::STOP_MODE_KILL : v1::STOP_MODE_TERMINATE;
    std::vector<JobRecord> jobs;
    const absl::Status status = backend_.Write(
        *call, [&](EngineState& state, const Credential& caller, absl::Time now) -> absl::Status {
          ASSIGN_OR_RETURN(jobs, FindJobsToStop(state, caller, request->job()));
          RETURN_IF_ERROR(CheckOwner(caller, jobs.front(), "stop"));  // A sweep has one owner.
          for (const JobRecord& job : jobs) {
            if (IsFinal(job) || request->check_only()) continue;
            state.cluster.Stop(job.id(), mode, now);
            state.store.Audit({now, caller.name, "job.stop", job.id(),
                               request->no_save() ? "without a save" : ""});
          }
          return absl::OkStatus();
        });
    if (!status.ok()) return ToGrpc(status);
    return Deliver(backend_.ViewJob(CallerOf(call), jobs.front().id()), response->mutable_job());
  }

  grpc::Status DeleteJobFiles(ServerContext* call, const v1::DeleteJobFilesRequest* request,
                              v1::DeleteJobFilesResponse* response) override {
    return ToGrpc(muster::DeleteJobFiles(backend_, *call, *request, *response));
  }

  grpc::Status ReadLogs(ServerContext* call, const v1::ReadLogsRequest* request,
                        grpc::ServerWriter<v1::ReadLogsResponse>* writer) override {
    return ToGrpc(muster::ReadLogs(backend_, *call, *request, *writer));
  }

  grpc::Status ListJobFiles(ServerContext* call, const v1::ListJobFilesRequest* request,
                            grpc::ServerWriter<v1::ListJobFilesResponse>* writer) override {
    return ToGrpc(muster::ListJobFiles(backend_, CallerOf(call), *request, *writer));
  }

  grpc::Status ReadMetrics(ServerContext* call, const v1::ReadMetricsRequest* request,
                           grpc::ServerWriter<v1::ReadMetricsResponse>* writer) override {
    return ToGrpc(muster::ReadMetrics(backend_, CallerOf(call), *request, *writer));
  }

  grpc::ServerBidiReactor<v1::ExecRequest, v1::ExecResponse>* Exec(
      grpc::CallbackServerContext* call) override {
    return backend_.execs.TakeCaller(CallerOf(call));
  }

 private:
  Credential CallerOf(const grpc::ServerContextBase* call) const {
    return backend_.credentials.CallerOf(*call);
  }

  const Backend backend_;
};

}  // namespace

std::unique_ptr<grpc::Service> MakeJobService(const Backend& backend) {
  return std::make_unique<JobService>(backend);
}

}  // namespace muster
