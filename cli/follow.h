#pragma once

#include <functional>

#include "cli/interrupts.h"
#include "sdk/cpp/client.h"

namespace muster::cli {

// Shows a job's output and progress until it ends, and returns it as it ended. If the user
// detaches, this calls `on_detach` and exits the process with what that returns.
absl::StatusOr<v1::Job> FollowJob(const Client& client, const v1::Job& job,
                                  const Interrupts& interrupts,
                                  const std::function<int()>& on_detach);

}  // namespace muster::cli
