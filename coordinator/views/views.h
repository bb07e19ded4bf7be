// Words the API's messages for people. These functions read nothing but their arguments, so they
// need no lock, and show no more than those messages do.
#pragma once

#include <vector>

#include "absl/time/time.h"
#include "common/jobs/printout.h"
#include "muster/v1/job_service.pb.h"

namespace muster::views {

// Keeps only a row of each job, since there may be very many.
class JobTable {
 public:
  JobTable();

  void Add(const v1::Job& job, absl::Time now);
  // With columns for the queue and the user only where they tell something.
  v1::Printout Finish() &&;

 private:
  std::vector<TableRow> rows_;
};

// Each job's values, state, precision and last metrics.
v1::Printout SweepTable(const std::vector<v1::Job>& jobs, absl::Time now);

v1::Printout JobStatus(const v1::Job& job, const v1::Audience& audience, absl::Time now);
v1::Printout Why(const v1::ExplainJobResponse& why, const v1::Audience& audience, absl::Time now);
v1::Printout Plan(const v1::PlanJobResponse& plan, const v1::Audience& audience, absl::Time now);
v1::Printout Submission(const v1::SubmitJobResponse& submitted);

}  // namespace muster::views
