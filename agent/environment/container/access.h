// What podman and docker, which run as root, may pull and mount for a job.
#pragma once

#include <functional>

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

// Whether the image is named by a tag that is meant to move: none, or one without a digit, such as
// `latest` or `main`.
bool HasMovingTag(std::string_view image);

struct PulledImage {
  std::string id;         // Empty if the node does not have it.
  bool is_stale = false;  // The pull failed, and the node has an earlier copy.
};

// Podman and docker would run whatever copy of a tag the node has, however old. This pulls it, with
// the agent's rights. An image that was built on the node is left as it is. `check` is called
// all the while, and its failure ends the pull.
absl::StatusOr<PulledImage> PullImage(const ContainerRuntime& runtime, std::string_view image,
                                      const std::function<absl::Status()>& check);

}  // namespace muster
