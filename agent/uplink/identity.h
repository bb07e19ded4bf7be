#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "common/config/connection.h"

namespace muster {

// Who an agent is in its cluster. The agent makes the token and stores it before it joins, so a
// crash at any point leaves no credential that nobody holds.
struct Identity {
  std::string name;
  std::string token;
  std::string origin;  // The same for each agent of this machine and state folder.
};

// Tells clusters apart by their certificate authority.
std::string ClusterId(const Connection& connection);

// The identity in the state folder, or a new one if that is for another cluster or name. An empty
// `name` means the stored one, or else the host's. `state_folder` must be canonical.
absl::StatusOr<Identity> LoadOrMakeIdentity(const fs::path& state_folder,
                                            const std::string& cluster_id, std::string name);

}  // namespace muster
