#include "coordinator/services/jobs/earlier_jobs.h"

#include "absl/strings/str_cat.h"
#include "common/rpc/errors.h"
#include "common/status/macros.h"
#include "coordinator/core/spec/sweep.h"

namespace muster {

absl::Status InvalidJob(std::string_view message) {
  return ApiError(v1::ERROR_REASON_INVALID_JOB, message);
}

absl::Status CheckHasFiles(const JobRecord& job) {
  if (!job.collected()) return absl::OkStatus();
  return InvalidJob(absl::StrCat(
      "the files of job ", job.id(),
      " have been deleted, for their age or on request; submit it again from its folder"));
}

absl::Status ResolveAfter(EngineState& state, const Credential& caller, JobRecord& job) {
  std::set<std::string> seen;
  for (const std::string& name : std::exchange(*job.mutable_spec()->mutable_after(), {})) {
    ASSIGN_OR_RETURN(const std::vector<JobRecord> found, state.FindJobs(name, caller.name));
    RETURN_IF_ERROR(CheckOwner(caller, found.front(), "take the files of"));
    for (const JobRecord& earlier : found) {
      if (!seen.insert(earlier.id()).second) continue;
      if (IsFinal(earlier) && earlier.state() != records::JOB_STATE_SUCCEEDED) {
        return InvalidJob(absl::StrCat("`after` names job ", earlier.id(), ", which has ",
                                       Name(StateOf(earlier)), "; resubmit that one first"));
      }
      RETURN_IF_ERROR(CheckHasFiles(earlier));
      job.mutable_spec()->add_after(earlier.id());
      if (!IsFinal(earlier)) job.add_awaited_job_ids(earlier.id());
    }
    if (std::ssize(seen) > kMaxSweepJobs) {
      return InvalidJob(absl::StrCat("`after` may name ", kMaxSweepJobs,
                                     " jobs, those of sweeps included; split the work"));
    }
  }
  return absl::OkStatus();
}

absl::Status ResolveResume(EngineState& state, const Credential& caller, JobRecord& job) {
  if (job.spec().resume_from().empty()) return absl::OkStatus();
  ASSIGN_OR_RETURN(const JobRecord source, state.FindJob(job.spec().resume_from(), caller.name));
  RETURN_IF_ERROR(CheckOwner(caller, source, "resume from"));
  if (!IsFinal(source)) {
    return InvalidJob(absl::StrCat("job ", source.id(), " is still ", Name(StateOf(source)),
                                   "; stop it before another goes on from its checkpoints"));
  }
  RETURN_IF_ERROR(CheckHasFiles(source));
  const bool saves_in_place =
      !source.spec().workdir().path().empty() || source.spec().checkpoint_dir().starts_with('/');
  if (source.checkpoints().committed().empty() && source.checkpoints().folder_trees().empty() &&
      !saves_in_place) {
    return InvalidJob(
        absl::StrCat("job ", source.id(), " saved nothing to resume from; submit it afresh"));
  }
  job.mutable_spec()->set_resume_from(source.id());
  *job.mutable_checkpoints() = source.checkpoints();
  return absl::OkStatus();
}

}  // namespace muster
