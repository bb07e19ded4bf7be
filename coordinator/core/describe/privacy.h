// What the words about a waiting job would give away to other users.
#pragma once

#include <string>

#include "absl/strings/str_cat.h"
#include "common/jobs/launch.h"
#include "coordinator/core/records.h"

namespace muster {

// Whether they may quote its paths, its packages, its image or its model.
inline bool HasPrivateNeeds(const v1::JobSpec& spec) {
  return !PathsNeededBy(spec).empty() || spec.requirements().ByteSizeLong() > 0 ||
         !spec.python_env().empty() || !spec.image().empty() || spec.has_trainer();
}

inline std::string PrivateWaitNotice(const JobRecord& job) {
  return absl::StrCat("only ", job.owner(), " and admins see the details");
}

}  // namespace muster
