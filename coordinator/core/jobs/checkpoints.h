// Commits a snapshot, and the checkpoint that it was taken for, once every node's part is stored.
#pragma once

#include "absl/time/time.h"
#include "coordinator/core/records.h"

namespace muster {

// Takes in one node's calls and parts. Returns whether the job's record changed.
bool ApplyCheckpointParts(JobRecord& job, int node_index, const v1::AttemptReport& report,
                          absl::Time now);

// Makes it the checkpoint that the job goes on from.
void AddCheckpoint(JobRecord& job, v1::Checkpoint checkpoint, absl::Time time);

// Gives up the snapshots that still wait for this node.
void DropCheckpointsAwaiting(AttemptRecord& attempt, int node_index);

// The snapshots that still lack this node's part.
std::vector<v1::Announcement> WantedOf(const AttemptRecord& attempt, int node_index);

// Makes the trees of the last attempt's parts what the next attempt starts with.
void ResumeFromParts(JobRecord& job, bool has_save);

// Returns false if the attempt has that warning already, or too many.
bool AddWarning(AttemptRecord& attempt, const std::string& warning);

}  // namespace muster
