#include "coordinator/blobs/retention/history.h"

#include "absl/log/log.h"
#include "common/status/macros.h"

namespace muster {
namespace {

constexpr int64_t kJobsPerCommit = 100;
constexpr int64_t kAuditEntriesPerCommit = 1000;

// Returns whether there may be more.
absl::StatusOr<bool> DeleteSomeJobs(EngineState& state, absl::Time end) {
  ASSIGN_OR_RETURN(const int64_t newest,
                   state.store.database().Integer("SELECT max(sequence) FROM jobs"));
  EndCursor cursor;
  ASSIGN_OR_RETURN(const std::vector<JobRecord> jobs,
                   state.store.ListEndedJobs(/*collected=*/true, end, kJobsPerCommit, cursor));
  for (const JobRecord& job : jobs) {
    // The next job's sequence follows from the newest one's.
    if (job.sequence() != newest) DeleteJobRows(state.store.database(), job);
  }
  return std::ssize(jobs) == kJobsPerCommit;
}

void DeleteLostNodes(EngineState& state, Credentials& credentials, const Lifetimes& lifetimes,
                     absl::Time now) {
  // After the retention, no job wants the files that a node may still have.
  const std::vector<std::string> names = state.cluster.ForgetLostNodes(
      std::max(lifetimes.history, lifetimes.Most()), lifetimes.Least(), now);
  if (names.empty()) return;
  for (const std::string& name : names) {
    LOG(INFO) << "node " << name << " has long been lost; forgetting it";
    state.store.DeleteNode(name);
  }
  const auto is_theirs = [&](const Credential& credential) {
    return credential.role == kAgentRole && std::ranges::binary_search(names, credential.name);
  };
  credentials.Remove(is_theirs, state.store);
}

}  // namespace

config::DaemonFlag JobRetentionFlag(absl::Duration& retention) {
  config::DaemonFlag flag = RetentionFlag("", retention);
  flag.help =
      "How long ended jobs' logs and files are kept, or `never` (default: as --history, but only "
      "30d when room is short)";
  return flag;
}

config::DaemonFlag HistoryFlag(absl::Duration& history) {
  config::DaemonFlag flag = RetentionFlag("", history);
  flag.name = "history";
  flag.help =
      "How long records of ended jobs, lost nodes and the audit log are kept, or `never` (default "
      "365d)";
  return flag;
}

absl::Status DeleteOldRecords(Engine& engine, Credentials& credentials, const Lifetimes& lifetimes,
                              absl::Time now, const std::function<bool()>& goes_on) {
  RETURN_IF_ERROR(engine.Write([&](EngineState& state, absl::Time /*commit_time*/) {
    DeleteLostNodes(state, credentials, lifetimes, now);
    return absl::OkStatus();
  }));
  bool has_more = lifetimes.history != absl::InfiniteDuration();
  while (has_more && goes_on()) {
    RETURN_IF_ERROR(
        engine.Write([&](EngineState& state, absl::Time /*commit_time*/) -> absl::Status {
          const absl::Time end = now - lifetimes.history;
          ASSIGN_OR_RETURN(const bool has_jobs, DeleteSomeJobs(state, end));
          ASSIGN_OR_RETURN(const bool has_audit,
                           state.store.DeleteOldAudit(end, kAuditEntriesPerCommit));
          has_more = has_jobs || has_audit;
          return absl::OkStatus();
        }));
  }
  return absl::OkStatus();
}

}  // namespace muster
