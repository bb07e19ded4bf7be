// The calls of Client that last: following jobs, reading what they wrote, and exec.
#include "absl/synchronization/mutex.h"
#include "common/jobs/states.h"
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
  google::protobuf::RepeatedPtrField<v1::FileEntry> entries;
  RETURN_IF_ERROR(link_->Stream<v1::ListJobFilesResponse>(
      [&](grpc::ClientContext& context) {
        entries.Clear();
        return link_->jobs.ListJobFiles(&context, request);
      },
      [&](const v1::ListJobFilesResponse& response) { entries.MergeFrom(response.entries()); }));
  return ToTree(entries);
}

absl::StatusOr<std::vector<v1::Job>> Client::WaitForSweep(
    const std::string& sweep, absl::Duration timeout,
    const std::function<void(const std::vector<v1::Job>&)>& on_look) const {
  const absl::Time start = absl::Now();
  // One listing costs the coordinator less than a stream for each of a thousand jobs.
  for (std::string id = sweep;;) {
    const absl::Time asked = absl::Now();
    ASSIGN_OR_RETURN(std::vector<v1::Job> jobs, ListSweep(id));
    if (jobs.empty()) return ApiError(v1::ERROR_REASON_JOB_NOT_FOUND, "there is no sweep " + id);
    id = jobs.front().sweep().id();
    const absl::Time now = absl::Now();
    if (on_look) on_look(jobs);
    const absl::Duration left = start + timeout - now;
    if (left <= absl::ZeroDuration() || std::ranges::all_of(jobs, HasEnded)) {
      return jobs;
    }
    const absl::Duration usual =
        std::clamp((now - start) / 10, absl::Milliseconds(50), absl::Seconds(1));
    // A large sweep keeps the coordinator busy for at most a tenth of the time.
    const absl::Duration pause = std::clamp(9 * (now - asked), usual, absl::Seconds(10));
    // The sweep cannot end before this job, which is likely to be its last.
    const auto newest =
        std::ranges::find_if_not(jobs.rbegin(), jobs.rend(), HasEnded);
    RETURN_IF_ERROR(Wait(newest->id(), on_look ? std::min(pause, left) : left).status());
  }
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
