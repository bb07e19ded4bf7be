// The store's tables, which are the same in SQLite and in PostgreSQL.
#pragma once

#include "coordinator/store/sql.h"

namespace muster {

inline constexpr int kFirstSchemaVersion = 5;  // That of release 0.1.0.
inline constexpr int kSchemaVersion = 6;

// Its version; 0 if it is empty. Refuses, and leaves alone, one of a version outside that range.
absl::StatusOr<int64_t> CheckSchema(sql::Database& database);
// Checks it, and brings it up to `target` in one transaction.
absl::Status MigrateSchema(sql::Database& database, int64_t target = kSchemaVersion);

// Those that a backup holds: all but `epoch`.
std::vector<std::string> DataTables();

}  // namespace muster
