// Tells a node that breaks jobs from jobs that are broken.
#pragma once

#include <string>

#include "absl/container/flat_hash_map.h"
#include "absl/time/time.h"
#include "coordinator/core/records.h"

namespace muster {

// Of a spec, whatever the order of its maps, and whichever files were not sent with it.
std::string DigestOfSpec(v1::JobSpec spec);

// For a job whose last attempt has just been judged: the node that may be to blame; else empty.
std::string SuspectOf(const JobRecord& job);

// A failure counts against its node once the same work has succeeded elsewhere. A script can fail
// on its first try or during an outage anywhere, so that alone is not enough: either the error must
// be a machine's, or the success must have come in the midst of the failures and without more
// tries. Not thread-safe.
class BadNodeDetector {
 public:
  // Takes in what a stored node remembers.
  void Restore(const NodeRecord& node);

  // For a job whose last attempt has just failed.
  void NoteFailure(const JobRecord& job, NodeRecord& suspect);
  // For one whose last attempt has just succeeded: the node that alone has failed at the same work.
  std::string NoteSuccess(const JobRecord& job);

  // Brings the node's suspicions up to date. Says why it should be out of service; else empty.
  std::string Judge(NodeRecord& node) const;

 private:
  struct Work {
    std::string failed_on;
    // Of the latest among its successes with the lowest attempt number.
    std::string succeeded_on;
    int success_attempt = INT32_MAX;
    absl::Time success_start = absl::InfinitePast();
    bool is_unreliable = false;  // It has failed on two nodes, or failed and succeeded on one.
  };

  Work& WorkOf(const std::string& digest);

  absl::flat_hash_map<std::string, Work> works_;
};

}  // namespace muster
