// The words that the API uses for states.
#pragma once

#include <string_view>
#include <vector>

namespace muster {

// In the order of the stored JobState.
inline const std::vector<std::string_view> kJobStates = {"pending", "running", "succeeded",
                                                         "failed", "stopped"};
inline const std::vector<std::string_view> kNodeStates = {"ready", "draining", "unhealthy", "lost"};

inline bool IsFinalState(std::string_view job_state) {
  return job_state != "pending" && job_state != "running";
}

}  // namespace muster
