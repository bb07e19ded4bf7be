#include "cli/local/private_run.h"

#include "absl/strings/ascii.h"
#include "absl/time/clock.h"
#include "cli/job/fetch.h"
#include "cli/job/follow.h"
#include "cli/job/input.h"
#include "cli/local/local_cluster.h"
#include "cli/local/local_gpus.h"
#include "cli/local/local_runs.h"
#include "cli/terminal/output_lines.h"
#include "common/devices/device.h"
#include "common/jobs/states.h"
#include "common/os/network.h"
#include "common/rpc/time.h"
#include "common/status/macros.h"
#include "common/text/names.h"
#include "common/text/printable.h"

namespace muster::cli {
namespace {

constexpr int kDaemons = 2;
constexpr int kFirstHandedFd = 3;
constexpr std::string_view kLogName = "muster.log";
constexpr std::string_view kFolderPrefix = "muster-run-";

// Checkpoints pass through it, and /tmp is often held in memory.
absl::StatusOr<fs::path> MakeScratchFolder() {
  const char* chosen = std::getenv("TMPDIR");
  for (const char* parent : {chosen, "/var/tmp", "/tmp"}) {
    if (parent == nullptr || *parent == '\0') continue;
    std::string path = fs::absolute(parent) / absl::StrCat(kFolderPrefix, "XXXXXX");
    if (::mkdtemp(path.data()) != nullptr) return path;
  }
  return FileError("make a folder in", "/tmp");
}

absl::StatusOr<LocalCluster> StartDaemons(const fs::path& folder) {
  ASSIGN_OR_RETURN(const Fd log, OpenFile(folder / "daemons.log", O_WRONLY | O_CREAT | O_APPEND));
  LocalClusterOptions options = {
      .folder = folder,
      .coordinator_flags = {"--listen=127.0.0.1:0", "--http=off", "--retention=never"},
      .agents = {{ToValidName(HostName(), "local"),
                  {"--inherit-env", "--no-probe", "--no-confine", "--mix-users",
                   "--cache-dir=" + UserCacheFolder(folder).native()}}},
      .environment = CurrentEnvironment(),
      .log_fd = log.get()};
  std::erase_if(options.environment, [](const auto& variable) {
    return variable.first.starts_with("MUSTER_AGENT_") ||
           variable.first.starts_with("MUSTER_COORDINATOR_");
  });
  absl::StatusOr<LocalCluster> cluster = LocalCluster::Start(options);
  if (cluster.ok()) return cluster;
  const std::string said = ReadFile(folder / "daemons.log", kMiB).value_or("");
  return absl::AbortedError(absl::StrCat(cluster.status().message(), said.empty() ? "" : ":\n",
                                         absl::StripAsciiWhitespace(said)));
}

// As after a typo. A script may save in its own folder unseen, so the time counts too.
bool IsFalseStart(const v1::Job& job) {
  return StateOf(job) == JobState::kFailed && job.checkpoint().empty() && !job.attempts().empty() &&
         FromProto(job.attempts().rbegin()->end_time()) - FromProto(job.submit_time()) <
             absl::Minutes(1);
}

std::string NameGiven(const JobArguments& arguments) {
  std::string name;
  for (const v1::Override& given : arguments.overrides) {
    if (given.path_size() == 1 && given.path(0) == "name") name = given.value();
  }
  return name;
}

// Its folder is deleted with it, unless that holds the only copy of a job's files, or a job that
// can be resumed.
class PrivateCluster {
 public:
  PrivateCluster() = default;
  PrivateCluster(const fs::path& folder, LocalCluster daemons)
      : folder_(folder), daemons_(std::move(daemons)) {}

  ~PrivateCluster() {
    daemons_.reset();
    std::error_code ignored;
    for (const auto& agent : fs::directory_iterator(folder_ / "agents", ignored)) {
      holds_work_ |= fs::exists(agent.path() / "unsaved", ignored);
    }
    if (!holds_work_ && can_resume_) {
      KeepRun(folder_, is_false_start_);
      return;
    }
    if (!can_resume_ && !folder_.empty()) UnlistRun(folder_);
    if (!holds_work_) {
      RemoveAll(folder_);
      return;
    }
    Say(absl::StrCat("the job's files are kept in ", Printable(folder_.native()),
                     "; `muster up --agents 0 --dir` opens that cluster for `muster fetch`"));
  }

  absl::Status Start() {
    ASSIGN_OR_RETURN(folder_, MakeScratchFolder());
    return Open();
  }

  // Starts the cluster of the run that TakeLastRun picks, and returns the id of its job.
  absl::StatusOr<std::string> Reopen(std::string_view name) {
    ASSIGN_OR_RETURN(folder_, MakeScratchFolder());
    const std::optional<LocalRun> run = TakeLastRun(folder_, name);
    if (!run) {
      return absl::InvalidArgumentError(
          "nothing to resume: no private run of this folder was stopped or failed; leave out "
          "--resume to start afresh");
    }
    if (run->folder != folder_) RemoveAll(std::exchange(folder_, run->folder));
    can_resume_ = true;
    is_false_start_ = run->is_false_start;
    RETURN_IF_ERROR(Open());
    return run->job_id;
  }

  void NoteSubmitted(const v1::Job& job) {
    holds_work_ = true;
    can_resume_ = !job.has_sweep();
    if (can_resume_) ListRun({folder_, job.id(), job.name()});
  }

  // Once the job's files have been fetched.
  void NoteEnded(const v1::Job& job) {
    const bool has_run = !job.attempts().empty() || !job.spec().resume_from().empty();
    can_resume_ = !job.has_sweep() && has_run && StateOf(job) != JobState::kSucceeded;
    // A failure after a resume leaves the run worth what it was.
    is_false_start_ = IsFalseStart(job) && (job.spec().resume_from().empty() || is_false_start_);
  }

  // Nothing restarts these daemons, so there is no point in waiting for one.
  absl::StatusOr<Client> Connect() const {
    return Client::FromConfig(config(), {.reconnect_patience = absl::Seconds(5)});
  }

  fs::path config() const { return folder_ / "admin.yaml"; }
  std::vector<int> Descriptors() const { return daemons_->Descriptors(); }
  bool can_resume() const { return can_resume_; }
  void set_holds_work(bool holds_work) { holds_work_ = holds_work; }

 private:
  absl::Status Open() {
    ASSIGN_OR_RETURN(LocalCluster daemons, StartDaemons(folder_));
    daemons_.emplace(std::move(daemons));
    return absl::OkStatus();
  }

  fs::path folder_;
  std::optional<LocalCluster> daemons_;
  bool holds_work_ = false;
  bool can_resume_ = false;
  bool is_false_start_ = false;
};

// No other node will come, so what would be a wait on a cluster has to be a refusal here.
absl::StatusOr<v1::Node> AwaitNode(const Client& client, const v1::JobSpec& spec) {
  for (;; absl::SleepFor(absl::Milliseconds(10))) {
    ASSIGN_OR_RETURN(const v1::ListNodesResponse list, client.ListNodes());
    const v1::Node& node = list.nodes(0);
    if (StateOf(node) != NodeState::kReady) {
      return ApiError(v1::ERROR_REASON_NO_CAPABLE_NODE,
                      "this machine is unhealthy; `muster doctor` tells more");
    }
    const bool may_use_torch = !spec.has_trainer() && std::ranges::any_of(node.devices(), IsGpu);
    if (!node.pythons_pending() ||
        !(may_use_torch || spec.has_requirements() || !spec.python_env().empty())) {
      return node;
    }
  }
}

// So that they are masked here too.
absl::Status StoreCallersSecrets(const Client& client, const v1::JobSpec& spec) {
  for (const std::string& name : spec.secrets()) {
    const char* value = std::getenv(name.c_str());
    if (value == nullptr || *value == '\0') {
      return absl::InvalidArgumentError(absl::StrCat(
          "with no cluster, the secret ", name, " comes from your variable of that name; set it"));
    }
    RETURN_IF_ERROR(client.SetSecret(name, value));
  }
  return absl::OkStatus();
}

enum class Purpose { kPlan, kRun };

absl::StatusOr<v1::JobSpec> PrepareForThisMachine(const Client& client, v1::ParseJobRequest request,
                                                  const JobArguments& arguments, Purpose purpose) {
  if (arguments.wait_for_hardware) {
    return absl::InvalidArgumentError(
        "--wait-for-hardware needs a cluster that nodes can join; set MUSTER_CONFIG");
  }
  request.set_implies_gpus(true);
  ASSIGN_OR_RETURN(JobInput input, ParseJob(client, request, arguments, Runs::kHere));
  if (!input.spec.after().empty() || !input.spec.resume_from().empty()) {
    return absl::InvalidArgumentError(
        absl::StrCat(input.spec.after().empty() ? "`resume_from`" : "`after`",
                     " needs a cluster that knows the earlier job; start one with `muster up`"));
  }
  RETURN_IF_ERROR(StoreCallersSecrets(client, input.spec));
  ASSIGN_OR_RETURN(const v1::Node node, AwaitNode(client, input.spec));
  if (!input.spec.has_sweep()) return SpecForThisMachine(std::move(input), node);
  // In place, a sweep's jobs would overwrite each other's results.
  Say("each of the sweep's jobs works in its own copy of the workdir");
  ChooseDefaultGpus(node, input.spec);
  if (purpose == Purpose::kRun) return UploadFiles(client, std::move(input));
  RETURN_IF_ERROR(CheckFiles(client, input));
  return std::move(input.spec);
}

// A job file or a command describes the job anew. Other flags change the earlier one.
absl::StatusOr<v1::JobSpec> PrepareToResume(const Client& client, v1::ParseJobRequest request,
                                            const JobArguments& arguments, const std::string& id) {
  ASSIGN_OR_RETURN(v1::Job earlier, client.Get(id));
  if (!HasEnded(earlier)) {  // Its `muster run` was killed.
    RETURN_IF_ERROR(client.Stop(id).status());
    ASSIGN_OR_RETURN(earlier, client.Wait(id));
  }
  v1::JobSpec spec;
  if (!arguments.file.empty() || !arguments.command.empty()) {
    ASSIGN_OR_RETURN(spec, PrepareForThisMachine(client, request, arguments, Purpose::kRun));
  } else {
    request.set_base_job(id);
    request.set_resume(true);
    ASSIGN_OR_RETURN(const v1::ParseJobResponse parsed, client.Parse(request));
    if (!arguments.workdir.empty() || !parsed.workdir().empty() || !parsed.inputs().empty()) {
      return absl::InvalidArgumentError(
          "to resume with another workdir or other inputs, give the job file or the command too");
    }
    spec = parsed.spec();
    RETURN_IF_ERROR(StoreCallersSecrets(client, spec));
    RETURN_IF_ERROR(AwaitNode(client, spec).status());
  }
  if (spec.has_sweep()) return absl::InvalidArgumentError("a sweep cannot resume a private run");
  spec.set_resume_from(id);
  Say(absl::StrCat("going on with the private run ", Title(earlier)));
  return spec;
}

Result HandOver(const PrivateCluster& cluster, const v1::Job& job) {
  SpawnOptions finisher = {.command = {SiblingProgram("muster"), kFinishCommand, "--config",
                                       cluster.config(), SubmittedId(job)},
                           .environment = CurrentEnvironment(),
                           .descriptors = std::vector<int>(kFirstHandedFd, -1)};
  for (const int fd : cluster.Descriptors()) finisher.descriptors.push_back(fd);
  RETURN_IF_ERROR(Spawn(finisher).status());
  const fs::path folder = DefaultFetchFolder(job);
  Say(absl::StrCat("detached; the output and files will be in ",
                   (job.has_sweep() ? folder.parent_path() : folder).native(), ". Until then,\n  ",
                   HowToFollow(job, "muster --config " + ShellWord(cluster.config().native()))));
  return 0;
}

absl::Status RecordOutput(const Client& client, const v1::Job& job) {
  const fs::path path = DefaultFetchFolder(job) / kLogName;
  RETURN_IF_ERROR(MakeFolders(path.parent_path()));
  ASSIGN_OR_RETURN(const Fd file, OpenFile(path, O_WRONLY | O_CREAT | O_TRUNC, 0666));
  v1::ReadLogsRequest request;
  request.set_job(job.id());
  request.set_follow(true);
  OutputLines lines({});
  absl::Status written;
  RETURN_IF_ERROR(client.ReadLogs(request, [&](const v1::LogChunk& chunk) {
    written.Update(WriteAll(file, lines.Add(chunk, absl::Now()), path));
  }));
  ASSIGN_OR_RETURN(const v1::FollowJobResponse last, AwaitEnding(client, job.id()));
  written.Update(WriteAll(file, lines.Flush() + "muster: " + last.summary() + "\n", path));
  return written;
}

}  // namespace

Result RunPrivately(const JobArguments& arguments, bool resumes) {
  v1::ParseJobRequest request;
  if (!resumes || !arguments.file.empty() || !arguments.command.empty() ||
      !arguments.overrides.empty()) {
    ASSIGN_OR_RETURN(request, ReadJobRequest(arguments));
  }
  const Interrupts interrupts;
  PrivateCluster cluster;
  std::string earlier;
  if (resumes) {
    ASSIGN_OR_RETURN(earlier, cluster.Reopen(NameGiven(arguments)));
  } else {
    RETURN_IF_ERROR(cluster.Start());
  }
  ASSIGN_OR_RETURN(const Client client, cluster.Connect());
  ASSIGN_OR_RETURN(const v1::JobSpec spec,
                   resumes ? PrepareToResume(client, request, arguments, earlier)
                           : PrepareForThisMachine(client, request, arguments, Purpose::kRun));
  if (!resumes) Say("no cluster is configured, so this job gets a private one on this machine");
  ASSIGN_OR_RETURN(const v1::SubmitJobResponse submitted, client.Submit(spec));
  for (const std::string& note : submitted.notes()) Say(note);
  cluster.NoteSubmitted(submitted.job());
  const auto on_detach = [&] { return ExitCodeOf(HandOver(cluster, submitted.job())); };
  const auto on_waiting = [&](const std::string& id) {
    const absl::StatusOr<v1::Job> job = client.Get(id);
    const absl::StatusOr<v1::ListNodesResponse> list = client.ListNodes();
    if (!job.ok() || !list.ok() || !LacksWorkingGpus(list->nodes(0), job->spec())) return;
    Say("too few of this machine's GPUs work, and the job has nowhere else to go");
    client.Stop(id).IgnoreError();
  };
  ASSIGN_OR_RETURN(const Followed followed, Follow(client, submitted.job(), interrupts,
                                                   {on_detach, on_waiting, /*is_private=*/true}));
  ASSIGN_OR_RETURN(const std::vector<v1::Job> jobs, client.FindJobs(SubmittedId(submitted.job())));
  for (const v1::Job& job : jobs) {
    const fs::path folder = DefaultFetchFolder(job);
    if (job.attempts().empty()) continue;
    if (job.has_sweep() || followed.output_was_lost) {
      RETURN_IF_ERROR(RecordOutput(client, job));
      Say("the whole output is in " + (folder / kLogName).native());
    }
    RETURN_IF_ERROR(FetchFiles(client, job, folder).status());
  }
  cluster.set_holds_work(false);
  const v1::Job& ended = jobs.front();
  cluster.NoteEnded(ended);
  if (cluster.can_resume() &&
      (StateOf(ended) == JobState::kStopped || !ended.checkpoint().empty())) {
    Say("`muster run --resume` in this folder goes on with it");
  }
  return followed.exit_code;
}

absl::StatusOr<v1::PlanJobResponse> PlanPrivately(const JobArguments& arguments) {
  ASSIGN_OR_RETURN(const v1::ParseJobRequest request, ReadJobRequest(arguments));
  PrivateCluster cluster;
  RETURN_IF_ERROR(cluster.Start());
  ASSIGN_OR_RETURN(const Client client, cluster.Connect());
  ASSIGN_OR_RETURN(const v1::JobSpec spec,
                   PrepareForThisMachine(client, request, arguments, Purpose::kPlan));
  Say("no cluster is configured, so this is the plan for a private one on this machine");
  return client.Plan(spec, /*wait_for_hardware=*/false, ThisUser());
}

Result FinishPrivateRun(const std::string& job_or_sweep, const ClusterConfig& config) {
  const fs::path folder = fs::path(config.file).parent_path();
  // The folder is deleted in the end, so it must be one of a private run.
  if (!folder.filename().native().starts_with(kFolderPrefix) ||
      ::fcntl(kFirstHandedFd + 2 * kDaemons - 1, F_GETFD) < 0) {
    return absl::InvalidArgumentError("only `muster run` starts this command");
  }
  PrivateCluster cluster(folder, LocalCluster::TakeOver(kFirstHandedFd, kDaemons));
  cluster.set_holds_work(true);
  ASSIGN_OR_RETURN(const Client client, cluster.Connect());
  ASSIGN_OR_RETURN(const std::vector<v1::Job> jobs, client.FindJobs(job_or_sweep));
  absl::Status recorded;
  for (const v1::Job& job : jobs) {
    recorded.Update(RecordOutput(client, job));
    ASSIGN_OR_RETURN(const v1::Job ended, client.Wait(job.id()));
    cluster.NoteEnded(ended);
    RETURN_IF_ERROR(FetchFiles(client, job, DefaultFetchFolder(job)).status());
  }
  cluster.set_holds_work(!recorded.ok());
  return 0;
}

}  // namespace muster::cli
