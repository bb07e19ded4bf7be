// What confinement means for one attempt.
#pragma once

#include <string>
#include <vector>

#include "absl/status/status.h"
#include "agent/environment/container/container.h"
#include "agent/supervisor/protocol.h"
#include "common/os/process.h"
#include "muster/v1/agent_service.pb.h"

namespace muster {

struct Sandbox {
  supervisor::Confinement::Way way;
  std::vector<std::string> hidden;     // Canonical, and none under another.
  fs::path owners_folder;              // For the hook and a home, which only one user's jobs share.
  std::vector<std::string> temporary;  // The attempt's TMPDIR and its link, in hidden folders.
  bool is_guests = false;              // As guest_home.h has it.
  fs::path read_only_home;             // The account's, for a guest. Canonical.

  // Whether it can keep a job from writing to a hard link.
  bool protects_links() const { return way != supervisor::Confinement::Way::kAllowList; }
};

// For what a node keeps for a job's owner. It differs for the next holder of a removed user's name.
std::string OwnerKeyOf(const v1::Assignment& assignment);

// With its links resolved as far as it exists, and no final slash.
std::string RealPathOf(const fs::path& path);

// FAILED_PRECONDITION if the job asks for a path that it would not see.
absl::Status CheckNothingIsHidden(const Sandbox& sandbox, const v1::JobSpec& spec);

// Makes a guest's job unable to write to the account's home, but for the paths that it names.
void ProtectAccountsHome(const Sandbox& sandbox, const v1::JobSpec& spec,
                         supervisor::Confinement& confinement);

// Has the sources of the job's linked inputs mounted read-only. One stays writable if `mounts`
// covers it, or if it holds a place that the job must write to, such as its `checkpoint_dir`.
void ProtectSharedInputs(const v1::JobSpec& spec, const Environment& inherited,
                         supervisor::Confinement& confinement);

// Replaces a guest's HOME, and a HOME or a TMPDIR that the job could not write to. The thread's
// jail must let it into the owner's folder.
Environment EnvironmentIn(const Sandbox& sandbox, Environment inherited, const fs::path& scratch);

// Where the hidden paths would show in a container with these mounts.
std::vector<std::string> HiddenAmong(const Sandbox& sandbox,
                                     const std::vector<Container::Mount>& mounts);

// Adds a next step to a failure that the confinement may have caused.
void ExplainConfinement(supervisor::Confinement::Way way, v1::RootCause& cause);

}  // namespace muster
