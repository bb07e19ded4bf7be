#include "coordinator/services/blobs/uploader.h"

#include "absl/strings/str_cat.h"
#include "common/rpc/attempt_header.h"
#include "common/rpc/errors.h"
#include "common/text/units.h"
#include "coordinator/core/jobs/attempt.h"

namespace muster {

absl::StatusOr<Uploader> Uploader::Of(const Backend& backend, const grpc::ServerContext& call) {
  Uploader uploader = {backend, backend.credentials.CallerOf(call)};
  const std::string_view attempt_id = HeaderIn(call.client_metadata(), kAttemptHeader);
  if (uploader.caller.role != Role::kAgent) uploader.payer.user = uploader.caller.name;
  if (uploader.caller.role != Role::kAgent || attempt_id.empty()) return uploader;
  const auto take = [&](const JobRecord& job) {
    uploader.payer = {job.owner(), job.id()};
    uploader.is_late =
        IsFinal(job) || job.attempts().empty() || LastAttempt(job).id() != attempt_id;
    return job.collected() ? InvalidRequest("the job's files have been deleted") : absl::OkStatus();
  };
  RETURN_IF_ERROR(backend.engine.Read([&](EngineState& state) -> absl::Status {
    if (const JobRecord* live = state.cluster.FindJob(JobOfAttempt(attempt_id))) return take(*live);
    ASSIGN_OR_RETURN(const std::optional<JobRecord> job,
                     state.store.FindJob(JobOfAttempt(attempt_id)));
    return job ? take(*job) : absl::OkStatus();
  }));
  return uploader;
}

absl::Status Uploader::CheckRoom() const {
  if (caller.role != Role::kAgent) return backend.shares.CheckUpload(payer.user);
  const absl::Status room = backend.shares.CheckJobsFiles(payer.user);
  // An agent would wait DISK_FULL out, and meanwhile deliver nobody else's files.
  return room.ok() || !is_late ? room : ApiError(v1::ERROR_REASON_LIMIT_REACHED, room.message());
}

absl::Status Uploader::CheckAllowance(int64_t more_bytes) const {
  if (caller.role != Role::kUser) return absl::OkStatus();
  const int64_t limit = backend.gate.limits().upload_bytes;
  UserBlobs& user_blobs = backend.permits.user_blobs();
  if (user_blobs.Bytes(caller.name) + more_bytes <= limit ||
      user_blobs.Recount(caller.name) + more_bytes <= limit) {
    return absl::OkStatus();
  }
  return ApiError(
      v1::ERROR_REASON_LIMIT_REACHED,
      absl::StrCat("a user may keep ", FormatBytes(limit), " of uploads, and you have ",
                   FormatBytes(user_blobs.Bytes(caller.name)), " and are sending at least ",
                   FormatBytes(more_bytes),
                   "; send less, use `mounts`, or ask the operator to raise `limits.upload_size`"));
}

}  // namespace muster
