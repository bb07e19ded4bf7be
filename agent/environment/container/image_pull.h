// Podman and docker would run whatever copy of a tag the node has, however old.
#pragma once

#include <functional>

#include "agent/environment/container/container.h"

namespace muster {

// Whether the image is named by a tag that is meant to move: none, or one without a digit, such as
// `latest` or `main`.
bool HasMovingTag(std::string_view image);

struct PulledImage {
  std::string id;         // Empty if the node does not have it.
  bool is_stale = false;  // The pull failed, and the node has an earlier copy.
};

// With the agent's rights. An image that was built on the node is left as it is. `check` is called
// all the while, and its failure ends the pull.
absl::StatusOr<PulledImage> PullImage(const ContainerRuntime& runtime, std::string_view image,
                                      const std::function<absl::Status()>& check);

}  // namespace muster
