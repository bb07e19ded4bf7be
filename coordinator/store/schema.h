// The store's tables, which are the same in SQLite and in PostgreSQL.
#pragma once

#include "coordinator/store/sql.h"

namespace muster {

inline constexpr int kSchemaVersion = 6;

// Its version. Refuses, and leaves alone, a database that a newer release wrote.
absl::StatusOr<int64_t> CheckSchema(sql::Database& database);
// Checks it, and brings it up to `target` in one transaction.
absl::Status MigrateSchema(sql::Database& database, int64_t target = kSchemaVersion);

// Those that a backup holds: all but `epoch`.
std::vector<std::string> DataTables();

}  // namespace muster
