#include "sdk/cpp/client.h"

#include "common/files/digest.h"
#include "common/rpc/time.h"
#include "common/status/macros.h"
#include "common/text/printable.h"
#include "sdk/cpp/fetch_folder.h"
#include "sdk/cpp/link.h"

namespace muster {
namespace {

using Jobs = v1::JobService::Stub;
using Secrets = v1::SecretService::Stub;

constexpr int kPageSize = 1000;

absl::StatusOr<Fetched> DownloadTree(const Client& client, const Tree& files,
                                     const fs::path& folder, const FetchOptions& options) {
  return FetchInto(folder, files, options, [&](const Tree& lacked) {
    return client.WithTransfer(
        [&](const Transfer& transfer) { return transfer.Download(lacked, folder); },
        {.on_progress = options.on_progress});
  });
}

}  // namespace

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

bool IsSweepOf(std::string_view id_or_name, const v1::Job& job) {
  return job.has_sweep() && (job.sweep().id() == id_or_name || job.sweep().name() == id_or_name);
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

absl::StatusOr<v1::PlanJobResponse> Client::Plan(
    const v1::JobSpec& spec, bool wait_for_hardware,
    const std::optional<v1::Audience>& audience) const {
  v1::PlanJobRequest request;
  if (audience) *request.mutable_audience() = *audience;
  *request.mutable_spec() = spec;
  request.set_wait_for_hardware(wait_for_hardware);
  return link_->Call(link_->jobs, &Jobs::PlanJob, request);
}

absl::Status Client::Check(const v1::JobSpec& spec, bool wait_for_hardware) const {
  v1::PlanJobRequest request;
  *request.mutable_spec() = spec;
  request.set_wait_for_hardware(wait_for_hardware);
  request.set_check_only(true);
  return link_->Call(link_->jobs, &Jobs::PlanJob, request).status();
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
  if (options.audience) *request.mutable_audience() = *options.audience;
  return link_->Call(link_->jobs, &Jobs::SubmitJob, request);
}

absl::StatusOr<v1::Job> Client::Get(const std::string& job) const {
  v1::GetJobRequest request;
  request.set_job(job);
  ASSIGN_OR_RETURN(v1::GetJobResponse response, link_->Call(link_->jobs, &Jobs::GetJob, request));
  return std::move(*response.mutable_job());
}

absl::StatusOr<std::vector<v1::Job>> Client::FindJobs(const std::string& job_or_sweep) const {
  const absl::StatusOr<v1::Job> job = Get(job_or_sweep);
  if (!job.ok() && !absl::IsNotFound(job.status())) return job.status();
  if (job.ok() && job->id() == job_or_sweep) return std::vector{*job};
  ASSIGN_OR_RETURN(std::vector<v1::Job> sweep, ListSweep(job_or_sweep));
  if (!job.ok() && sweep.empty()) return job.status();
  // A job file often runs alone first, and gets its `sweep` later under the same name.
  const bool means_sweep = !sweep.empty() && (!job.ok() || FromProto(sweep.front().submit_time()) >
                                                               FromProto(job->submit_time()));
  return means_sweep ? std::move(sweep) : std::vector{*job};
}

absl::StatusOr<std::vector<v1::Job>> Client::ListSweep(const std::string& sweep) const {
  if (sweep.empty()) return std::vector<v1::Job>();  // As a filter, it would match every job.
  v1::ListJobsRequest filter;
  filter.set_sweep(sweep);
  ASSIGN_OR_RETURN(const v1::ListJobsResponse list, ListJobs(filter));
  return std::vector(list.jobs().rbegin(), list.jobs().rend());
}

absl::StatusOr<v1::ExplainJobResponse> Client::Explain(
    const std::string& job, const std::optional<v1::Audience>& audience) const {
  v1::ExplainJobRequest request;
  if (audience) *request.mutable_audience() = *audience;
  request.set_job(job);
  return link_->Call(link_->jobs, &Jobs::ExplainJob, request);
}

absl::StatusOr<v1::Job> Client::Stop(const std::string& job_or_sweep, bool no_save) const {
  ASSIGN_OR_RETURN(v1::StopJobResponse response, Stop(job_or_sweep, no_save, std::nullopt));
  return std::move(*response.mutable_job());
}

absl::StatusOr<v1::StopJobResponse> Client::Stop(
    const std::string& job_or_sweep, bool no_save,
    const std::optional<v1::Audience>& audience) const {
  v1::StopJobRequest request;
  request.set_job(job_or_sweep);
  request.set_check_only(true);
  ASSIGN_OR_RETURN(const v1::StopJobResponse meant,
                   link_->Call(link_->jobs, &Jobs::StopJob, request));
  // By id, or a retry could stop a newer job of the same name.
  const v1::Job& first = meant.job();
  request.set_job(IsSweepOf(job_or_sweep, first) ? first.sweep().id() : first.id());
  request.set_check_only(false);
  request.set_no_save(no_save);
  if (audience) *request.mutable_audience() = *audience;
  return link_->Call(link_->jobs, &Jobs::StopJob, request);
}

absl::StatusOr<std::vector<std::string>> Client::DeleteFiles(
    const std::string& job_or_sweep) const {
  v1::DeleteJobFilesRequest request;
  request.set_job(job_or_sweep);
  ASSIGN_OR_RETURN(const v1::DeleteJobFilesResponse response,
                   link_->Call(link_->jobs, &Jobs::DeleteJobFiles, request));
  return std::vector(response.job_ids().begin(), response.job_ids().end());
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

absl::Status Client::SetSecret(const std::string& name, std::string_view value) const {
  v1::SetSecretRequest request;
  request.set_name(name);
  request.set_value(value);
  return link_->Call(link_->secrets, &Secrets::SetSecret, request).status();
}

absl::StatusOr<v1::ListSecretsResponse> Client::ListSecrets() const {
  return link_->Call(link_->secrets, &Secrets::ListSecrets, v1::ListSecretsRequest());
}

absl::Status Client::DeleteSecret(const std::string& name) const {
  v1::DeleteSecretRequest request;
  request.set_name(name);
  return link_->Call(link_->secrets, &Secrets::DeleteSecret, request).status();
}

absl::StatusOr<Fetched> Client::Fetch(const std::string& job, const fs::path& folder,
                                      const FetchOptions& options) const {
  // Before the listing, which would otherwise lack what a node delivers between the two.
  ASSIGN_OR_RETURN(const v1::Job found, Get(job));
  if (found.collected()) {
    return absl::NotFoundError(
        absl::StrCat("the files of job ", found.id(), " (", Printable(found.name()),
                     ") have been deleted for their age or by `muster rm`; the coordinator's "
                     "--retention says how long they stay"));
  }
  ASSIGN_OR_RETURN(const Tree files, ListFiles(found.id(), options.attempt, options.all));
  ASSIGN_OR_RETURN(Fetched fetched, DownloadTree(*this, files, folder, options));
  const int number = options.attempt == 0 ? found.attempts_size() : options.attempt;
  if (number > 0 && number <= found.attempts_size()) {
    const auto& nodes = found.attempts(number - 1).nodes_with_unstored_files();
    fetched.nodes_with_unstored_files.assign(nodes.begin(), nodes.end());
  }
  return fetched;
}

absl::Status Client::Download(const Tree& files, const fs::path& folder, bool force) const {
  ASSIGN_OR_RETURN(const Fetched fetched, DownloadTree(*this, files, folder, {.force = force}));
  return fetched.Check();
}

absl::Status Client::WithTransfer(const std::function<absl::Status(const Transfer&)>& work,
                                  const TransferOptions& extra) const {
  Link::Outage outage(*link_);
  TransferOptions options = extra;
  if (!options.warn) options.warn = link_->warn();
  options.should_retry = [&](const absl::Status& status) { return outage.ShouldRetry(status); };
  options.count = [&](int64_t bytes) {
    outage.End();
    return extra.count ? extra.count(bytes) : absl::OkStatus();
  };
  return link_->Explained(work(Transfer(link_->channel, std::move(options))));
}

}  // namespace muster
