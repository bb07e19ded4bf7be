#pragma once

#include "agent/attempt/ranks/supervisor_client.h"
#include "agent/attempt/state.h"

namespace muster {

// Explains an end that is no rank's doing: a supervisor that was killed, a machine that restarted,
// a folder that was deleted. For the attempt's thread. Its arguments must outlive it.
class SupervisorExit {
 public:
  // As soon as the ranks run, since it must later tell whether their folders were deleted.
  SupervisorExit(AttemptState& attempt, const SupervisorClient& supervisor);

  // Adds the failure, if it is such a one, and the supervisor's warnings to the attempt's report.
  void Report(const supervisor::Journal& journal, bool has_exited) const;

 private:
  void ReportDeletion(const supervisor::Journal& journal) const;
  void ReportDeath(const supervisor::Journal& journal) const;
  void BlameNode(std::string_view message) const;
  // A job can kill its supervisor or delete its files, so that must count against its restarts.
  void BlameJob(std::string_view message, std::string_view next_step) const;

  AttemptState& attempt_;
  const SupervisorClient& supervisor_;
  const Fd job_folder_;
  const Fd all_jobs_folder_;
};

}  // namespace muster
