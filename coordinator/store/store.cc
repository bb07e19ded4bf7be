#include "coordinator/store/store.h"

#include "absl/strings/str_cat.h"
#include "common/status/macros.h"
#include "coordinator/store/schema.h"

namespace muster {
namespace {

using sql::Blob;
using sql::Row;

constexpr int64_t kJobsPerQuery = 128;
// PostgreSQL indexes no long key, and agents name their devices as they like.
constexpr size_t kMaxModelBytes = 512;

}  // namespace

absl::StatusOr<Store> Store::Open(const std::string& location) {
  ASSIGN_OR_RETURN(std::unique_ptr<sql::Database> database, sql::Open(location));
  RETURN_IF_ERROR(MigrateSchema(*database));
  return Store(std::move(database));
}

absl::StatusOr<StoredState> Store::BeginEpoch(absl::Time now, int64_t term) {
  // Following the clock, the epoch also rises when an old copy of the store is put back. It is one
  // statement, so a coordinator that is paused here holds no lock.
  const int64_t millis = absl::ToUnixMillis(now);
  std::string sql = "UPDATE epoch SET value = CASE WHEN value < ? THEN ? ELSE value + 1 END";
  if (term != 0) absl::StrAppend(&sql, " WHERE (SELECT term FROM lease) = ", term);
  int64_t epoch = 0;
  RETURN_IF_ERROR(Commit());
  RETURN_IF_ERROR(database_->Run(sql + " RETURNING value", {millis, millis}, [&](const Row& row) {
    epoch = row.Integer(0);
    return true;
  }));
  if (epoch == 0) return sql::Deposed();
  database_->RequireEpoch(epoch_ = epoch);
  return Load(now);
}

absl::Status Store::Commit() {
  absl::Status status = database_->Commit();
  if (!status.ok()) job_writer_.ForgetWritten();
  return status;
}

absl::Status Store::CommitWithNewEpoch(int64_t floor) {
  ASSIGN_OR_RETURN(const absl::Time now, database_->Now());
  const int64_t epoch = std::max({epoch_ + 1, floor + 1, absl::ToUnixMillis(now)});
  database_->Change("UPDATE epoch SET value = ?", {epoch});
  job_writer_.ForgetWritten();
  RETURN_IF_ERROR(Commit());
  database_->RequireEpoch(epoch_ = epoch);
  return absl::OkStatus();
}

absl::Status Store::TryCommit() {
  // SQLite would not write a row that stays as it is.
  database_->Change("UPDATE epoch SET value = value + 1");
  database_->Change("UPDATE epoch SET value = value - 1");
  return Commit();
}

absl::StatusOr<int64_t> Store::LastJobSequence() {
  ASSIGN_OR_RETURN(const int64_t kept, database_->Integer("SELECT max(sequence) FROM jobs"));
  ASSIGN_OR_RETURN(const int64_t dropped, database_->Integer("SELECT last_job FROM epoch"));
  return std::max(kept, dropped);
}

absl::StatusOr<StoredState> Store::Load(absl::Time now) {
  StoredState state = {.epoch = epoch_};
  ASSIGN_OR_RETURN(state.last_job_sequence, LastJobSequence());
  RETURN_IF_ERROR(SelectJobs("SELECT record FROM jobs WHERE state <= ?",
                             {int64_t{records::JOB_STATE_RUNNING}}, [&](JobRecord job, const Row&) {
                               state.unfinished_jobs.push_back(std::move(job));
                               return true;
                             }));
  bool is_intact = true;
  RETURN_IF_ERROR(database_->Run("SELECT record FROM nodes ORDER BY name", {}, [&](const Row& row) {
    return is_intact = state.nodes.emplace_back().ParseFromString(row.Bytes(0));
  }));
  if (!is_intact) return DamagedRecord(*database_);
  RETURN_IF_ERROR(
      VisitUsage(absl::ToUnixSeconds(now - kUsageMemory) / 3600, INT64_MAX,
                 [&](const UsageRecord& usage) { state.recent_usage.push_back(usage); }));
  return state;
}

absl::StatusOr<std::vector<Credential>> Store::LoadCredentials() {
  std::vector<Credential> credentials;
  RETURN_IF_ERROR(database_->Run(
      "SELECT token_digest, role, name, account, expire_micros, first_job, suspended "
      "FROM credentials",
      {}, [&](const Row& row) {
        credentials.push_back({std::string(row.Bytes(0)), FromName<Role>(row.Bytes(1)),
                               std::string(row.Bytes(2)), std::string(row.Bytes(3))});
        if (row.Integer(4) != 0) credentials.back().expires = absl::FromUnixMicros(row.Integer(4));
        credentials.back().first_job = row.Integer(5);
        credentials.back().is_suspended = row.Integer(6) != 0;
        return true;
      }));
  return credentials;
}

void Store::PutNode(const NodeRecord& node) {
  database_->Change(
      "INSERT INTO nodes VALUES (?, ?) ON CONFLICT (name) DO UPDATE SET record = excluded.record",
      {node.node().name(), Blob{node.SerializeAsString()}});
}

void Store::DeleteNode(std::string_view name) {
  database_->Change("DELETE FROM nodes WHERE name = ?", {name});
}

void Store::AddUsage(const UsageRecord& usage) {
  database_->Change(
      "INSERT INTO gpu_time VALUES (?, ?, ?, ?, ?, ?, ?) "
      "ON CONFLICT (hour, owner, queue, model, precision_name) DO UPDATE SET "
      "gpu_millis = gpu_time.gpu_millis + excluded.gpu_millis, "
      "weighted_millis = gpu_time.weighted_millis + excluded.weighted_millis",
      {usage.hour(), usage.user(), usage.queue(),
       std::string_view(usage.model()).substr(0, kMaxModelBytes), usage.precision(),
       usage.gpu_millis(), usage.weighted_millis()});
}

void Store::PutCredential(const Credential& credential) {
  const bool expires = credential.expires != absl::InfiniteFuture();
  database_->Change(
      "INSERT INTO credentials VALUES (?, ?, ?, ?, ?, ?, ?)",
      {credential.token_digest, Name(credential.role), credential.name, credential.account,
       expires ? absl::ToUnixMicros(credential.expires) : int64_t{0}, credential.first_job,
       int64_t{credential.is_suspended}});
}

void Store::DeleteCredential(std::string_view token_digest) {
  database_->Change("DELETE FROM credentials WHERE token_digest = ?", {token_digest});
}

void Store::PutSecret(std::string_view owner, std::string_view name, std::string_view sealed,
                      absl::Time now) {
  database_->Change(
      "INSERT INTO secrets VALUES (?, ?, ?, ?) ON CONFLICT (owner, name) "
      "DO UPDATE SET sealed = excluded.sealed, update_micros = excluded.update_micros",
      {owner, name, Blob{sealed}, absl::ToUnixMicros(now)});
}

void Store::DeleteSecret(std::string_view owner, std::string_view name) {
  database_->Change("DELETE FROM secrets WHERE owner = ? AND name = ?", {owner, name});
}

void Store::Audit(const AuditEntry& entry) {
  database_->Change(
      "INSERT INTO audit VALUES ((SELECT coalesce(max(sequence), 0) + 1 FROM audit), "
      "?, ?, ?, ?, ?)",
      {absl::ToUnixMicros(entry.time), entry.user, entry.action, entry.subject, entry.detail});
}

absl::Status Store::VisitAudit(std::string_view user, int64_t before_sequence, int64_t limit,
                               const std::function<void(int64_t, const AuditEntry&)>& visit) {
  std::string sql =
      "SELECT sequence, micros, actor, action_name, subject, detail FROM audit WHERE sequence < ?";
  sql::Values parameters = {before_sequence};
  if (!user.empty()) {
    sql += " AND actor = ?";
    parameters.emplace_back(user);
  }
  parameters.emplace_back(limit);
  return database_->Run(sql + " ORDER BY sequence DESC LIMIT ?", parameters, [&](const Row& row) {
    visit(row.Integer(0),
          {absl::FromUnixMicros(row.Integer(1)), std::string(row.Bytes(2)),
           std::string(row.Bytes(3)), std::string(row.Bytes(4)), std::string(row.Bytes(5))});
    return true;
  });
}

absl::StatusOr<bool> Store::DeleteOldAudit(absl::Time end, int64_t limit) {
  // The next entry's sequence follows from the newest one's.
  ASSIGN_OR_RETURN(
      const int64_t last,
      database_->Integer("SELECT max(sequence) FROM (SELECT sequence, micros FROM audit ORDER BY "
                         "sequence LIMIT ?) AS oldest WHERE micros < ? AND sequence < (SELECT "
                         "max(sequence) FROM audit)",
                         {limit, absl::ToUnixMicros(end)}));
  if (last == 0) return false;
  database_->Change("DELETE FROM audit WHERE sequence <= ? AND micros < ?",
                    {last, absl::ToUnixMicros(end)});
  return true;
}

absl::Status Store::SelectJobs(std::string_view sql, const sql::Values& parameters,
                               const std::function<bool(JobRecord, const Row&)>& visit) {
  absl::Status read;
  RETURN_IF_ERROR(database_->Run(sql, parameters, [&](const Row& row) {
    absl::StatusOr<JobRecord> job = ReadJobRows(*database_, row.Bytes(0));
    read = job.status();
    return job.ok() && visit(*std::move(job), row);
  }));
  return read;
}

absl::StatusOr<std::optional<JobRecord>> Store::SelectJob(std::string_view sql,
                                                          const sql::Values& parameters) {
  std::optional<JobRecord> found;
  RETURN_IF_ERROR(SelectJobs(sql, parameters, [&](JobRecord job, const Row&) {
    found = std::move(job);
    return false;
  }));
  return found;
}

absl::StatusOr<std::optional<JobRecord>> Store::FindJob(std::string_view id_or_name,
                                                        std::string_view owner) {
  auto job = SelectJob("SELECT record FROM jobs WHERE id = ?", {id_or_name});
  if (job.ok() && !job->has_value() && !owner.empty()) {
    job = SelectJob(
        "SELECT record FROM jobs WHERE owner = ? AND name = ? ORDER BY sequence DESC LIMIT 1",
        {owner, id_or_name});
  }
  if (!job.ok() || job->has_value()) return job;
  return SelectJob("SELECT record FROM jobs WHERE name = ? ORDER BY sequence DESC LIMIT 1",
                   {id_or_name});
}

absl::StatusOr<std::optional<JobRecord>> Store::FindRequest(std::string_view owner,
                                                            std::string_view request_id) {
  return SelectJob("SELECT record FROM jobs WHERE owner = ? AND request_id = ?",
                   {owner, request_id});
}

absl::StatusOr<std::string> Store::SelectText(std::string_view sql, const sql::Values& parameters) {
  std::string text;
  RETURN_IF_ERROR(database_->Run(sql, parameters, [&](const Row& row) {
    text = row.Bytes(0);
    return false;
  }));
  return text;
}

absl::StatusOr<std::string> Store::FindSweep(std::string_view id_or_name, std::string_view owner) {
  auto id = SelectText("SELECT sweep_id FROM jobs WHERE sweep_id = ? LIMIT 1", {id_or_name});
  if (id.ok() && id->empty() && !owner.empty()) {
    // The concatenation keeps the planner off the owner's index, which may hold far more rows.
    id = SelectText(
        "SELECT sweep_id FROM jobs WHERE sweep_name = ? AND owner || '' = ? "
        "ORDER BY sequence DESC LIMIT 1",
        {id_or_name, owner});
  }
  if (!id.ok() || !id->empty()) return id;
  return SelectText("SELECT sweep_id FROM jobs WHERE sweep_name = ? ORDER BY sequence DESC LIMIT 1",
                    {id_or_name});
}

absl::StatusOr<SecretTimes> Store::ListSecrets(std::string_view owner) {
  SecretTimes secrets;
  RETURN_IF_ERROR(database_->Run(
      "SELECT name, update_micros FROM secrets WHERE owner = ?", {owner}, [&](const Row& row) {
        secrets.emplace(row.Bytes(0), absl::FromUnixMicros(row.Integer(1)));
        return true;
      }));
  return secrets;
}

absl::StatusOr<std::string> Store::FindSecret(std::string_view owner, std::string_view name) {
  return SelectText("SELECT sealed FROM secrets WHERE owner = ? AND name = ?", {owner, name});
}

absl::Status Store::VisitJobs(const JobFilter& filter,
                              const std::function<bool(JobRecord)>& visit) {
  std::string sql = "SELECT record FROM jobs WHERE sequence < ?";
  sql::Values parameters = {filter.before_sequence};
  if (!filter.states.empty()) {
    sql += " AND state IN (";
    for (const records::JobState state : filter.states) {
      sql += "?,";
      parameters.emplace_back(int64_t{state});
    }
    sql.back() = ')';
  }
  if (!filter.sweep_id.empty()) {
    sql += " AND sweep_id = ?";
    parameters.emplace_back(filter.sweep_id);
  }
  if (!filter.owner.empty()) {
    sql += " AND owner = ?";
    parameters.emplace_back(filter.owner);
  }
  if (!filter.name.empty()) {
    sql += " AND name = ?";
    parameters.emplace_back(filter.name);
  }
  for (const auto& [key, value] : filter.tags) {
    sql += " AND sequence IN (SELECT sequence FROM job_tags WHERE key = ? AND value = ?)";
    parameters.insert(parameters.end(), {key, value});
  }
  // A server sends all of an answer, however little of it is read.
  absl::StrAppend(&sql, " ORDER BY sequence DESC LIMIT ", kJobsPerQuery);
  for (int64_t visited = kJobsPerQuery; std::exchange(visited, 0) == kJobsPerQuery;) {
    RETURN_IF_ERROR(SelectJobs(sql, sql::Values(parameters), [&](JobRecord job, const Row&) {
      parameters.front() = job.sequence();
      const bool goes_on = visit(std::move(job));
      visited += goes_on ? 1 : 0;
      return goes_on;
    }));
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<JobRecord>> Store::ListEndedJobs(bool collected, absl::Time end,
                                                            int64_t limit, EndCursor& cursor) {
  std::vector<JobRecord> jobs;
  RETURN_IF_ERROR(SelectJobs(
      "SELECT record, end_micros FROM jobs WHERE collected = ? AND end_micros < ? AND "
      "(end_micros, sequence) > (?, ?) ORDER BY end_micros, sequence LIMIT ?",
      {int64_t{collected}, absl::ToUnixMicros(end), cursor.micros, cursor.sequence, limit},
      [&](JobRecord job, const Row& row) {
        cursor = {row.Integer(1), job.sequence()};
        jobs.push_back(std::move(job));
        return true;
      }));
  return jobs;
}

absl::Status Store::VisitUsage(int64_t first_hour, int64_t end_hour,
                               const std::function<void(const UsageRecord&)>& visit) {
  UsageRecord usage;
  return database_->Run(
      "SELECT hour, owner, queue, model, precision_name, gpu_millis, weighted_millis "
      "FROM gpu_time WHERE hour >= ? AND hour < ? ORDER BY hour",
      {first_hour, end_hour}, [&](const Row& row) {
        usage.set_hour(row.Integer(0));
        usage.set_user(row.Bytes(1));
        usage.set_queue(row.Bytes(2));
        usage.set_model(row.Bytes(3));
        usage.set_precision(row.Bytes(4));
        usage.set_gpu_millis(row.Integer(5));
        usage.set_weighted_millis(row.Integer(6));
        visit(usage);
        return true;
      });
}

}  // namespace muster
