// What a job's buckets mean for its attempts: all of its ranks see the same inputs, and it has not
// succeeded until its results are exported. These functions change only one job's record.
#pragma once

#include <optional>
#include <string>

#include "coordinator/core/records.h"

namespace muster {

// Tells the node whether it checks `outputs_to`, and whether it exports the results.
void AddBucketOrders(const JobRecord& job, int node_index, v1::Assignment& assignment);

// Returns why the attempt must end, if the node's inputs differ from those
// that another node or an earlier attempt has.
std::optional<v1::RootCause> TakeInputVersions(JobRecord& job, int node_index,
                                               const v1::AttemptReport& report);

// Returns whether the report ends the export.
bool TakeExportReport(AttemptRecord& attempt, int node_index, const v1::AttemptReport& report);

// Whether a node is exporting the results of an attempt that has not been judged.
bool IsExporting(const AttemptRecord& attempt);
// Whether this is that node, and no other could take over.
bool IsLastExporter(const AttemptRecord& attempt, int node_index);

// For an attempt whose ranks have succeeded and whose files are stored. Has one of its nodes export
// them, or the next in place of one that was given up. Returns whether the verdict must wait.
bool AwaitExport(JobRecord& job);

// After that: why the results are not all in the job's `outputs_to`. Nothing if they are.
std::optional<v1::RootCause> FailureOfExport(const JobRecord& job);

// The URL of the folder with the job's results, once they are all there; else empty.
std::string DeliveredTo(const JobRecord& job);

}  // namespace muster
