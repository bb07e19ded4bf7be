#include "coordinator/services/submit.h"

#include "absl/strings/str_cat.h"
#include "common/rpc/errors.h"
#include "common/status/macros.h"
#include "common/text/printable.h"
#include "coordinator/core/admission.h"
#include "google/protobuf/io/coded_stream.h"
#include "google/protobuf/io/zero_copy_stream_impl_lite.h"

namespace muster {
namespace {

constexpr size_t kMaxRequestIdBytes = 128;

std::string DigestOfSpec(const v1::JobSpec& spec) {
  std::string bytes;
  {
    google::protobuf::io::StringOutputStream stream(&bytes);
    google::protobuf::io::CodedOutputStream coded(&stream);
    coded.SetSerializationDeterministic(true);  // Sorts the maps.
    spec.SerializeToCodedStream(&coded);
  }
  return DigestOf(bytes);
}

absl::Status CheckWorkdirIsUploaded(const BlobStore& blobs, const v1::Workdir& workdir) {
  if (!IsDigest(workdir.tree())) return absl::OkStatus();  // Admission judges a malformed one.
  ASSIGN_OR_RETURN(const Tree tree, blobs.LoadTree(workdir.tree()));
  for (const auto& [path, entry] : tree) {
    if (entry.has_digest()) RETURN_IF_ERROR(blobs.Locate(entry.digest()).status());
  }
  return absl::OkStatus();
}

absl::StatusOr<std::optional<JobRecord>> FindEarlier(EngineState& state, const JobRecord& job) {
  if (job.request_id().empty()) return std::nullopt;
  if (const JobRecord* earlier = state.cluster.FindUnstoredRequest(job.owner(), job.request_id())) {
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

absl::Status SubmitJob(const Backend& backend, const std::string& owner,
                       const v1::SubmitJobRequest& request, v1::SubmitJobResponse& response) {
  if (request.request_id().size() > kMaxRequestIdBytes) {
    return ApiError(v1::ERROR_REASON_INVALID_REQUEST,
                    absl::StrCat("request_id is longer than ", kMaxRequestIdBytes, " bytes"));
  }
  RETURN_IF_ERROR(CheckWorkdirIsUploaded(backend.blobs, request.spec().workdir()));
  JobRecord job;
  job.set_owner(owner);
  job.set_request_id(request.request_id());
  job.set_request_digest(DigestOfSpec(request.spec()));

  RETURN_IF_ERROR(backend.engine.Write([&](EngineState& state, absl::Time now) -> absl::Status {
    ASSIGN_OR_RETURN(const std::optional<JobRecord> earlier, FindEarlier(state, job));
    if (earlier) {
      job.set_id(earlier->id());
      if (earlier->request_digest() == job.request_digest()) return absl::OkStatus();
      return ApiError(v1::ERROR_REASON_REQUEST_ID_REUSED,
                      absl::StrCat("the request id ", Quoted(job.request_id()), " belongs to job ",
                                   job.id(), ", which differs from this one; use a new id"));
    }
    ASSIGN_OR_RETURN(Admitted admitted,
                     Admit(request.spec(), state.cluster.fleet(), request.wait_for_hardware()));
    ASSIGN_OR_RETURN(*job.mutable_id(), UnusedJobId(state));
    *job.mutable_spec() = std::move(admitted.spec);
    response.mutable_notes()->Add(admitted.notes.begin(), admitted.notes.end());
    state.cluster.Submit(job, now);
    return absl::OkStatus();
  }));
  ASSIGN_OR_RETURN(*response.mutable_job(), backend.ViewJob(job.id()));
  return absl::OkStatus();
}

}  // namespace muster
