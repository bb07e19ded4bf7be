// Deletes old records: of jobs whose files are gone, of lost nodes, and the audit log's.
#pragma once

#include <functional>

#include "common/config/daemon_flags.h"
#include "coordinator/engine.h"

namespace muster {

struct Lifetimes {
  absl::Duration retention;  // Of jobs' logs and files.
  absl::Duration history;    // Of records.
};

config::DaemonFlag HistoryFlag(absl::Duration& history);

// In small commits, for as long as `goes_on` says so.
absl::Status DeleteOldRecords(Engine& engine, Credentials& credentials, const Lifetimes& lifetimes,
                              const std::function<bool()>& goes_on);

}  // namespace muster
