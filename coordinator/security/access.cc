#include "coordinator/security/access.h"

#include "absl/strings/str_cat.h"
#include "coordinator/core/describe/privacy.h"
#include "coordinator/scheduler/explain/explain.h"

namespace muster {
namespace {

using Roles = std::vector<Role>;

const Roles kAdmins = {Role::kAdmin};
const Roles kOwners = {Role::kAdmin, Role::kUser};
const Roles kReaders = {Role::kAdmin, Role::kUser, Role::kViewer};
const Roles kAgents = {Role::kAgent};
const Roles kMovers = {Role::kAdmin, Role::kUser, Role::kAgent};  // Of files.

struct Permission {
  std::string_view methods;  // One method, or with a final slash all of a service's.
  Roles roles;
};

// A method that is missing here can be called by nobody.
const Permission kPermissions[] = {
    {"/muster.v1.JobService/", kOwners},
    {"/muster.v1.JobService/GetJob", kReaders},
    {"/muster.v1.JobService/ListJobs", kReaders},
    {"/muster.v1.JobService/WatchJob", kReaders},
    {"/muster.v1.JobService/ExplainJob", kReaders},
    {"/muster.v1.JobService/ShowJobs", kReaders},
    {"/muster.v1.JobService/ShowStatus", kReaders},
    {"/muster.v1.JobService/FollowJob", kReaders},
    {"/muster.v1.NodeService/ListNodes", kReaders},
    {"/muster.v1.NodeService/DrainNode", kAdmins},
    {"/muster.v1.SecretService/", kOwners},
    {"/muster.v1.SharingService/ListQueues", kReaders},
    {"/muster.v1.SharingService/GetUsage", kReaders},
    {"/muster.v1.SharingService/ExportHistory", kAdmins},
    {"/muster.v1.SharingService/ReloadConfig", kAdmins},
    {"/muster.v1.UserService/", kAdmins},
    {"/muster.v1.UserService/GetCaller", kReaders},
    {"/muster.v1.DashboardService/", kReaders},
    {"/muster.v1.BackupService/", kAdmins},
    {"/muster.v1.BlobService/FollowUpload", kAgents},
    {"/muster.v1.BlobService/FindMissingBlobs", kMovers},
    {"/muster.v1.BlobService/UploadBlobs", kMovers},
    {"/muster.v1.BlobService/DownloadBlobs", kMovers},
    {"/muster.v1.BlobService/DescribeStorage", kMovers},
    {"/muster.v1.BlobService/SignDownloads", kMovers},
    {"/muster.v1.BlobService/SignUpload", kMovers},
    {"/muster.v1.BlobService/FinishUploads", kMovers},
    {"/muster.v1.AgentService/Join", {Role::kJoin}},
    {"/muster.v1.AgentService/Sync", kAgents},
    {"/muster.v1.AgentService/AppendLog", kAgents},
    {"/muster.v1.AgentService/GetSupplies", kAgents},
    {"/muster.v1.AgentService/DeliverFiles", kAgents},
    {"/muster.v1.AgentService/ServeExec", kAgents},
    {"/grpc.health.v1.Health/",
     {Role::kAdmin, Role::kUser, Role::kViewer, Role::kJoin, Role::kAgent}},
    {"/grpc.reflection.v1.ServerReflection/", kReaders},
    {"/grpc.reflection.v1alpha.ServerReflection/", kReaders},
};

bool MayActFor(const Credential& caller, const JobRecord& job) {
  return caller.role == Role::kAdmin || (caller.role == Role::kUser && IsOwner(caller, job));
}

// By what is kept, so that a new field is private until it is named here.
v1::JobSpec PublicPartOf(const v1::JobSpec& spec) {
  v1::JobSpec shown;
  shown.set_name(spec.name());
  shown.set_queue(spec.queue());
  shown.set_priority(spec.priority());
  shown.set_restarts(spec.restarts());
  *shown.mutable_precision() = spec.precision();
  *shown.mutable_resources() = spec.resources();
  *shown.mutable_tags() = spec.tags();
  if (spec.has_time_limit()) *shown.mutable_time_limit() = spec.time_limit();
  if (spec.has_preemptible()) shown.set_preemptible(spec.preemptible());
  return shown;
}

}  // namespace

bool MayCall(Role role, std::string_view method) {
  const std::string_view service = method.substr(0, method.rfind('/') + 1);
  return std::ranges::any_of(kPermissions, [&](const Permission& permission) {
    return (permission.methods == method || permission.methods == service) &&
           std::ranges::count(permission.roles, role) > 0;
  });
}

bool IsOwner(const Credential& user, const JobRecord& job) {
  return user.name == job.owner() && job.sequence() >= user.first_job;
}

absl::Status CheckOwner(const Credential& caller, const JobRecord& job, std::string_view verb) {
  if (MayActFor(caller, job)) return absl::OkStatus();
  if (caller.name == job.owner() && !IsOwner(caller, job)) {
    return absl::PermissionDeniedError(absl::StrCat("only an admin may ", verb, " job ", job.id(),
                                                    ", which an earlier user of your name made"));
  }
  return absl::PermissionDeniedError(
      absl::StrCat("only its owner, ", job.owner(), ", or an admin may ", verb, " job ", job.id()));
}

void HidePrivateParts(const Credential& caller, const JobRecord& record, v1::Explanation& why) {
  if (MayActFor(caller, record) || !HasPrivateNeeds(record.spec())) return;
  why.set_summary(PrivateWaitNotice(record));
  why.clear_hint();
  for (v1::Obstacle& obstacle : *why.mutable_obstacles()) {
    const auto is = [&](ObstacleKind cause) { return obstacle.cause() == Name(cause); };
    using enum ObstacleKind;
    if (is(kSoftware) || is(kGpuMemory)) obstacle.set_reason("does not suit the job");
    if (is(kUnavailable)) obstacle.set_reason("is not available");
  }
}

void HidePrivateParts(const Credential& caller, const JobRecord& record, v1::Job& job) {
  if (MayActFor(caller, record)) return;
  // The words about a failure quote the job's output.
  const std::string hidden = PrivateWaitNotice(record);
  const auto hide_cause = [&](v1::RootCause& cause) {
    cause.set_message(hidden);
    cause.clear_output();
    cause.clear_next_step();
  };
  *job.mutable_spec() = PublicPartOf(job.spec());
  if (job.has_sweep()) job.mutable_sweep()->clear_values();
  if (job.has_progress()) job.mutable_progress()->clear_metrics();
  if (job.has_root_cause()) hide_cause(*job.mutable_root_cause());
  const bool is_public = StateOf(job) == JobState::kPending && !HasPrivateNeeds(record.spec());
  if (!is_public && !job.state_reason().empty()) job.set_state_reason(hidden);
  job.clear_checkpoint();
  job.clear_delivered_to();
  for (v1::TimelineEvent& event : *job.mutable_timeline()) event.set_description(event.kind());
  for (v1::Attempt& attempt : *job.mutable_attempts()) {
    if (attempt.has_root_cause()) hide_cause(*attempt.mutable_root_cause());
    attempt.clear_reason();
    attempt.clear_warnings();
  }
}

}  // namespace muster
