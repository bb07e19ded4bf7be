// How a job lies in the store. Its row in `jobs` has what changes as it runs. A large spec, and
// each attempt before the last, has a row of its own in `job_parts`, so a change writes only
// itself.
#pragma once

#include <string_view>
#include <unordered_map>
#include <vector>

#include "coordinator/core/records.h"
#include "coordinator/store/sql.h"

namespace muster {

// `row` is the `record` column of `jobs`. DATA_LOSS if it or a part is damaged.
absl::StatusOr<JobRecord> ReadJobRows(sql::Database& database, std::string_view row);
void DeleteJobRows(sql::Database& database, const JobRecord& job);
// Brings the columns that tell when a job ended in line with its record.
void IndexJobsEnd(sql::Database& database, const JobRecord& job);

absl::Status DamagedRecord(const sql::Database& database);

class JobRowWriter {
 public:
  // Joins the open transaction.
  void Put(sql::Database& database, const JobRecord& job);
  // For when the rows may not be what it wrote, as after a failed commit.
  void ForgetWritten() { written_.clear(); }

 private:
  // For each unfinished job that has parts, by sequence: their hashes.
  std::unordered_map<int64_t, std::vector<size_t>> written_;
};

}  // namespace muster
