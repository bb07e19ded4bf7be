#pragma once

#include <functional>

#include "cli/interrupts.h"
#include "sdk/cpp/client.h"

namespace muster::cli {

struct FollowOptions {
  // The process exits with what this returns.
  std::function<int()> on_detach;
  // Called on another thread whenever the job is seen waiting.
  std::function<void(const v1::Job&)> on_waiting;
};

struct Followed {
  v1::Job job;
  bool output_was_lost = false;

  int ExitCode() const { return job.exit_code() == 0 && output_was_lost ? 1 : job.exit_code(); }
};

// Shows a job's output and progress until it ends, or the user detaches.
absl::StatusOr<Followed> FollowJob(const Client& client, const v1::Job& job,
                                   const Interrupts& interrupts, const FollowOptions& options);

}  // namespace muster::cli
