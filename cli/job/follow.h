#pragma once

#include <functional>
#include <string>

#include "cli/terminal/interrupts.h"
#include "sdk/cpp/client.h"

namespace muster::cli {

struct FollowOptions {
  // The process exits with what this returns.
  std::function<int()> on_detach;
  // Called on another thread, with a job's id, whenever that job is seen waiting.
  std::function<void(const std::string&)> on_waiting;
  bool is_private = false;  // The cluster ends with the job.
};

struct Followed {
  int exit_code = 0;
  bool output_was_lost = false;
};

// The id of the job that was just submitted, or of its sweep.
inline const std::string& SubmittedId(const v1::Job& job) {
  return job.has_sweep() ? job.sweep().id() : job.id();
}

// `muster logs -f j-1a2b3c4d` follows the job again; or the like for its sweep
std::string HowToFollow(const v1::Job& job, std::string_view program);

// Until the end, or until the user detaches: shows the output and progress of the job that was just
// submitted, or the starts and ends of its sweep's jobs.
absl::StatusOr<Followed> Follow(const Client& client, const v1::Job& job,
                                const Interrupts& interrupts, const FollowOptions& options);

}  // namespace muster::cli
