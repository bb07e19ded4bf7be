#pragma once

#include "coordinator/services/backend.h"

namespace muster {

// Who is uploading, whom that counts for, and how much room they have.
struct Uploader {
  // `backend` must outlive the result.
  static absl::StatusOr<Uploader> Of(const Backend& backend, const grpc::ServerContext& call);

  // On the coordinator's disk.
  absl::Status CheckRoom() const;
  // Within what a user may keep.
  absl::Status CheckAllowance(int64_t more_bytes) const;

  const Backend& backend;
  Credential caller;
  Payer payer;           // Empty for an agent that names no job.
  bool is_late = false;  // An agent delivers what an attempt that is over has left.
};

}  // namespace muster
