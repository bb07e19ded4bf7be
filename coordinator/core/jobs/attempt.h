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

// What an event has changed of a job. Each includes those before it.
enum class JobChange {
  kNone,
  kTelemetry,    // Watchers see it, but it is stored only along with a real change.
  kRecord,       // It must be stored.
  kAssignments,  // Its nodes and the scheduler must hear of it.
};

// What the agent says of the attempt; null if it says nothing.
const v1::AttemptReport* FindReport(const v1::SyncRequest& request, const AttemptRecord& attempt);

// Takes in a node's report on the running attempt. A repeated report changes nothing.
JobChange ApplyReport(JobRecord& job, int node_index, const v1::AttemptReport& report,
                      absl::Time now);

// Stops waiting for a node; `why` follows its name. Unless its files are stored, the attempt is
// interrupted.
void AbandonPart(JobRecord& job, int node_index, std::string_view why, absl::Time now);

// Stops waiting for the files of an attempt whose ranks have all ended.
void GiveUpSaving(JobRecord& job, absl::Time now);

// Has the ranks save and stop. `outcome` says why. Returns false if they are ending anyway.
bool DisplaceAttempt(JobRecord& job, records::Outcome outcome, const std::string& reason,
                     absl::Time now);

// Has them save and stop for good.
void EndAtTimeLimit(JobRecord& job, absl::Time now);

// Fails the attempt with no time to save.
void KillFor(AttemptRecord& attempt, const v1::RootCause& cause, absl::Time now);

// A pending job ends at once; a running one when its attempt has been judged.
void RequestStop(JobRecord& job, v1::StopMode mode, absl::Time now);

}  // namespace muster
