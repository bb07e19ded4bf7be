// The coordinator's durable state, in SQLite or PostgreSQL. Not thread-safe.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "coordinator/core/records.h"
#include "coordinator/store/job_rows.h"
#include "coordinator/store/sql.h"

namespace muster {

// Stored by name.
enum class Role { kNone, kAdmin, kUser, kViewer, kJoin, kAgent };
template <>
inline constexpr auto kApiWords<Role> =
    std::to_array<std::string_view>({"admin", "user", "viewer", "join", "agent"});

struct Credential {
  std::string token_digest;
  Role role = Role::kNone;
  std::string name;
  std::string account;  // Empty means kDefaultAccount.
  absl::Time expires = absl::InfiniteFuture();
  int64_t first_job = 0;  // Jobs of a lower sequence belong to an earlier holder of the name.
  bool is_suspended = false;
};

inline constexpr char kDefaultAccount[] = "nobody";

// The holders of the tokens in admin.yaml and join.yaml.
inline constexpr char kAdminName[] = "admin";
inline constexpr char kJoinName[] = "join";

// Who changed what. The fields are those of v1::AuditEvent.
struct AuditEntry {
  absl::Time time;
  std::string user;
  std::string action;
  std::string subject;
  std::string detail;
};

struct JobFilter {
  int64_t before_sequence = INT64_MAX;
  std::vector<records::JobState> states;  // Empty is any.
  std::string name;                       // Empty is any.
  std::map<std::string, std::string> tags;
  std::string sweep_id;  // Empty is any.
  std::string owner;     // Empty is any.
};

// A place in the order in which jobs ended. Those that release 0.1.0 wrote last come first, at 0,
// unfinished ones too, until IndexJobsEnd has placed them.
struct EndCursor {
  int64_t micros = -1;
  int64_t sequence = 0;
};

// When each was last set, by name.
using SecretTimes = std::map<std::string, absl::Time>;

class Store {
 public:
  // `location` is as for sql::Open. Makes or migrates the tables, and refuses newer ones.
  static absl::StatusOr<Store> Open(const std::string& location);

  // Commits an epoch above every earlier one, and returns what a coordinator starts with. From then
  // on no Store of an earlier epoch can commit. With a lease's `term`, only while that is current.
  absl::StatusOr<StoredState> BeginEpoch(absl::Time now, int64_t term = 0);
  // The same state again, as of the last commit.
  absl::StatusOr<StoredState> Load(absl::Time now);
  absl::StatusOr<std::vector<Credential>> LoadCredentials();
  // Also of the jobs that a restore has dropped.
  absl::StatusOr<int64_t> LastJobSequence();

  // Changes join one transaction. After a failure of any of them, Commit fails too.
  void PutJob(const JobRecord& job) { job_writer_.Put(*database_, job); }
  void PutNode(const NodeRecord& node);
  void DeleteNode(std::string_view name);
  // Adds to any record of the same hour, user, queue, model and precision.
  void AddUsage(const UsageRecord& usage);
  void PutCredential(const Credential& credential);
  void DeleteCredential(std::string_view token_digest);
  void PutSecret(std::string_view owner, std::string_view name, std::string_view sealed,
                 absl::Time now);
  void DeleteSecret(std::string_view owner, std::string_view name);
  void Audit(const AuditEntry& entry);
  // Returns once the changes are on the disk, or are dropped. Costs nothing if there are none.
  // After UNAVAILABLE either may be so, and only a new epoch settles it.
  absl::Status Commit();
  // The same, and moves on to an epoch above `floor`.
  absl::Status CommitWithNewEpoch(int64_t floor);
  // Writes, but changes nothing.
  absl::Status TryCommit();

  // By id, or else the newest of that name, which is `owner`'s if that has one.
  absl::StatusOr<std::optional<JobRecord>> FindJob(std::string_view id_or_name,
                                                   std::string_view owner = "");
  absl::StatusOr<std::optional<JobRecord>> FindRequest(std::string_view owner,
                                                       std::string_view request_id);
  // Likewise a sweep's id; empty if there is none.
  absl::StatusOr<std::string> FindSweep(std::string_view id_or_name, std::string_view owner = "");
  absl::StatusOr<SecretTimes> ListSecrets(std::string_view owner);
  // As it was sealed; empty if there is none.
  absl::StatusOr<std::string> FindSecret(std::string_view owner, std::string_view name);
  // Newest first, for as long as `visit` returns true.
  absl::Status VisitJobs(const JobFilter& filter, const std::function<bool(JobRecord)>& visit);
  // Up to `limit` of those that ended before `end`, oldest first. Moves the cursor past them.
  absl::StatusOr<std::vector<JobRecord>> ListEndedJobs(bool collected, absl::Time end,
                                                       int64_t limit, EndCursor& cursor);
  // Of the hours from `first_hour` up to, but not including, `end_hour`.
  absl::Status VisitUsage(int64_t first_hour, int64_t end_hour,
                          const std::function<void(const UsageRecord&)>& visit);

  // Up to `limit`, newest first, each with its sequence. An empty `user` is any.
  absl::Status VisitAudit(std::string_view user, int64_t before_sequence, int64_t limit,
                          const std::function<void(int64_t, const AuditEntry&)>& visit);

  // Deletes up to `limit` entries from before `end`, but never the newest. Returns whether it did.
  absl::StatusOr<bool> DeleteOldAudit(absl::Time end, int64_t limit);

  // For its clock, and for what treats all tables alike.
  sql::Database& database() { return *database_; }

 private:
  explicit Store(std::unique_ptr<sql::Database> database) : database_(std::move(database)) {}

  // The first column of the first row; empty if there is none.
  absl::StatusOr<std::string> SelectText(std::string_view sql, const sql::Values& parameters);
  // The first column of each row is a job's record.
  absl::Status SelectJobs(std::string_view sql, const sql::Values& parameters,
                          const std::function<bool(JobRecord, const sql::Row&)>& visit);
  absl::StatusOr<std::optional<JobRecord>> SelectJob(std::string_view sql,
                                                     const sql::Values& parameters);

  std::unique_ptr<sql::Database> database_;
  JobRowWriter job_writer_;
  int64_t epoch_ = 0;
};

}  // namespace muster
