// A database on a PostgreSQL server, which several coordinators share.
#pragma once

#include "coordinator/store/sql.h"

namespace muster::sql {

bool IsPostgresUrl(std::string_view location);

// Empty if the URL is well formed. Never repeats any part of it.
std::string ProblemWithPostgresUrl(const std::string& url);

// A call gives up on a server that is silent for `patience`. After any failure the next call
// connects again.
absl::StatusOr<std::unique_ptr<Database>> OpenPostgres(const std::string& url,
                                                       absl::Duration patience = absl::Seconds(10));

// After a failure to connect: true if the server is absent or not ready, and false if it is there
// and refuses these settings.
bool MayComeUp(const std::string& url, const absl::Status& failure);

}  // namespace muster::sql
