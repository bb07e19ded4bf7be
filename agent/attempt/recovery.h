// Jobs' folders that outlast their agent, or the coordinator's interest in their attempt.
#pragma once

#include <optional>
#include <vector>

#include "agent/attempt/files.h"
#include "agent/environment/accounts/accounts.h"

namespace muster {

struct Launched {
  LaunchRecord record;
  AttemptFolder folder;  // By the path that its ranks know.
};

// Not flushed: only a reboot could lose it, and that ends the ranks too. Where jobs run as their
// users it is kept apart from the job's folder, since it names the account.
absl::Status KeepLaunchRecord(const LaunchRecord& launch, const AttemptFolder& folder,
                              const Accounts& accounts);

// The attempts that an earlier agent launched. What it had only begun to prepare is cleared.
std::vector<Launched> FindLaunched(const Accounts& accounts);

// Whether ranks have been started in this folder under attempts/.
bool WasLaunched(const fs::path& root, const Accounts& accounts);

// Of an attempt that runs here, whichever release started it.
AttemptFolder FolderOf(const std::string& attempt_id, const Accounts& accounts);

// For a folder whose files are stored: frees its path for the job's next attempt, deletes its
// record, and returns where it is now.
fs::path MoveAside(const AttemptFolder& folder, const Accounts& accounts);

// Moves the folder to unsaved/, under its attempt's name.
void KeepAsUnsaved(const AttemptFolder& folder, const Accounts& accounts);

// For a folder under unsaved/. Nothing if its record is gone.
std::optional<Launched> ReadUnsaved(const fs::path& root, const Accounts& accounts);

// Once that folder is no longer to be delivered.
void ForgetUnsaved(const AttemptFolder& folder, const Accounts& accounts);

}  // namespace muster
