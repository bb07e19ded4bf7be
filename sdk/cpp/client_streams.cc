// The calls of Client that last: following jobs, reading what they wrote, and exec.
#include "absl/synchronization/mutex.h"
#include "common/jobs/states.h"
#include "common/rpc/time.h"
#include "common/status/macros.h"
#include "sdk/cpp/link.h"

namespace muster {

absl::StatusOr<v1::Job> Client::Wait(const std::string& job, absl::Duration timeout,
                                     const std::function<void(const v1::Job&)>& on_change) const {
  const absl::Time deadline = absl::Now() + timeout;
  ASSIGN_OR_RETURN(v1::Job latest, Get(job));
  v1::WatchJobRequest request;
  request.set_job(latest.id());
  absl::Status status = link_->Stream<v1::WatchJobResponse>(
      [&](grpc::ClientContext& context) { return link_->jobs.WatchJob(&context, request); },
      [&](const v1::WatchJobResponse& response) {
        latest = response.job();
        if (on_change) on_change(latest);
      },
      deadline);
  if (!status.ok() && !HasEnded(latest) && absl::Now() < deadline) return status;
  return latest;
}

absl::Status Client::ReadLogs(v1::ReadLogsRequest request,
                              const std::function<void(const v1::LogChunk&)>& on_chunk) const {
  ASSIGN_OR_RETURN(const v1::Job job, Get(request.job()));
  request.set_job(job.id());
  std::map<std::pair<int, int>, v1::LogPosition> reached;
  const auto note = [&](const v1::LogPosition& position) {
    reached[{position.attempt(), position.node_index()}] = position;
  };
  std::ranges::for_each(request.after(), note);
  return link_->Stream<v1::ReadLogsResponse>(
      [&](grpc::ClientContext& context) {
        request.clear_after();
        for (const auto& [log, position] : reached) *request.add_after() = position;
        return link_->jobs.ReadLogs(&context, request);
      },
      [&](const v1::ReadLogsResponse& response) {
        for (const v1::LogChunk& chunk : response.chunks()) {
          on_chunk(chunk);
          note(chunk.position());
        }
      });
}

absl::StatusOr<Tree> Client::ListFiles(const std::string& job, int attempt, bool all) const {
  v1::ListJobFilesRequest request;
  request.set_all(all);
  request.set_job(job);
  request.set_attempt(attempt);
  ASSIGN_OR_RETURN(const v1::ListJobFilesResponse whole,
                   link_->Gather(&v1::JobService::Stub::ListJobFiles, request));
  return ToTree(whole.entries());
}

absl::StatusOr<std::vector<v1::Job>> Client::WaitForSweep(
    const std::string& sweep, absl::Duration timeout,
    const std::function<void(const std::vector<v1::Job>&)>& on_look) const {
  ASSIGN_OR_RETURN(const std::vector<v1::Job> jobs, ListSweep(sweep));
  if (jobs.empty()) return ApiError(v1::ERROR_REASON_JOB_NOT_FOUND, "there is no sweep " + sweep);
  v1::FollowJobRequest request;
  request.set_job(jobs.front().sweep().id());
  request.set_quiet(!on_look);
  const auto look = [&](const v1::FollowJobResponse& news) {
    if (!on_look) return;
    if (const auto latest = ListSweep(news.id()); latest.ok()) on_look(*latest);
  };
  RETURN_IF_ERROR(Follow(request, timeout, look).status());
  return ListSweep(request.job());
}

absl::StatusOr<v1::FollowJobResponse> Client::Follow(
    v1::FollowJobRequest request, absl::Duration timeout,
    const std::function<void(const v1::FollowJobResponse&)>& on_news) const {
  constexpr absl::Duration kTimeToAnswer = absl::Seconds(2);
  const absl::Time deadline = absl::Now() + timeout;
  v1::FollowJobResponse last;
  const absl::Status status = link_->Stream<v1::FollowJobResponse>(
      [&](grpc::ClientContext& context) {
        request.clear_timeout();
        if (deadline != absl::InfiniteFuture()) {
          *request.mutable_timeout() =
              ToProto(std::max(deadline - absl::Now(), absl::ZeroDuration()));
        }
        return link_->jobs.FollowJob(&context, request);
      },
      [&](const v1::FollowJobResponse& news) {
        request.set_job(news.id());
        if (news.has_bookmark()) *request.mutable_bookmark() = news.bookmark();
        last = news;
        if (on_news) on_news(news);
      },
      deadline + kTimeToAnswer);
  if (last.has_ending()) return last;
  if (last.id().empty() || absl::Now() < deadline) RETURN_IF_ERROR(status);
  last.mutable_ending()->set_timed_out(true);  // While the coordinator was away.
  return last;
}

absl::StatusOr<v1::Printout> Client::ShowJobs(const v1::ShowJobsRequest& request) const {
  ASSIGN_OR_RETURN(v1::ShowJobsResponse whole,
                   link_->Gather(&v1::JobService::Stub::ShowJobs, request));
  return std::move(*whole.mutable_printout());
}

absl::StatusOr<v1::Printout> Client::ShowStatus(const std::string& job_or_sweep,
                                                const v1::Audience& audience) const {
  v1::ShowStatusRequest request;
  request.set_job(job_or_sweep);
  *request.mutable_audience() = audience;
  ASSIGN_OR_RETURN(v1::ShowStatusResponse whole,
                   link_->Gather(&v1::JobService::Stub::ShowStatus, request));
  return std::move(*whole.mutable_printout());
}

absl::Status Client::ReadMetrics(
    const std::string& job, const std::function<void(const v1::MetricSample&)>& on_sample) const {
  v1::ReadMetricsRequest request;
  request.set_job(job);
  bool has_delivered = false;
  return link_->Stream<v1::ReadMetricsResponse>(
      [&](grpc::ClientContext& context) {
        return has_delivered ? nullptr : link_->jobs.ReadMetrics(&context, request);
      },
      [&](const v1::ReadMetricsResponse& response) {
        has_delivered |= !response.samples().empty();
        for (const v1::MetricSample& sample : response.samples()) on_sample(sample);
      });
}

class Client::ExecCall : public ExecSession {
 public:
  explicit ExecCall(std::shared_ptr<Link> link)
      : link_(std::move(link)), stream_(link_->jobs.Exec(&context_)) {}

  ~ExecCall() override {
    context_.TryCancel();
    Finish().IgnoreError();
  }

  bool Send(const v1::ExecRequest& request) override {
    const absl::MutexLock lock(mutex_);
    return !ending_ && stream_->Write(request);
  }

  absl::StatusOr<int> Receive(
      const std::function<void(const v1::ExecResponse&)>& on_output) override {
    std::optional<int> exit_code;
    for (v1::ExecResponse response; stream_->Read(&response);) {
      if (response.has_exit_code()) {
        exit_code = response.exit_code();
      } else {
        on_output(response);
      }
    }
    const absl::Status status = Finish();
    if (exit_code) return *exit_code;
    if (is_cancelled_) return absl::CancelledError("the command was hung up on");
    if (!status.ok()) return link_->Explained(status);
    return absl::AbortedError("the command was cut off before it had ended");
  }

  void Cancel() override {
    is_cancelled_ = true;
    context_.TryCancel();
  }

 private:
  // gRPC lets a read run beside a write, but not the call's end.
  absl::Status Finish() {
    const absl::MutexLock lock(mutex_);
    if (!ending_) ending_ = FromGrpc(stream_->Finish());
    return *ending_;
  }

  const std::shared_ptr<Link> link_;
  grpc::ClientContext context_;
  const std::unique_ptr<grpc::ClientReaderWriter<v1::ExecRequest, v1::ExecResponse>> stream_;
  std::atomic<bool> is_cancelled_ = false;
  absl::Mutex mutex_;
  std::optional<absl::Status> ending_ ABSL_GUARDED_BY(mutex_);
};

absl::StatusOr<std::unique_ptr<ExecSession>> Client::Exec(const v1::ExecStart& start) const {
  // This call may be retried, and so waits for a coordinator that is away; the next one may not.
  ASSIGN_OR_RETURN(const v1::Job job, Get(start.job()));
  v1::ExecRequest first;
  *first.mutable_start() = start;
  first.mutable_start()->set_job(job.id());
  auto session = std::make_unique<ExecCall>(link_);
  session->Send(first);  // Receive reports a failure.
  return session;
}

}  // namespace muster
