#include "sdk/cpp/client.h"

#include <atomic>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "common/files/digest.h"
#include "common/jobs/states.h"
#include "common/rpc/channel.h"
#include "common/status/macros.h"
#include "muster/v1/job_service.grpc.pb.h"
#include "muster/v1/nodes.grpc.pb.h"

namespace muster {
namespace {

using Jobs = v1::JobService::Stub;

constexpr absl::Duration kCallTimeout = absl::Minutes(1);
constexpr absl::Duration kRetryInterval = absl::Milliseconds(100);
constexpr int kPageSize = 1000;

}  // namespace

// The connection, and the rules for trying again.
class Client::Link {
 public:
  Link(const Connection& connection, ClientOptions options)
      : channel(OpenChannel(connection)),
        jobs(channel),
        nodes(channel),
        address_(connection.address),
        options_(std::move(options)) {}

  // One call's time without an answer.
  class Outage {
   public:
    explicit Outage(Link& link, absl::Time deadline = absl::InfiniteFuture())
        : link_(link), deadline_(deadline) {}

    void End() {
      link_.has_answered_ = true;
      start_.reset();
    }

    bool ShouldRetry(const absl::Status& status) {
      const absl::Time now = absl::Now();
      if (!IsTransient(status) || now >= deadline_) return false;
      const ClientOptions& options = link_.options_;
      const bool is_known = link_.has_answered_;
      if (!start_ && is_known && options.on_connection_lost) options.on_connection_lost();
      if (!start_) start_ = now;
      if (now - *start_ >= (is_known ? options.reconnect_patience : options.connect_patience)) {
        return false;
      }
      absl::SleepFor(kRetryInterval);
      return true;
    }

   private:
    Link& link_;
    absl::Time deadline_;
    std::optional<absl::Time> start_;
  };

  template <typename Stub, typename Request, typename Response>
  absl::StatusOr<Response> Call(Stub& stub,
                                grpc::Status (Stub::*method)(grpc::ClientContext*, const Request&,
                                                             Response*),
                                const Request& request) {
    for (Outage outage(*this);;) {
      grpc::ClientContext context;
      SetTimeout(context, has_answered_ ? kCallTimeout : absl::Seconds(15));
      Response response;
      const absl::Status status = FromGrpc((stub.*method)(&context, request, &response));
      if (outage.ShouldRetry(status)) continue;
      if (!status.ok()) return Explained(status);
      outage.End();
      return response;
    }
  }

  // `open` starts the stream, or takes it up again where `take` has left it.
  template <typename Response, typename Open, typename Take>
  absl::Status Stream(const Open& open, const Take& take,
                      absl::Time deadline = absl::InfiniteFuture()) {
    for (Outage outage(*this, deadline);;) {
      grpc::ClientContext context;
      SetTimeout(context, deadline - absl::Now());
      const absl::Time opened = absl::Now();
      const auto reader = open(context);
      for (Response response; reader->Read(&response); outage.End()) take(response);
      const absl::Status status = FromGrpc(reader->Finish());
      // A quiet stream brings no message to show that the last outage had ended.
      if (has_answered_ && absl::Now() - opened > kCallTimeout) outage.End();
      if (!outage.ShouldRetry(status)) return Explained(status);
    }
  }

  absl::Status Explained(const absl::Status& status) const {
    constexpr std::string_view kCopyAgain = "copy admin.yaml from its state folder again";
    if (absl::IsUnauthenticated(status)) {
      return absl::UnauthenticatedError(
          absl::StrCat("the coordinator at ", address_, " does not know this token; ", kCopyAgain));
    }
    if (!IsTransient(status)) return status;
    const bool is_tls = absl::StrContainsIgnoreCase(status.message(), "handshake failed") ||
                        absl::StrContains(status.message(), "Verification Check failed");
    return absl::UnavailableError(absl::StrCat(
        "cannot reach the coordinator at ", address_, "; ",
        is_tls ? absl::StrCat("its certificate does not match the config, so ", kCopyAgain)
               : "check that it is running and that the config's address is right",
        " (", status.message(), ")"));
  }

  const std::shared_ptr<grpc::Channel> channel;
  Jobs jobs;
  v1::NodeService::Stub nodes;

 private:
  const std::string address_;
  const ClientOptions options_;
  std::atomic<bool> has_answered_ = false;
};

std::optional<fs::path> DefaultConfigFile() {
  if (const char* named = std::getenv("MUSTER_CONFIG"); named != nullptr && *named != '\0') {
    return named;
  }
  const char* home = std::getenv("HOME");
  if (home == nullptr) return std::nullopt;
  fs::path usual = fs::path(home) / ".config/muster/config.yaml";
  std::error_code ignored;
  if (!fs::exists(fs::symlink_status(usual, ignored))) return std::nullopt;
  return usual;
}

Client::Client(const Connection& connection, ClientOptions options)
    : link_(std::make_shared<Link>(connection, std::move(options))) {}

absl::StatusOr<Client> Client::FromConfig(const fs::path& file, ClientOptions options) {
  const std::optional<fs::path> path = file.empty() ? DefaultConfigFile() : file;
  if (!path) {
    return absl::UnavailableError(
        "no cluster is configured; set MUSTER_CONFIG to a coordinator's admin.yaml, or start a "
        "cluster on this machine with `muster up`");
  }
  ASSIGN_OR_RETURN(const Connection connection, LoadConnection(*path));
  return Client(connection, std::move(options));
}

absl::StatusOr<v1::ParseJobResponse> Client::Parse(const v1::ParseJobRequest& request) const {
  return link_->Call(link_->jobs, &Jobs::ParseJob, request);
}

absl::StatusOr<v1::PlanJobResponse> Client::Plan(const v1::JobSpec& spec,
                                                 bool wait_for_hardware) const {
  v1::PlanJobRequest request;
  *request.mutable_spec() = spec;
  request.set_wait_for_hardware(wait_for_hardware);
  return link_->Call(link_->jobs, &Jobs::PlanJob, request);
}

absl::StatusOr<std::string> Client::Upload(LocalFiles& files) const {
  std::string digest;
  RETURN_IF_ERROR(WithTransfer([&](const Transfer& transfer) {
    ASSIGN_OR_RETURN(digest, transfer.Upload(files));
    return absl::OkStatus();
  }));
  return digest;
}

absl::StatusOr<v1::SubmitJobResponse> Client::Submit(const v1::JobSpec& spec,
                                                     const SubmitOptions& options) const {
  v1::SubmitJobRequest request;
  *request.mutable_spec() = spec;
  request.set_request_id(options.request_id.empty() ? RandomHex(16) : options.request_id);
  request.set_wait_for_hardware(options.wait_for_hardware);
  return link_->Call(link_->jobs, &Jobs::SubmitJob, request);
}

absl::StatusOr<v1::Job> Client::Get(const std::string& job) const {
  v1::GetJobRequest request;
  request.set_job(job);
  ASSIGN_OR_RETURN(v1::GetJobResponse response, link_->Call(link_->jobs, &Jobs::GetJob, request));
  return std::move(*response.mutable_job());
}

absl::StatusOr<std::vector<v1::Job>> Client::FindJobs(const std::string& job_or_sweep) const {
  absl::StatusOr<v1::Job> job = Get(job_or_sweep);
  if (job.ok()) return std::vector{*std::move(job)};
  // As a filter, an empty name would match every job.
  if (!absl::IsNotFound(job.status()) || job_or_sweep.empty()) return job.status();
  v1::ListJobsRequest filter;
  filter.set_sweep(job_or_sweep);
  ASSIGN_OR_RETURN(const v1::ListJobsResponse sweep, ListJobs(filter));
  if (sweep.jobs().empty()) return job.status();
  return std::vector(sweep.jobs().rbegin(), sweep.jobs().rend());
}

absl::StatusOr<v1::ExplainJobResponse> Client::Explain(const std::string& job) const {
  v1::ExplainJobRequest request;
  request.set_job(job);
  return link_->Call(link_->jobs, &Jobs::ExplainJob, request);
}

absl::StatusOr<v1::Job> Client::Stop(const std::string& job, bool no_save) const {
  // By id, or a retry could stop a newer job of the same name.
  ASSIGN_OR_RETURN(const v1::Job found, Get(job));
  v1::StopJobRequest request;
  request.set_job(found.id());
  request.set_no_save(no_save);
  ASSIGN_OR_RETURN(v1::StopJobResponse response, link_->Call(link_->jobs, &Jobs::StopJob, request));
  return std::move(*response.mutable_job());
}

absl::StatusOr<v1::ListJobsResponse> Client::ListJobs(v1::ListJobsRequest filter, int limit) const {
  v1::ListJobsResponse all;
  do {
    filter.set_page_size(limit == 0 ? kPageSize : limit - all.jobs_size());
    ASSIGN_OR_RETURN(const v1::ListJobsResponse page,
                     link_->Call(link_->jobs, &Jobs::ListJobs, filter));
    all.mutable_jobs()->MergeFrom(page.jobs());
    filter.set_page_token(page.next_page_token());
  } while (!filter.page_token().empty() && (limit == 0 || all.jobs_size() < limit));
  all.set_next_page_token(filter.page_token());
  return all;
}

absl::StatusOr<v1::ListNodesResponse> Client::ListNodes(v1::ListNodesRequest filter) const {
  v1::ListNodesResponse all;
  filter.set_page_size(kPageSize);
  do {
    ASSIGN_OR_RETURN(const v1::ListNodesResponse page,
                     link_->Call(link_->nodes, &v1::NodeService::Stub::ListNodes, filter));
    all.mutable_nodes()->MergeFrom(page.nodes());
    filter.set_page_token(page.next_page_token());
  } while (!filter.page_token().empty());
  return all;
}

absl::StatusOr<v1::DrainNodeResponse> Client::Drain(const v1::DrainNodeRequest& request) const {
  return link_->Call(link_->nodes, &v1::NodeService::Stub::DrainNode, request);
}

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
  if (!status.ok() && !IsFinalState(latest.state()) && absl::Now() < deadline) return status;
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

absl::StatusOr<Tree> Client::ListFiles(const std::string& job, int attempt) const {
  v1::ListJobFilesRequest request;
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

absl::Status Client::Download(const Tree& files, const fs::path& folder) const {
  return WithTransfer([&](const Transfer& transfer) { return transfer.Download(files, folder); });
}

absl::Status Client::WithTransfer(const std::function<absl::Status(const Transfer&)>& work,
                                  const TransferOptions& extra) const {
  Link::Outage outage(*link_);
  TransferOptions options = extra;
  options.should_retry = [&](const absl::Status& status) { return outage.ShouldRetry(status); };
  options.count = [&](int64_t bytes) {
    outage.End();
    return extra.count ? extra.count(bytes) : absl::OkStatus();
  };
  return link_->Explained(work(Transfer(link_->channel, std::move(options))));
}

}  // namespace muster
