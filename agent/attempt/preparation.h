// Gets a node ready for an attempt's ranks: their files, secrets, setup and Python.
#pragma once

#include "agent/attempt/files.h"
#include "agent/attempt/launch_plan.h"
#include "agent/environment/accounts/accounts.h"
#include "agent/storage/file_cache.h"
#include "common/os/fd.h"

namespace muster {

struct Preparation {
  const v1::Assignment& assignment;
  const LaunchSite& site;
  const AttemptFolder& folder;
  const Transfer& transfer;
  FileCache& cache;
  const Accounts& accounts;
  const LocalFiles& left_behind;  // By the job's last attempt.
  std::function<absl::StatusOr<v1::GetSuppliesResponse>()> get_supplies;
  // Says what takes the time: "running its setup".
  std::function<void(std::string_view activity)> announce;
  // Waits a moment, or for `fd`. Fails once the attempt is to be stopped.
  std::function<absl::Status(int fd)> wait;
};

struct Prepared {
  FilledFolder folder;
  Supplies supplies;
  std::vector<Fd> locks;  // For the ranks to hold.
  std::optional<v1::Python> python;
};

// The thread must impersonate the site's account.
// UNAVAILABLE if the node is the cause of a failure, and not the job.
absl::StatusOr<Prepared> Prepare(const Preparation& preparation);

}  // namespace muster
