// What becomes of a job's folder between its attempts. These functions change only one job's
// record.
#pragma once

#include <string>
#include <string_view>

#include "absl/time/time.h"
#include "coordinator/core/records.h"

namespace muster {

// For an attempt that has just been added: says what it starts with, and lets old snapshots go.
void HandFolderOn(JobRecord& job);

// For an attempt that is being judged: decides what the next one starts with.
void KeepLastSnapshot(JobRecord& job, absl::Time now);

// Takes in what a node has seen of whether the script resumes. Returns whether that was news.
bool ApplyResumption(JobRecord& job, int node_index, const v1::AttemptReport& report);

// The node's part in one of the job's attempts; null if it had none, or the job's files are gone.
PartRecord* FindPartToDeliver(JobRecord& job, std::string_view attempt_id, std::string_view node);

// Whether the coordinator may lack files that the node has, of an attempt that it has left.
bool LacksFiles(const PartRecord& part);

}  // namespace muster
