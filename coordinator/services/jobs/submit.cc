#include "coordinator/services/jobs/submit.h"

#include "absl/strings/str_cat.h"
#include "common/files/digest.h"
#include "common/jobs/bucket_url.h"
#include "common/jobs/launch.h"
#include "common/rpc/errors.h"
#include "common/status/macros.h"
#include "common/text/printable.h"
#include "common/text/units.h"
#include "common/text/words.h"
#include "coordinator/core/describe/plans.h"
#include "coordinator/core/jobs/adaptation.h"
#include "coordinator/core/nodes/bad_node_detector.h"
#include "coordinator/core/scheduling/admission.h"
#include "coordinator/core/scheduling/hardware.h"
#include "coordinator/core/scheduling/job_info.h"
#include "coordinator/core/spec/job_file.h"
#include "coordinator/core/spec/sweep.h"
#include "coordinator/core/spec/trainer.h"
#include "coordinator/services/jobs/earlier_jobs.h"

namespace muster {
namespace {

constexpr size_t kMaxRequestIdBytes = 128;
constexpr int kPathPatienceMs = 2000;

std::string RequestDigest(v1::JobSpec spec) {
  spec.clear_trainer_findings();  // The hub may be in reach for only one of two tries.
  return DigestOfSpec(std::move(spec));
}

absl::Status CheckIsUploaded(const Backend& backend, const Credential& caller,
                             const std::string& digest, const std::string& under) {
  if (digest.empty()) return absl::OkStatus();
  RETURN_IF_ERROR(backend.permits.Check(caller, std::vector{digest}));
  ASSIGN_OR_RETURN(const Tree tree, backend.blobs.LoadTree(digest));
  RETURN_IF_ERROR(backend.permits.Check(caller, tree));
  RETURN_IF_ERROR(backend.blobs.ClaimTree(digest, tree));
  for (const auto& [path, entry] : tree) {
    if (!IsUnder(path, under)) {
      return InvalidJob(absl::StrCat("the input ", Quoted(under), " holds ", Quoted(path)));
    }
  }
  return absl::OkStatus();
}

// The clients check the inputs that they send themselves.
absl::Status CheckBucketInputsHaveRoom(const Backend& backend, const v1::JobSpec& spec) {
  if (!HasBucketInputs(spec) || spec.workdir().tree().empty()) return absl::OkStatus();
  ASSIGN_OR_RETURN(const Tree code, backend.blobs.LoadTree(spec.workdir().tree()));
  const SweepGrid grid(spec);
  for (int i = 0; i < grid.size(); ++i) {
    const SweepPoint point = grid.At(i);
    for (const v1::Input& input : point.spec.inputs()) {
      if (input.url().empty() || !Collides(code, input.path())) continue;
      return InvalidJob(absl::StrCat("the input ", input.url(), " would appear as ",
                                     Quoted(input.path()),
                                     " in the workdir, and collide with its own; rename that one, "
                                     "or name it in .musterignore"));
    }
  }
  return absl::OkStatus();
}

// So that a path which no node has is refused at once. A node that is slow to answer may have it.
void AwaitAnswersAboutPaths(Engine& engine, const v1::JobSpec& spec) {
  const std::vector<std::string> paths = PathsNeededBy(spec);
  if (paths.empty()) return;
  const auto ask = [&](EngineState& state, absl::Time now) {
    state.cluster.paths().AskAfresh(paths, now);
    return absl::OkStatus();
  };
  engine.Write(ask).IgnoreError();
  const auto is_answered = [&](EngineState& state) {
    return state.cluster.paths().HasAnswersFor(paths);
  };
  for (int waited_ms = 0; waited_ms < kPathPatienceMs && !engine.Read(is_answered);
       waited_ms += 2) {
    absl::SleepFor(absl::Milliseconds(2));
  }
}

absl::Status OverLimit(std::string_view what, std::string_view key) {
  return ApiError(v1::ERROR_REASON_LIMIT_REACHED,
                  absl::StrCat(what, ", or ask the operator to raise `limits.", key, "`"));
}

absl::Status CheckSize(const UserLimits& limits, const v1::JobSpec& spec) {
  if (std::cmp_less_equal(spec.ByteSizeLong(), limits.spec_bytes)) return absl::OkStatus();
  return OverLimit(absl::StrCat("a job's description may have ", FormatBytes(limits.spec_bytes),
                                "; move long texts into files"),
                   "spec_size");
}

// For a plain user.
absl::Status CheckLimits(const Cluster& cluster, const std::string& user, const v1::JobSpec& spec) {
  const UserLimits& limits = cluster.options().limits;
  RETURN_IF_ERROR(CheckSize(limits, spec));
  const SweepGrid grid(spec);
  if (grid.size() > limits.sweep_jobs) {
    return OverLimit(absl::StrCat("a sweep may have ", Count(limits.sweep_jobs, "job"),
                                  ", and this has ", grid.size(), "; split it"),
                     "sweep_jobs");
  }
  if (cluster.jobs().WouldExceed(user, grid.size(), limits.pending_jobs)) {
    return OverLimit(absl::StrCat("a user may have ", Count(limits.pending_jobs, "pending job"),
                                  "; wait for some to start, stop some"),
                     "pending_jobs");
  }
  // What is filled in counts too.
  for (int i = 0; spec.has_sweep() && i < grid.size(); ++i) {
    RETURN_IF_ERROR(CheckSize(limits, grid.At(i).spec));
  }
  return absl::OkStatus();
}

// What `after` and `resume_from` have brought in, each of a sweep's jobs would get.
absl::Status CheckInherited(const JobRecord& common, int jobs) {
  if (common.spec().after_size() > kMaxSweepJobs) {
    return InvalidField({"after", "comes to more than the limit of 1000 jobs"});
  }
  if (jobs > 1 && jobs * common.checkpoints().ByteSizeLong() > kMaxSweepBytes) {
    return InvalidField(
        {"sweep",
         "resumes from more than the limit of 32 MiB of checkpoint records in all; split it"});
  }
  return absl::OkStatus();
}

struct NewJobs {
  std::vector<JobRecord> jobs;  // Without ids.
  int count = 0;
  std::set<std::string> notes;
};

enum class Keep { kFirst, kAll };

// For a valid spec: its job, or its sweep's. All are judged, whichever are kept.
absl::StatusOr<NewJobs> AdmitAll(EngineState& state, const Vault& vault, const Credential& caller,
                                 const v1::JobSpec& spec, bool wait_for_hardware, Keep keep) {
  const ClusterOptions& options = state.cluster.options();
  for (const std::string& name : spec.secrets()) {
    RETURN_IF_ERROR(RevealSecret(state.store, vault, caller.name, name).status());
  }
  if (caller.role != Role::kAdmin) RETURN_IF_ERROR(CheckLimits(state.cluster, caller.name, spec));
  JobRecord common;
  common.set_owner(caller.name);
  common.set_owners_first_job(caller.first_job);
  common.set_account(caller.account);
  common.set_by_plain_user(caller.role != Role::kAdmin);
  *common.mutable_spec() = spec;
  ASSIGN_OR_RETURN(const std::vector<std::string> notes, ChooseQueue(common, options.policy));
  RETURN_IF_ERROR(ResolveAfter(state, caller, common));
  RETURN_IF_ERROR(ResolveResume(state, caller, common));
  const SweepGrid grid(common.spec());
  RETURN_IF_ERROR(CheckInherited(common, grid.size()));
  common.clear_spec();
  if (spec.has_sweep()) {
    v1::SweepMembership& sweep = *common.mutable_sweep();
    sweep.set_id("s-" + RandomHex(6));
    sweep.set_name(spec.name().empty() ? DefaultName(spec) : spec.name());
    sweep.set_max_running(spec.sweep().max_running());
  }
  NewJobs result = {.count = grid.size(), .notes = {notes.begin(), notes.end()}};
  for (int i = 0; i < grid.size(); ++i) {
    SweepPoint point = grid.At(i);
    if (spec.has_sweep()) {
      point.spec.set_name(absl::StrCat(common.sweep().name().substr(0, 120), "-", i + 1));
    }
    if (const auto problem = ApplyTrustedModels(options.trusted_models, point.spec)) {
      return InvalidField(*problem);
    }
    ASSIGN_OR_RETURN(Admitted admitted, Admit(std::move(point.spec), state.cluster.nodes().fleet(),
                                              options, wait_for_hardware));
    result.notes.insert(admitted.notes.begin(), admitted.notes.end());
    if (i > 0 && keep == Keep::kFirst) continue;
    JobRecord& job = result.jobs.emplace_back(common);
    *job.mutable_spec() = std::move(admitted.spec);
    if (spec.has_sweep()) {
      job.mutable_sweep()->mutable_values()->insert(point.values.begin(), point.values.end());
    }
  }
  return result;
}

// The spec that a resubmitted job starts from.
absl::StatusOr<v1::JobSpec> SpecToRepeat(const JobRecord& job, bool resume) {
  RETURN_IF_ERROR(CheckHasFiles(job));
  v1::JobSpec spec = job.spec();
  UndoChoices(spec);
  if (!resume) return spec;
  spec.set_resume_from(job.id());
  // As for another attempt of the same job.
  spec.clear_precision();
  spec.mutable_script_findings()->set_default_precision(
      job.spec().script_findings().default_precision());
  for (const Precision precision : ShapeOf(job).precisions) spec.add_precision(Name(precision));
  return spec;
}

// A restored cluster has its jobs, but not the record of who uploaded what.
void GrantFilesOf(const Backend& backend, const Credential& caller, const v1::JobSpec& spec) {
  const auto grant = [&](const std::string& digest) {
    if (digest.empty()) return;
    const absl::StatusOr<Tree> tree = backend.blobs.LoadTree(digest);
    if (tree.ok()) backend.permits.Grant(caller, *tree, digest);
  };
  grant(spec.workdir().tree());
  for (const v1::Input& input : spec.inputs()) grant(input.tree());
}

absl::StatusOr<std::optional<JobRecord>> FindEarlier(EngineState& state, const JobRecord& job) {
  if (job.request_id().empty()) return std::nullopt;
  if (const JobRecord* earlier = state.cluster.jobs().FindRequest(job.owner(), job.request_id())) {
    return *earlier;
  }
  return state.store.FindRequest(job.owner(), job.request_id());
}

// Random, so that a store that was set back in time does not hand out an id again.
absl::StatusOr<std::string> UnusedJobId(EngineState& state) {
  for (;;) {
    std::string id = "j-" + RandomHex(4);
    ASSIGN_OR_RETURN(const std::optional<JobRecord> stored, state.store.FindJob(id));
    if (!stored && state.cluster.FindJob(id) == nullptr) return id;
  }
}

}  // namespace

absl::StatusOr<v1::ParseJobResponse> ParseJob(const Backend& backend, const Credential& caller,
                                              const v1::ParseJobRequest& request) {
  if (request.base_job().empty()) return ParseJobFile(request);
  ASSIGN_OR_RETURN(const JobRecord job, backend.FindOwnJob(caller, request.base_job(), "resubmit"));
  ASSIGN_OR_RETURN(const v1::JobSpec base, SpecToRepeat(job, request.resume()));
  if (caller.role == Role::kUser) GrantFilesOf(backend, caller, base);
  ASSIGN_OR_RETURN(v1::ParseJobResponse parsed, ParseJobFile(request, base));
  DropStaleFindings(base, *parsed.mutable_spec());
  return parsed;
}

absl::StatusOr<v1::PlanJobResponse> PlanJob(const Backend& backend, const Credential& caller,
                                            const v1::PlanJobRequest& request) {
  RETURN_IF_ERROR(CheckSpec(request.spec()));
  AwaitAnswersAboutPaths(backend.engine, request.spec());
  return backend.engine.Read([&](EngineState& state) -> absl::StatusOr<v1::PlanJobResponse> {
    ASSIGN_OR_RETURN(const NewJobs admitted, AdmitAll(state, backend.vault, caller, request.spec(),
                                                      request.wait_for_hardware(), Keep::kFirst));
    if (request.check_only()) return v1::PlanJobResponse();
    const JobRecord& first = admitted.jobs.front();
    v1::PlanJobResponse plan = PlanFor(state.cluster, first);
    plan.mutable_notes()->Add(admitted.notes.begin(), admitted.notes.end());
    plan.add_notes(ResumeNote(first));
    if (first.has_sweep()) {
      plan.add_notes(
          absl::StrCat("this is for the first of the sweep's ", admitted.count, " jobs"));
    }
    return plan;
  });
}

absl::Status SubmitJob(const Backend& backend, const grpc::ServerContext& call,
                       const v1::SubmitJobRequest& request, v1::SubmitJobResponse& response) {
  if (request.request_id().size() > kMaxRequestIdBytes) {
    return InvalidRequest(absl::StrCat("request_id is longer than ", kMaxRequestIdBytes, " bytes"));
  }
  const v1::JobSpec& spec = request.spec();
  RETURN_IF_ERROR(CheckSpec(spec));
  const Credential submitter = backend.credentials.CallerOf(call);
  RETURN_IF_ERROR(CheckIsUploaded(backend, submitter, spec.workdir().tree(), "."));
  for (const v1::Input& input : spec.inputs()) {
    RETURN_IF_ERROR(CheckIsUploaded(backend, submitter, input.tree(), input.path()));
  }
  RETURN_IF_ERROR(CheckBucketInputsHaveRoom(backend, spec));
  AwaitAnswersAboutPaths(backend.engine, spec);
  JobRecord job;
  job.set_owner(submitter.name);
  job.set_request_id(request.request_id());
  job.set_request_digest(RequestDigest(request.spec()));
  const absl::Status room = backend.shares.CheckSubmit(submitter.name);

  const auto enqueue = [&](EngineState& state, const Credential& caller,
                           absl::Time now) -> absl::Status {
    ASSIGN_OR_RETURN(const std::optional<JobRecord> earlier, FindEarlier(state, job));
    if (earlier) {
      RETURN_IF_ERROR(CheckOwner(caller, *earlier, "repeat the request of"));
      job.set_id(earlier->id());
      if (earlier->request_digest() == job.request_digest()) return absl::OkStatus();
      return ApiError(v1::ERROR_REASON_REQUEST_ID_REUSED,
                      absl::StrCat("the request id ", Quoted(job.request_id()), " belongs to job ",
                                   job.id(), ", which differs from this one; use a new id"));
    }
    RETURN_IF_ERROR(room);
    ASSIGN_OR_RETURN(NewJobs admitted, AdmitAll(state, backend.vault, caller, spec,
                                                request.wait_for_hardware(), Keep::kAll));
    // The first job stands for the request.
    admitted.jobs.front().MergeFrom(job);
    response.mutable_notes()->Add(admitted.notes.begin(), admitted.notes.end());
    // A private run has no other job to give way to.
    if (spec.workdir().path().empty()) response.add_notes(ResumeNote(admitted.jobs.front()));
    for (JobRecord& record : admitted.jobs) {
      ASSIGN_OR_RETURN(*record.mutable_id(), UnusedJobId(state));
      if (job.id().empty()) job.set_id(record.id());
      if (record.has_sweep()) response.add_sweep_job_ids(record.id());
      state.store.Audit({now, caller.name, "job.submit", record.id(), record.spec().name()});
      state.cluster.Submit(std::move(record), now);
    }
    return absl::OkStatus();
  };
  const auto answer = [&](EngineState& state, JobViewer& viewer) -> absl::Status {
    ASSIGN_OR_RETURN(const JobRecord queued, state.FindJob(job.id()));
    *response.mutable_job() = viewer.View(queued);
    // Only a repeated request has yet to list them.
    if (!queued.has_sweep() || !response.sweep_job_ids().empty()) return absl::OkStatus();
    ASSIGN_OR_RETURN(const std::vector<JobRecord> members, state.FindJobs(queued.sweep().id()));
    for (const JobRecord& member : members) response.add_sweep_job_ids(member.id());
    return absl::OkStatus();
  };
  return backend.Write(call, enqueue, answer);
}

}  // namespace muster
