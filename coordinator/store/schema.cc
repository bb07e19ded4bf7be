#include "coordinator/store/schema.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "common/status/macros.h"

namespace muster {
namespace {

// The first entry makes a store of kFirstSchemaVersion, and each further one adds a version. A
// released entry is never edited. One only adds tables, indexes and columns that may be left out,
// so that an older backup still fits.
constexpr std::string_view kMigrations[] = {R"sql(
  CREATE TABLE epoch (value INTEGER NOT NULL);
  INSERT INTO epoch VALUES (0);
  CREATE TABLE jobs (
    sequence INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    owner TEXT NOT NULL,
    request_id TEXT,
    name TEXT NOT NULL,
    state INTEGER NOT NULL,
    record BLOB NOT NULL,  -- muster.store.v1.JobRecord
    sweep_id TEXT,
    sweep_name TEXT,
    UNIQUE (owner, request_id));
  CREATE INDEX jobs_by_name ON jobs (name, sequence);
  CREATE INDEX jobs_by_state ON jobs (state, sequence);
  CREATE INDEX jobs_by_owner ON jobs (owner, sequence);
  CREATE INDEX jobs_by_owners_name ON jobs (owner, name, sequence);
  CREATE INDEX jobs_by_sweep_id ON jobs (sweep_id) WHERE sweep_id IS NOT NULL;
  CREATE INDEX jobs_by_sweep_name ON jobs (sweep_name) WHERE sweep_name IS NOT NULL;
  CREATE TABLE job_tags (
    key TEXT NOT NULL,
    value TEXT NOT NULL,
    sequence INTEGER NOT NULL,
    PRIMARY KEY (key, value, sequence)) WITHOUT ROWID;
  CREATE TABLE nodes (
    name TEXT PRIMARY KEY,
    record BLOB NOT NULL);  -- muster.store.v1.NodeRecord
  CREATE TABLE credentials (
    token_digest TEXT PRIMARY KEY,
    role TEXT NOT NULL,
    name TEXT NOT NULL,
    account TEXT,
    expire_micros INTEGER) WITHOUT ROWID;
  CREATE TABLE secrets (
    owner TEXT NOT NULL,
    name TEXT NOT NULL,
    sealed BLOB NOT NULL,
    update_micros INTEGER NOT NULL,
    PRIMARY KEY (owner, name));
  CREATE TABLE gpu_time (
    hour INTEGER NOT NULL,
    owner TEXT NOT NULL,
    queue TEXT NOT NULL,
    model TEXT NOT NULL,
    precision_name TEXT NOT NULL,
    gpu_millis INTEGER NOT NULL,
    weighted_millis INTEGER NOT NULL,
    PRIMARY KEY (hour, owner, queue, model, precision_name)) WITHOUT ROWID;
  CREATE TABLE audit (
    sequence INTEGER PRIMARY KEY,
    micros INTEGER NOT NULL,
    actor TEXT NOT NULL,
    action_name TEXT NOT NULL,
    subject TEXT NOT NULL,
    detail TEXT NOT NULL);
  CREATE INDEX audit_by_actor ON audit (actor, sequence);
)sql",
                                            R"sql(
  CREATE TABLE job_parts (
    sequence INTEGER NOT NULL,
    part INTEGER NOT NULL,  -- 0 for the JobSpec, and else the number of an AttemptRecord
    record BLOB NOT NULL,
    PRIMARY KEY (sequence, part));
  ALTER TABLE jobs ADD COLUMN end_micros INTEGER DEFAULT 0;  -- NULL until it ends; 0 if unknown
  ALTER TABLE jobs ADD COLUMN collected INTEGER NOT NULL DEFAULT 0;
  CREATE INDEX jobs_by_end ON jobs (collected, end_micros, sequence) WHERE end_micros IS NOT NULL;
  ALTER TABLE epoch ADD COLUMN last_job INTEGER;  -- The highest sequence before a restore
  ALTER TABLE credentials ADD COLUMN first_job INTEGER;
  ALTER TABLE credentials ADD COLUMN suspended INTEGER;
)sql"};
static_assert(std::size(kMigrations) == kSchemaVersion - kFirstSchemaVersion + 1);

}  // namespace

absl::StatusOr<int64_t> CheckSchema(sql::Database& database) {
  ASSIGN_OR_RETURN(const int64_t version, database.SchemaVersion());
  if (version == 0 || (version >= kFirstSchemaVersion && version <= kSchemaVersion)) return version;
  return absl::FailedPreconditionError(absl::StrCat(
      "the store ", database.name(), " has schema version ", version,
      version > 0 && version < kFirstSchemaVersion
          ? ", from before the first release; start Muster 0.1.0 on it once, or use a new store"
          : absl::StrCat(", and this coordinator knows versions up to ", kSchemaVersion,
                         "; run a newer Muster")));
}

absl::Status MigrateSchema(sql::Database& database, int64_t target) {
  ASSIGN_OR_RETURN(const int64_t version, CheckSchema(database));
  RETURN_IF_ERROR(database.PrepareToWrite());
  if (version >= target) return absl::OkStatus();
  std::string script;
  for (int64_t next = std::max<int64_t>(version + 1, kFirstSchemaVersion); next <= target; ++next) {
    script += kMigrations[next - kFirstSchemaVersion];
  }
  return database.Migrate(script, target);
}

std::vector<std::string> DataTables() {
  std::vector<std::string> tables;
  for (const std::string_view migration : kMigrations) {
    const std::vector<std::string_view> parts = absl::StrSplit(migration, "CREATE TABLE ");
    for (size_t i = 1; i < parts.size(); ++i) {
      tables.emplace_back(parts[i].substr(0, parts[i].find(' ')));
    }
  }
  std::erase(tables, "epoch");
  return tables;
}

}  // namespace muster
