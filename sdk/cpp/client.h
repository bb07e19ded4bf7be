// Muster's C++ SDK.
//
//   ASSIGN_OR_RETURN(const Client client, Client::FromConfig());
//   v1::JobSpec spec;
//   spec.mutable_command()->set_shell("python train.py");
//   ASSIGN_OR_RETURN(const v1::SubmitJobResponse submitted, client.Submit(spec));
//   ASSIGN_OR_RETURN(const v1::Job job, client.Wait(submitted.job().id()));
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "common/config/connection.h"
#include "common/files/scan.h"
#include "common/files/transfer.h"
#include "common/rpc/errors.h"
#include "muster/v1/job_service.pb.h"
#include "muster/v1/nodes.pb.h"
#include "muster/v1/secrets.pb.h"
#include "muster/v1/sharing.pb.h"

namespace muster {

struct ClientOptions {
  // How long a call keeps trying a coordinator that has never answered this client.
  absl::Duration connect_patience = absl::Seconds(2);
  // The same for one that has, and may be restarting.
  absl::Duration reconnect_patience = absl::Minutes(5);
  // Called, on the calling thread, when a call starts to wait for such a coordinator.
  std::function<void()> on_connection_lost;
  // Hears of trouble with the cluster's object store, which makes a call slower.
  std::function<void(const std::string&)> warn;
};

struct SubmitOptions {
  bool wait_for_hardware = false;
  // Empty: a new one, so the SDK's own retries queue the job once.
  std::string request_id;
  std::optional<v1::Audience> audience;
};

struct FetchOptions {
  int attempt = 0;     // The state in which this attempt left the job's folder. 0: the newest.
  bool all = false;    // Also what the job's `outputs` leave out.
  bool force = false;  // Also replaces files that no fetch wrote, or that have changed since.
  ProgressListener on_progress;
};

struct [[nodiscard]] Fetched {
  // Of the job's files, those that no conflict kept out.
  int64_t files = 0;
  int64_t bytes = 0;
  // The local paths that were left as they are. One that `force` does not replace has a remark.
  std::map<std::string, std::string> conflicts;
  absl::Status damage;  // Names the files that the coordinator could not give.
  std::vector<std::string> nodes_with_unstored_files;

  // OK if the folder has all of the job's files. Else it says what is lacking, with the code of
  // `damage`, or FAILED_PRECONDITION.
  absl::Status Check() const;
};

// The file that MUSTER_CONFIG names, or else ~/.config/muster/config.yaml if that exists.
std::optional<fs::path> DefaultConfigFile();

// Whether this names the sweep that the job belongs to.
bool IsSweepOf(std::string_view id_or_name, const v1::Job& job);

// A command beside a running rank. Destroying it hangs up on the command.
class ExecSession {
 public:
  virtual ~ExecSession() = default;

  // Input, its end, or a new size, from any thread. Blocks while the command reads nothing, so
  // much input needs another thread than Receive's. False once the command has ended.
  virtual bool Send(const v1::ExecRequest& request) = 0;
  // Delivers the command's `output` and `errors`, and returns its exit code. Call it once.
  virtual absl::StatusOr<int> Receive(
      const std::function<void(const v1::ExecResponse&)>& on_output) = 0;
  // Hangs up, from any thread; Send and Receive then return.
  virtual void Cancel() = 0;
};

// Thread-safe, and copies share one connection. Calls retry through a coordinator's restart, and
// fail with the codes that proto/muster/v1 documents; ErrorInfoOf gives the reason. A `job` is an
// id or a name. A call that is given an `audience` also answers in words, as a `printout`.
class Client {
 public:
  explicit Client(const Connection& connection, ClientOptions options = {});
  // An empty path means DefaultConfigFile(). UNAVAILABLE if there is none.
  static absl::StatusOr<Client> FromConfig(const fs::path& file = {}, ClientOptions options = {});

  absl::StatusOr<v1::ParseJobResponse> Parse(const v1::ParseJobRequest& request) const;
  absl::StatusOr<v1::PlanJobResponse> Plan(const v1::JobSpec& spec, bool wait_for_hardware = false,
                                           const std::optional<v1::Audience>& audience = {}) const;
  // Fails as Submit would, but for files that are not uploaded yet.
  absl::Status Check(const v1::JobSpec& spec, bool wait_for_hardware = false) const;
  // Returns the value for `workdir.tree`. See sdk/cpp/workdir.h.
  absl::StatusOr<std::string> Upload(LocalFiles& files) const;
  absl::StatusOr<v1::SubmitJobResponse> Submit(const v1::JobSpec& spec,
                                               const SubmitOptions& options = {}) const;

  absl::StatusOr<v1::Job> Get(const std::string& job) const;
  // One job, or all of a sweep's, oldest first; never none. A name means the newest job or sweep.
  absl::StatusOr<std::vector<v1::Job>> FindJobs(const std::string& job_or_sweep) const;
  absl::StatusOr<v1::ExplainJobResponse> Explain(
      const std::string& job, const std::optional<v1::Audience>& audience = {}) const;
  // Returns without waiting for the job to end.
  absl::StatusOr<v1::Job> Stop(const std::string& job_or_sweep, bool no_save = false) const;
  absl::StatusOr<v1::StopJobResponse> Stop(const std::string& job_or_sweep, bool no_save,
                                           const std::optional<v1::Audience>& audience) const;
  // Deletes the logs, metrics and files of an ended job or sweep, and returns the ids of those that
  // had any. A name must be that of just one of the caller's own.
  absl::StatusOr<std::vector<std::string>> DeleteFiles(const std::string& job_or_sweep) const;
  // Both follow the pages. A `limit` of 0 means all.
  absl::StatusOr<v1::ListJobsResponse> ListJobs(v1::ListJobsRequest filter = {},
                                                int limit = 0) const;
  absl::StatusOr<v1::ListNodesResponse> ListNodes(v1::ListNodesRequest filter = {}) const;
  absl::StatusOr<v1::DrainNodeResponse> Drain(const v1::DrainNodeRequest& request) const;

  // What `muster jobs` and `muster status` print.
  absl::StatusOr<v1::Printout> ShowJobs(const v1::ShowJobsRequest& request) const;
  absl::StatusOr<v1::Printout> ShowStatus(const std::string& job_or_sweep,
                                          const v1::Audience& audience = {}) const;
  // Delivers each remark once, also across reconnects. Returns the last response, which has an
  // `ending`. `timeout` takes the place of the request's.
  absl::StatusOr<v1::FollowJobResponse> Follow(
      v1::FollowJobRequest request, absl::Duration timeout = absl::InfiniteDuration(),
      const std::function<void(const v1::FollowJobResponse&)>& on_news = {}) const;

  absl::StatusOr<v1::ListQueuesResponse> ListQueues() const;
  absl::StatusOr<v1::GetUsageResponse> GetUsage(const v1::GetUsageRequest& request = {}) const;
  // The whole of both files.
  absl::StatusOr<v1::ExportHistoryResponse> ExportHistory(
      const v1::ExportHistoryRequest& request = {}) const;
  absl::StatusOr<v1::ReloadConfigResponse> ReloadConfig() const;

  // Returns the job once it has ended, or as it stands after `timeout`. Calls `on_change` with
  // each state on the way.
  absl::StatusOr<v1::Job> Wait(const std::string& job,
                               absl::Duration timeout = absl::InfiniteDuration(),
                               const std::function<void(const v1::Job&)>& on_change = {}) const;
  // The same for all of a sweep's jobs, oldest first. It looks every second or so.
  absl::StatusOr<std::vector<v1::Job>> WaitForSweep(
      const std::string& sweep, absl::Duration timeout = absl::InfiniteDuration(),
      const std::function<void(const std::vector<v1::Job>&)>& on_look = {}) const;
  // Delivers each chunk once, also across reconnects.
  absl::Status ReadLogs(v1::ReadLogsRequest request,
                        const std::function<void(const v1::LogChunk&)>& on_chunk) const;
  // Delivers what has been reported so far. Not retried once a sample has been delivered.
  absl::Status ReadMetrics(const std::string& job,
                           const std::function<void(const v1::MetricSample&)>& on_sample) const;
  // Never retried: the command ends with its connection.
  absl::StatusOr<std::unique_ptr<ExecSession>> Exec(const v1::ExecStart& start) const;

  absl::Status SetSecret(const std::string& name, std::string_view value) const;
  absl::StatusOr<v1::ListSecretsResponse> ListSecrets() const;
  absl::Status DeleteSecret(const std::string& name) const;

  // Brings as many of the job's files as it can. Of what is in the folder, it replaces only what
  // a fetch wrote. Fetched::Check tells whether that was all.
  absl::StatusOr<Fetched> Fetch(const std::string& job, const fs::path& folder,
                                const FetchOptions& options = {}) const;
  // What Fetch would bring.
  absl::StatusOr<Tree> ListFiles(const std::string& job, int attempt = 0, bool all = false) const;
  // Fetches these of a job's files, and fails as Fetched::Check does.
  absl::Status Download(const Tree& files, const fs::path& folder, bool force = false) const;
  // Gives `work` a Transfer that has the options of `extra`, and retries as this client does.
  absl::Status WithTransfer(const std::function<absl::Status(const Transfer&)>& work,
                            const TransferOptions& extra = {}) const;

 private:
  class ExecCall;
  class Link;

  // Empty if there is no such sweep.
  absl::StatusOr<std::vector<v1::Job>> ListSweep(const std::string& sweep) const;

  std::shared_ptr<Link> link_;
};

}  // namespace muster
