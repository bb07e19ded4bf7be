#include "common/rpc/errors.h"

#include "absl/strings/cord.h"
#include "common/text/utf8.h"

namespace muster {
namespace {

constexpr std::string_view kErrorInfoUrl = "type.googleapis.com/muster.v1.ErrorInfo";

// The message travels twice in the trailers, of which clients accept 8 KiB by default.
constexpr size_t kMaxErrorBytes = 2000;

absl::StatusCode CodeFor(v1::ErrorReason reason) {
  switch (reason) {
    case v1::ERROR_REASON_INVALID_REQUEST:
    case v1::ERROR_REASON_INVALID_JOB:
    case v1::ERROR_REASON_INVALID_CONFIG:
      return absl::StatusCode::kInvalidArgument;
    case v1::ERROR_REASON_AMBIGUOUS_NAME:
    case v1::ERROR_REASON_JOB_NOT_RUNNING:
    case v1::ERROR_REASON_NO_CAPABLE_NODE:
    case v1::ERROR_REASON_VERSION_SKEW:
    case v1::ERROR_REASON_SIMULATED_NODE_REFUSED:
      return absl::StatusCode::kFailedPrecondition;
    case v1::ERROR_REASON_REQUEST_ID_REUSED:
    case v1::ERROR_REASON_NODE_NAME_TAKEN:
    case v1::ERROR_REASON_USER_EXISTS:
      return absl::StatusCode::kAlreadyExists;
    case v1::ERROR_REASON_JOB_NOT_FOUND:
    case v1::ERROR_REASON_ATTEMPT_NOT_FOUND:
    case v1::ERROR_REASON_BLOB_NOT_FOUND:
    case v1::ERROR_REASON_NODE_NOT_FOUND:
    case v1::ERROR_REASON_DEVICE_NOT_FOUND:
    case v1::ERROR_REASON_SECRET_NOT_FOUND:
    case v1::ERROR_REASON_USER_NOT_FOUND:
      return absl::StatusCode::kNotFound;
    case v1::ERROR_REASON_DISK_FULL:
    case v1::ERROR_REASON_LIMIT_REACHED:
      return absl::StatusCode::kResourceExhausted;
    case v1::ERROR_REASON_DIGEST_MISMATCH:
      return absl::StatusCode::kDataLoss;
    default:
      return absl::StatusCode::kInternal;
  }
}

std::string Shortened(std::string_view message) {
  if (message.size() <= kMaxErrorBytes) return std::string(message);
  size_t end = kMaxErrorBytes;
  while (ContinuesCharacter(message[end])) --end;
  return std::string(message.substr(0, end)) + "...";
}

}  // namespace

absl::Status ApiError(v1::ErrorReason reason, std::string_view message) {
  v1::ErrorInfo info;
  info.set_reason(reason);
  return ApiError(info, message);
}

absl::Status ApiError(const v1::ErrorInfo& info, std::string_view message) {
  absl::Status status(CodeFor(info.reason()), message);
  status.SetPayload(kErrorInfoUrl, info.SerializeAsCord());
  return status;
}

absl::Status InvalidRequest(std::string_view message) {
  return ApiError(v1::ERROR_REASON_INVALID_REQUEST, message);
}

v1::ErrorInfo ErrorInfoOf(const absl::Status& status) {
  v1::ErrorInfo info;
  if (!info.ParseFromString(status.GetPayload(kErrorInfoUrl).value_or(absl::Cord()))) info.Clear();
  return info;
}

grpc::Status ToGrpc(const absl::Status& status) {
  const auto code = static_cast<grpc::StatusCode>(status.code());
  if (status.ok() || absl::IsUnavailable(status) || absl::IsCancelled(status) ||
      absl::IsPermissionDenied(status)) {
    return {code, Shortened(status.message())};
  }
  const v1::ErrorInfo info = ErrorInfoOf(status);
  if (info.reason() == v1::ERROR_REASON_UNSPECIFIED) {
    return ToGrpc(ApiError(v1::ERROR_REASON_STORAGE_FAILED, status.message()));
  }
  v1::StatusDetails details;
  details.set_code(code);
  details.set_message(Shortened(status.message()));
  details.add_details()->PackFrom(info);
  return {code, details.message(), details.SerializeAsString()};
}

absl::Status FromGrpc(const grpc::Status& status) {
  absl::Status converted(static_cast<absl::StatusCode>(status.error_code()),
                         status.error_message());
  if (v1::StatusDetails details; details.ParseFromString(status.error_details())) {
    for (const google::protobuf::Any& detail : details.details()) {
      converted.SetPayload(detail.type_url(), absl::Cord(detail.value()));
    }
  }
  return converted;
}

bool IsTransient(const absl::Status& status) {
  // A server that shuts down cancels its open calls.
  return absl::IsUnavailable(status) || absl::IsDeadlineExceeded(status) ||
         absl::IsCancelled(status);
}

}  // namespace muster
