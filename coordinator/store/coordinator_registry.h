// The coordinators that share a PostgreSQL store. One that starts leaves a file with a random name
// in its state folder, and counts only once the leader has found that file in its own.
#pragma once

#include "coordinator/store/state_folder.h"

namespace muster {

class CoordinatorRegistry {
 public:
  struct Member {
    std::string seat;
    std::string address;         // As it is advertised.
    std::string storage_digest;  // Of what it keeps outside the state folder.
    bool needs_same_folder = true;
  };

  // `election`, from OpenElection, must outlive this object.
  CoordinatorRegistry(sql::Database& election, StateFolder folder, Member self);
  CoordinatorRegistry(const CoordinatorRegistry&) = delete;
  ~CoordinatorRegistry();

  absl::Status Enter();
  // For a standby. False until the leader has looked; FAILED_PRECONDITION if it refuses this one.
  absl::StatusOr<bool> IsAccepted();
  // For the leader. Judges the newcomers, and returns every member's address, in order.
  absl::StatusOr<std::vector<std::string>> Review();

 private:
  absl::Status StayListed();

  sql::Database& election_;
  const StateFolder folder_;
  const Member self_;
  const std::string challenge_;
};

}  // namespace muster
