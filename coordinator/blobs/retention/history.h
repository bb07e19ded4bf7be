// Deletes old records: of jobs whose files are gone, of lost nodes, and the audit log's.
#pragma once

#include <functional>
#include <optional>

#include "common/config/daemon_flags.h"
#include "common/files/retention.h"
#include "coordinator/engine/engine.h"

namespace muster {

struct Lifetimes {
  // Of jobs' logs and files. Without one, they go after kDefaultRetention only if room is short.
  std::optional<absl::Duration> retention;
  absl::Duration history;  // Of records.

  // For how long an ended job keeps its files whatever the room, and for how long at most.
  absl::Duration Least() const { return retention.value_or(kDefaultRetention); }
  absl::Duration Most() const { return retention.value_or(std::max(history, kDefaultRetention)); }
};

// Leaves `retention` as it is unless the flag is given.
config::DaemonFlag JobRetentionFlag(absl::Duration& retention);
config::DaemonFlag HistoryFlag(absl::Duration& history);

// In small commits, for as long as `goes_on` says so. `now` is by the RetentionClock.
absl::Status DeleteOldRecords(Engine& engine, Credentials& credentials, const Lifetimes& lifetimes,
                              absl::Time now, const std::function<bool()>& goes_on);

}  // namespace muster
