#pragma once

#include <string>

#include "absl/strings/str_cat.h"
#include "muster/v1/agent_service.pb.h"

namespace muster {

// For what a node keeps for a job's owner. It differs for the next holder of a removed user's name.
inline std::string OwnerKeyOf(const v1::Assignment& assignment) {
  if (assignment.owners_first_job() == 0) return assignment.owner();
  return absl::StrCat(assignment.owner(), "/", assignment.owners_first_job());
}

}  // namespace muster
