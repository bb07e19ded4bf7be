#include "agent/environment/confinement/confiner.h"

#include "absl/strings/str_cat.h"
#include "agent/environment/confinement/guest_home.h"
#include "agent/supervisor/confinement/confinement.h"
#include "agent/supervisor/confinement/landlock.h"
#include "common/files/digest.h"
#include "common/os/run_program.h"
#include "common/status/macros.h"

namespace muster {
namespace {

using Way = supervisor::Confinement::Way;

// In a process of its own, which a seccomp filter may kill for it. Returns the Landlock ABI.
std::optional<int> Try(Way way, const fs::path& folder) {
  const absl::StatusOr<ProgramResult> run = RunProgram(
      {.command = {SiblingProgram("muster-supervisor"), std::string(supervisor::kTryFlag),
                   absl::StrCat(static_cast<int>(way)), folder}});
  const int abi = run.ok() ? run->exit_code - supervisor::kConfinedWithAbi : -1;
  return abi >= 0 && abi < supervisor::kConfinedWithAbi ? std::optional(abi) : std::nullopt;
}

}  // namespace

Confiner::Confiner(const ConfinementOptions& options, const fs::path& state_folder,
                   const fs::path& cache_folder)
    : cache_folder_(cache_folder), private_paths_(state_folder, options.hidden) {
  if (!options.confines) return;
  for (const Way way : {Way::kMountNamespace, Way::kUserNamespace, Way::kAllowList}) {
    if (const std::optional<int> abi = Try(way, state_folder)) {
      way_ = way;
      landlock_abi_ = *abi;
      return;
    }
  }
}

std::string Confiner::Description() const {
  if (!way_) return "";
  const bool has_landlock =
      way_ == Way::kAllowList || landlock_abi_ >= supervisor::kFirstAbiWithRenames;
  return absl::StrCat("jobs are confined by ",
                      way_ == Way::kMountNamespace  ? "a mount namespace"
                      : way_ == Way::kUserNamespace ? "a user namespace"
                                                    : "an allow-list",
                      has_landlock ? absl::StrCat(", with Landlock ABI ", landlock_abi_) : "",
                      landlock_abi_ < supervisor::kFirstAbiWithScopes
                          ? "; they can still signal each other, which takes Landlock ABI 6 to stop"
                          : "");
}

absl::StatusOr<std::optional<Sandbox>> Confiner::SandboxFor(const v1::Assignment& assignment,
                                                            const Transfer& transfer) {
  if (!way_) return std::nullopt;
  ASSIGN_OR_RETURN(const v1::DescribeStorageResponse storage, transfer.SharedStorage());
  private_paths_.NoteBlobFolder(storage.blob_folder());
  Sandbox sandbox = {
      .way = *way_,
      .hidden = private_paths_.List(),
      .owners_folder = cache_folder_ / "owners" / DigestOf(OwnerKeyOf(assignment)).substr(0, 16)};
  if (IsGuest(assignment)) CloseAccountsHome(sandbox);
  return sandbox;
}

std::shared_ptr<const PathJail> Confiner::JailFor(const fs::path& job_folder) {
  return way_ ? JailFor(job_folder, private_paths_.List()) : nullptr;
}

std::shared_ptr<const PathJail> Confiner::JailFor(const fs::path& job_folder,
                                                  const std::vector<std::string>& hidden) const {
  const auto jail = std::make_shared<PathJail>(*JailAround(job_folder));
  jail->closed.assign(hidden.begin(), hidden.end());
  jail->closed.emplace_back("/proc");
  if (fs::path blobs = private_paths_.blob_folder(); !blobs.empty()) {
    jail->by_name.push_back(std::move(blobs));
  }
  return jail;
}

}  // namespace muster
