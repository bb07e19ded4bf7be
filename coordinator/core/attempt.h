// The life of a job's attempts: placed, preparing, running, ended and saved.
// These functions change one job's record and nothing else.
#pragma once

#include <string>
#include <string_view>

#include "absl/time/time.h"
#include "coordinator/core/records.h"

namespace muster {

void BeginAttempt(JobRecord& job, v1::Placement placement,
                  const std::vector<std::string>& node_addresses, int64_t epoch, absl::Time now);

// The job whose attempt this is.
std::string_view JobOfAttempt(std::string_view attempt_id);

// What the node should be doing for the running attempt.
v1::Assignment AssignmentFor(const JobRecord& job, int node_index);

struct ReportEffects {
  bool record_changed = false;      // It must be stored.
  bool all_nodes_affected = false;  // Their assignments changed, and not just this node's.
};

// Takes in a node's report on the running attempt. A repeated report changes nothing.
ReportEffects ApplyReport(JobRecord& job, int node_index, const v1::AttemptReport& report,
                          absl::Time now);

// Stops waiting for a node; `why` follows its name. Unless its files are stored, the attempt is
// interrupted.
void AbandonPart(JobRecord& job, int node_index, std::string_view why, absl::Time now);

// Stops waiting for the files of an attempt whose ranks have all ended.
void GiveUpSaving(JobRecord& job, absl::Time now);

// Has the ranks save and stop, unless they are ending anyway. `outcome` says why.
void DisplaceAttempt(JobRecord& job, records::Outcome outcome, const std::string& reason,
                     absl::Time now);

// Likewise, and for good.
void EndAtTimeLimit(JobRecord& job, absl::Time now);

// Fails the attempt with no time to save.
void KillFor(AttemptRecord& attempt, const v1::RootCause& cause, absl::Time now);

// A pending job ends at once; a running one when its attempt has been judged.
void RequestStop(JobRecord& job, v1::StopMode mode, absl::Time now);

}  // namespace muster
