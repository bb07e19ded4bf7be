#include "cli/job/submit.h"

namespace muster::cli {

absl::Status BlamingTheJob(const absl::Status& status) {
  const v1::ErrorReason reason = ErrorInfoOf(status).reason();
  if (reason == v1::ERROR_REASON_SECRET_NOT_FOUND || reason == v1::ERROR_REASON_JOB_NOT_FOUND) {
    return absl::InvalidArgumentError(status.message());
  }
  return status;
}

absl::StatusOr<UploadedJob> UploadJob(const JobArguments& job, const ClusterConfig& cluster,
                                      absl::Duration patience) {
  ASSIGN_OR_RETURN(const v1::ParseJobRequest request, ReadJobRequest(job));
  ASSIGN_OR_RETURN(const Client client, cluster.Connect(patience));
  ASSIGN_OR_RETURN(JobInput input, ParseJob(client, request, job, Runs::kOnCluster));
  // A refusal should come before the upload; but a repeated request must get its first answer.
  if (job.request_id.empty()) {
    RETURN_IF_ERROR(BlamingTheJob(client.Check(input.spec, job.wait_for_hardware)));
  }
  ASSIGN_OR_RETURN(v1::JobSpec spec, UploadFiles(client, std::move(input)));
  return UploadedJob{client, std::move(spec)};
}

Result SubmitAndPrintId(const UploadedJob& uploaded, const JobArguments& job) {
  const absl::StatusOr<v1::SubmitJobResponse> submitted =
      uploaded.client.Submit(uploaded.spec, {job.wait_for_hardware, job.request_id, ThisUser()});
  RETURN_IF_ERROR(BlamingTheJob(submitted.status()));
  return Print(submitted->printout());
}

}  // namespace muster::cli
