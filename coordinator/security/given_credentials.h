// Credentials that exist before the coordinator does, as in a Kubernetes Secret.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "common/os/files.h"

namespace muster {

// Empty ones are left to the coordinator.
struct GivenTokens {
  std::string admin;
  std::string join;
};

// `folder` is empty, or holds authority.pem, admin.yaml and join.yaml as a state folder does. The
// authority is copied to `authority_file`, where backups find it.
absl::StatusOr<GivenTokens> TakeGivenCredentials(const fs::path& folder,
                                                 const fs::path& authority_file);

}  // namespace muster
