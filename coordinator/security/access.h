// Who may do what: which role may make which call, and what is its owner's alone.
#pragma once

#include <string_view>

#include "coordinator/security/credentials.h"
#include "muster/v1/errors.pb.h"

namespace muster {

// `method` is a call's path: "/muster.v1.JobService/SubmitJob".
bool MayCall(Role role, std::string_view method);

// Not if it was submitted by an earlier holder of the name.
bool IsOwner(const Credential& user, const JobRecord& job);

// PERMISSION_DENIED unless the caller is an admin, or a user who owns the job. `verb` is for the
// message: "stop", "read the output of".
absl::Status CheckOwner(const Credential& caller, const JobRecord& job, std::string_view verb);

// For any other caller, leaves only how the job uses the cluster.
void HidePrivateParts(const Credential& caller, const JobRecord& record, v1::Job& job);
void HidePrivateParts(const Credential& caller, const JobRecord& record, v1::Explanation& why);

}  // namespace muster
