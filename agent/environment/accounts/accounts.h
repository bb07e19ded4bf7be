// Keeps the jobs of a root agent apart from it and from each other.
//
// An attempt's folder belongs to its account, and stands in a folder that only root can change.
// Whoever works in it impersonates that account (common/os/impersonation.h), so nothing that a job
// leaves there can borrow root's rights. What the agent must believe is kept under records/
// instead.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "agent/environment/accounts/account.h"

namespace muster {

struct AccountOptions {
  bool runs_as_users = ::geteuid() == 0;
  bool allows_root = false;
  std::vector<gid_t> extra_groups;
};

// Thread-safe. Its callers must not be impersonating.
class Accounts {
 public:
  // Lets every account pass through the state folder. Call it before any thread starts, since it
  // may give the agent mounts of its own.
  static absl::StatusOr<Accounts> Open(AccountOptions options, const fs::path& state_folder);

  bool runs_as_users() const { return options_.runs_as_users; }

  // The state folder by a path that every account can follow, even if it lies under /root.
  const fs::path& view() const { return view_; }
  // The same place by the path that the rest of the machine knows.
  fs::path Outside(const fs::path& path) const;

  // Where a new attempt's folder goes.
  fs::path AttemptsFolder() const { return (runs_as_users() ? view_ : state_folder_) / "attempts"; }
  // For a launch record that is out of its job's reach.
  fs::path RecordsFolder() const { return state_folder_ / "records"; }

  // Finds a job's account, and gives it the attempt's folder. Nothing if the job runs as the agent.
  // UNAVAILABLE if the node is the cause of a failure, and not the job.
  absl::StatusOr<std::optional<Account>> Admit(const std::string& account,
                                               const fs::path& attempt_folder) const;

  // Whom to impersonate in an attempt's or an account's folder; nothing if it is the agent's. The
  // groups are those of `account`, if that still names the owner.
  std::optional<UnixIds> OwnerOf(const fs::path& folder,
                                 const std::optional<std::string>& account = std::nullopt) const;
  // Of such a folder, with its owner's rights. Best effort.
  void Remove(const fs::path& folder) const;

  // For a program that users may be able to change: `nobody`, or else whoever the folder in the way
  // lets in. Nothing if jobs run as the agent, or if only root can get to the program.
  std::optional<UnixIds> LeastIdsFor(const fs::path& program) const;

  // What will keep jobs that run as `nobody` from working, or puts the agent at their mercy.
  std::vector<std::string> Warnings(const std::vector<fs::path>& pythons) const;

 private:
  Accounts(AccountOptions options, const fs::path& state_folder)
      : options_(std::move(options)), state_folder_(state_folder), view_(state_folder) {}

  absl::StatusOr<Account> Find(const std::string& account) const;
  absl::Status OpenStateFolder() const;
  absl::Status MakeView(const Account& nobody);
  absl::Status Give(const fs::path& folder, const UnixIds& ids) const;

  AccountOptions options_;
  fs::path state_folder_;
  fs::path view_;
  bool has_others_folders_ = false;
};

}  // namespace muster
