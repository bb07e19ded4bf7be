#include "common/rpc/errors.h"
#include "coordinator/core/describe/plans.h"
#include "coordinator/services/jobs/job_deletion.h"
#include "coordinator/services/jobs/job_names.h"
#include "coordinator/services/jobs/job_streams.h"
#include "coordinator/services/jobs/printouts.h"
#include "coordinator/services/jobs/submit.h"
#include "coordinator/services/listing.h"
#include "coordinator/services/services.h"
#include "coordinator/views/phrases.h"
#include "coordinator/views/views.h"

namespace muster {
namespace {

using grpc::ServerContext;

template <typename Message>
grpc::Status Deliver(absl::StatusOr<Message> result, Message* out) {
  if (!result.ok()) return ToGrpc(result.status());
  *out = *std::move(result);
  return grpc::Status::OK;
}

absl::Status StopJob(const Backend& backend, const ServerContext& call,
                     const v1::StopJobRequest& request, v1::StopJobResponse& response) {
  const v1::StopMode mode = request.no_save() ? v1::STOP_MODE_KILL : v1::STOP_MODE_TERMINATE;
  std::vector<JobRecord> jobs;
  RETURN_IF_ERROR(backend.Write(
      call, [&](EngineState& state, const Credential& caller, absl::Time now) -> absl::Status {
        ASSIGN_OR_RETURN(jobs, FindJobsToStop(state, caller, request.job()));
        RETURN_IF_ERROR(CheckOwner(caller, jobs.front(), "stop"));  // A sweep has one owner.
        for (const JobRecord& job : jobs) {
          if (IsFinal(job) || request.check_only()) continue;
          state.cluster.Stop(job.id(), mode, now);
          state.store.Audit(
              {now, caller.name, "job.stop", job.id(), request.no_save() ? "without a save" : ""});
        }
        return absl::OkStatus();
      }));
  v1::Job& first = *response.mutable_job();
  ASSIGN_OR_RETURN(first, backend.ViewJob(backend.credentials.CallerOf(call), jobs.front().id()));
  response.set_ended(HasEnded(first) && std::ranges::all_of(jobs, [&](const JobRecord& job) {
                       return IsFinal(job) || IsFinal(backend.FindJob(job.id()).value_or(job));
                     }));
  if (request.has_audience() && !response.ended()) {
    const v1::SweepMembership& sweep = first.sweep();
    const bool is_sweep =
        first.has_sweep() && (request.job() == sweep.id() || request.job() == sweep.name());
    AddRemark("stopping " + (is_sweep ? views::SweepTitle(sweep) : Title(first)),
              *response.mutable_printout());
  }
  return absl::OkStatus();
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
    grpc::Status status = Deliver(muster::PlanJob(backend_, CallerOf(call), *request), response);
    if (status.ok() && request->has_audience() && !request->check_only()) {
      *response->mutable_printout() = views::Plan(*response, request->audience(), absl::Now());
    }
    return status;
  }

  grpc::Status SubmitJob(ServerContext* call, const v1::SubmitJobRequest* request,
                         v1::SubmitJobResponse* response) override {
    const absl::Status status = muster::SubmitJob(backend_, *call, *request, *response);
    if (status.ok() && request->has_audience()) {
      *response->mutable_printout() = views::Submission(*response);
    }
    return ToGrpc(status);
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

  grpc::Status ShowJobs(ServerContext* call, const v1::ShowJobsRequest* request,
                        grpc::ServerWriter<v1::ShowJobsResponse>* writer) override {
    return ToGrpc(muster::ShowJobs(backend_, *call, *request, *writer));
  }

  grpc::Status ShowStatus(ServerContext* call, const v1::ShowStatusRequest* request,
                          grpc::ServerWriter<v1::ShowStatusResponse>* writer) override {
    return ToGrpc(muster::ShowStatus(backend_, *call, *request, *writer));
  }

  grpc::Status FollowJob(ServerContext* call, const v1::FollowJobRequest* request,
                         grpc::ServerWriter<v1::FollowJobResponse>* writer) override {
    return ToGrpc(muster::FollowJob(backend_, *call, *request, *writer));
  }

  grpc::Status ExplainJob(ServerContext* call, const v1::ExplainJobRequest* request,
                          v1::ExplainJobResponse* response) override {
    const Credential caller = CallerOf(call);
    const absl::Status status = backend_.engine.Read([&](EngineState& state) -> absl::Status {
      ASSIGN_OR_RETURN(const JobRecord job, state.FindJob(request->job(), caller.name));
      *response->mutable_job() = JobViewer(state.cluster).View(job);
      HidePrivateParts(caller, job, *response->mutable_job());
      if (job.state() == records::JOB_STATE_PENDING) {
        *response->mutable_explanation() = ExplainWaiting(state.cluster, job);
        HidePrivateParts(caller, job, *response->mutable_explanation());
      }
      return absl::OkStatus();
    });
    if (status.ok() && request->has_audience()) {
      *response->mutable_printout() = views::Why(*response, request->audience(), absl::Now());
    }
    return ToGrpc(status);
  }

  grpc::Status StopJob(ServerContext* call, const v1::StopJobRequest* request,
                       v1::StopJobResponse* response) override {
    return ToGrpc(muster::StopJob(backend_, *call, *request, *response));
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
