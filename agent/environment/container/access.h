// What podman and docker, which run as root, may open for a job of another account.
#pragma once

#include "agent/environment/accounts/accounts.h"
#include "agent/environment/container/container.h"

namespace muster {

// Refuses the names that make podman read the node's files.
absl::Status CheckIsInRegistry(const std::string& image);

// Root would follow a link, or pass through a closed folder, where the account could not. So each
// mount gets a source that the account can reach and cannot swap: where it could, a folder further
// up. The thread must impersonate the account.
absl::StatusOr<std::vector<Container::Mount>> PinMounts(const std::vector<Container::Mount>& mounts,
                                                        const Accounts& accounts);

}  // namespace muster
