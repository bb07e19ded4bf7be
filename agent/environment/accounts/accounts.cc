#include "agent/environment/accounts/accounts.h"

#include <linux/securebits.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/stat.h>

#include <algorithm>
#include <cstring>

#include "absl/strings/str_cat.h"
#include "agent/environment/accounts/access.h"
#include "common/files/digest.h"
#include "common/files/path_within.h"
#include "common/os/impersonation.h"
#include "common/status/macros.h"
#include "common/text/printable.h"

namespace muster {
namespace {

constexpr uid_t kOverflowId = 65534;
constexpr char kViews[] = "/run/muster-jobs";
constexpr std::string_view kOrRunAsSelf = ", or start the agent with `--run-as self`";
// Each is closed, or holds nothing that is secret.
constexpr std::string_view kAgentsFolders[] = {"attempts", "cache",   "files-v1", "trees-v1",
                                               "records",  "unsaved", "users"};

// What opening the folder would show to every account.
std::optional<fs::path> FindExposed(const fs::path& state_folder) {
  for (const fs::path& path : ListFolder(state_folder)) {
    struct stat info = {};
    if (std::ranges::count(kAgentsFolders, path.filename().native()) == 0 &&
        ::stat(path.c_str(), &info) == 0 && (info.st_mode & 077) != 0) {
      return path;
    }
  }
  return std::nullopt;
}

absl::Status MakeWithMode(const fs::path& folder, mode_t mode) {
  RETURN_IF_ERROR(MakeFolders(folder, mode));
  return ::chmod(folder.c_str(), mode) == 0 ? absl::OkStatus() : FileError("change", folder);
}

// In mounts that only the agent and its children have, and that go with the last of them.
bool ShowAt(const fs::path& folder, const fs::path& view) {
  return ::unshare(CLONE_NEWNS) == 0 && ::mount("", "/", "", MS_REC | MS_SLAVE, nullptr) == 0 &&
         MakeFolders(kViews, 0755).ok() &&
         ::mount("muster", kViews, "tmpfs", MS_NOSUID | MS_NODEV, "mode=711,size=64k") == 0 &&
         ::mkdir(view.c_str(), 0711) == 0 &&
         ::mount(folder.c_str(), view.c_str(), "", MS_BIND | MS_REC, nullptr) == 0;
}

absl::Status CheckCanBecome(const Account& account) {
  // With this bit, root's capabilities would outlast the change.
  if ((::prctl(PR_GET_SECUREBITS) & SECBIT_NO_SETUID_FIXUP) != 0) {
    errno = EPERM;
  } else if (CanImpersonate(account.ids)) {
    return absl::OkStatus();
  }
  const std::string cause = ::strerror(errno);
  return absl::FailedPreconditionError(absl::StrCat(
      "the agent cannot become the account ", Printable(account.name), ": ", cause,
      "; give it CAP_SETUID, CAP_SETGID and a user namespace with that uid", kOrRunAsSelf));
}

}  // namespace

absl::StatusOr<Accounts> Accounts::Open(AccountOptions options, const fs::path& state_folder) {
  Accounts accounts(std::move(options), state_folder);
  if (::geteuid() != 0 && accounts.runs_as_users()) {
    return absl::InvalidArgumentError(
        "--run-as user needs root; start the agent as root, or with `--run-as self`");
  }
  std::error_code ignored;
  accounts.has_others_folders_ =
      accounts.runs_as_users() ||
      (::geteuid() == 0 && fs::exists(accounts.RecordsFolder(), ignored));
  if (!accounts.has_others_folders_) return accounts;
  ASSIGN_OR_RETURN(const Account nobody, LookUpAccount(""));
  if (!accounts.runs_as_users()) {
    // For the jobs that an earlier agent has left.
    if (CanImpersonate(nobody.ids)) accounts.MakeView(nobody).IgnoreError();
    return accounts;
  }
  RETURN_IF_ERROR(CheckCanBecome(nobody));
  RETURN_IF_ERROR(accounts.OpenStateFolder());
  RETURN_IF_ERROR(accounts.MakeView(nobody));
  RETURN_IF_ERROR(MakeWithMode(accounts.RecordsFolder(), 0700));
  return accounts;
}

absl::Status Accounts::OpenStateFolder() const {
  struct stat info = {};
  if (::stat(state_folder_.c_str(), &info) != 0) return FileError("read", state_folder_);
  // A copy of the folder may have lost these modes.
  ::chmod((state_folder_ / "identity.yaml").c_str(), 0600);
  for (const char* name : {"files-v1", "trees-v1"}) ::chmod((state_folder_ / name).c_str(), 0700);
  const std::optional<fs::path> exposed = FindExposed(state_folder_);
  if (exposed && (info.st_mode & 011) != 011) {
    return absl::FailedPreconditionError(absl::StrCat(
        "jobs run as their users, who must pass through the state folder, and could then reach ",
        Printable(exposed->native()), "; move that away, close it with `chmod go=`", kOrRunAsSelf));
  }
  // One that others use too keeps its mode.
  if (!exposed) RETURN_IF_ERROR(MakeWithMode(state_folder_, (info.st_mode & 0755) | 011));
  for (const char* name : {"attempts", "unsaved", "users"}) {
    RETURN_IF_ERROR(MakeWithMode(state_folder_ / name, 0711));
  }
  return absl::OkStatus();
}

absl::Status Accounts::MakeView(const Account& nobody) {
  const std::optional<fs::path> obstacle = [&] {
    const Impersonation user(nobody.ids);
    return WhatBlocks(state_folder_, X_OK);
  }();
  if (!obstacle) return absl::OkStatus();
  // Of its own, since an attempt's processes are known by a path that must be unique on the
  // machine.
  const fs::path view = fs::path(kViews) / DigestOf(state_folder_.native()).substr(0, 12);
  if (ShowAt(state_folder_, view)) {
    view_ = view;
    return absl::OkStatus();
  }
  const std::string cause = ::strerror(errno);
  return absl::FailedPreconditionError(
      absl::StrCat("jobs run as their users, but ", Printable(obstacle->native()),
                   " keeps them from the state folder, and the agent cannot mount it elsewhere (",
                   cause, "); choose a --state-dir such as /var/lib/muster-agent", kOrRunAsSelf));
}

fs::path Accounts::Outside(const fs::path& path) const {
  const std::optional<std::string> within = PathWithin(path, view_);
  return within ? state_folder_ / *within : path;
}

absl::StatusOr<Account> Accounts::Find(const std::string& account) const {
  ASSIGN_OR_RETURN(Account found, LookUpAccount(account));
  std::ranges::copy(options_.extra_groups, std::back_inserter(found.ids.groups));
  found.folder = view_ / "users" / absl::StrCat(found.ids.uid);
  return found;
}

absl::StatusOr<std::optional<Account>> Accounts::Admit(const std::string& account,
                                                       const fs::path& attempt_folder) const {
  std::optional<Account> admitted;
  if (runs_as_users()) {
    // They may have been deleted under the running agent.
    if (::access(RecordsFolder().c_str(), F_OK) != 0 ||
        ::access(AttemptsFolder().c_str(), F_OK) != 0) {
      RETURN_IF_ERROR(MakeFolders(state_folder_, 0700));
      RETURN_IF_ERROR(OpenStateFolder());
      RETURN_IF_ERROR(MakeWithMode(RecordsFolder(), 0700));
    }
    // A view is a mount of the folder that is gone, which only a new start replaces.
    if (::access(AttemptsFolder().c_str(), F_OK) != 0) {
      return absl::UnavailableError("the agent's state folder was deleted; restart the agent");
    }
    ASSIGN_OR_RETURN(Account found, Find(account));
    if ((found.ids.uid == 0 || found.ids.gid == 0) && !options_.allows_root) {
      return absl::FailedPreconditionError(absl::StrCat(
          "the account ", Quoted(account), " has root's ", found.ids.uid == 0 ? "uid" : "group",
          "; have an admin give the job's user another with `muster user add USER --replace "
          "--account UID:GID >USER.yaml`, or start "
          "the agent with --allow-root-jobs"));
    }
    if (found.ids.uid != 0) admitted = std::move(found);
  }
  if (!has_others_folders_) return admitted;
  // An earlier agent, with other flags, may have begun it.
  ::rmdir(attempt_folder.c_str());
  if (struct stat info = {}; ::lstat(attempt_folder.c_str(), &info) == 0 &&
                             info.st_uid != (admitted ? admitted->ids.uid : 0)) {
    return absl::UnavailableError("the attempt was begun under another account");
  }
  if (!admitted) return admitted;
  RETURN_IF_ERROR(CheckCanBecome(*admitted));
  RETURN_IF_ERROR(Give(admitted->folder, admitted->ids));
  RETURN_IF_ERROR(Give(attempt_folder, admitted->ids));
  return admitted;
}

absl::Status Accounts::Give(const fs::path& folder, const UnixIds& ids) const {
  RETURN_IF_ERROR(MakeFolders(folder, 0700));
  if (::lchown(folder.c_str(), ids.uid, ids.gid) == 0) return absl::OkStatus();
  const std::string cause = ::strerror(errno);
  return absl::FailedPreconditionError(absl::StrCat(
      "the agent cannot give ", Printable(Outside(folder).native()), " to the job's account: ",
      cause, "; give it CAP_CHOWN and a state folder on a local disk", kOrRunAsSelf));
}

std::optional<UnixIds> Accounts::OwnerOf(const fs::path& folder,
                                         const std::optional<std::string>& account) const {
  struct stat info = {};
  if (!has_others_folders_ || ::lstat(folder.c_str(), &info) != 0 || info.st_uid == 0) {
    return std::nullopt;
  }
  if (account) {
    const absl::StatusOr<Account> found = Find(*account);
    if (found.ok() && found->ids.uid == info.st_uid) return found->ids;
  }
  return UnixIds{info.st_uid, info.st_gid};
}

void Accounts::Remove(const fs::path& folder) const {
  {
    const Impersonation owner(OwnerOf(folder));
    RemoveAll(folder);
  }
  if (has_others_folders_) ::rmdir(folder.c_str());
}

std::optional<UnixIds> Accounts::LeastIdsFor(const fs::path& program) const {
  if (!runs_as_users()) return std::nullopt;
  const absl::StatusOr<Account> nobody = Find("");
  UnixIds ids = nobody.ok() ? nobody->ids : UnixIds{kOverflowId, kOverflowId};
  const std::optional<fs::path> obstacle = [&] {
    const Impersonation user(ids);
    return WhatBlocks(program, X_OK);
  }();
  struct stat info = {};
  if (!obstacle || ::stat(obstacle->c_str(), &info) != 0) return ids;
  if (info.st_gid != 0 && (info.st_mode & S_IXGRP) != 0) {
    ids.groups.push_back(info.st_gid);
  } else if (info.st_uid != 0) {
    ids.uid = info.st_uid;
  } else if ((info.st_mode & S_IWGRP) == 0 && !WhatOthersCanChange(*obstacle)) {
    return std::nullopt;
  }
  return ids;
}

std::vector<std::string> Accounts::Warnings(const std::vector<fs::path>& pythons) const {
  std::vector<std::string> warnings;
  const absl::StatusOr<Account> nobody = Find("");
  if (!runs_as_users() || !nobody.ok()) return warnings;
  const auto check_access = [&](std::string_view what, const fs::path& program) {
    const Impersonation user(nobody->ids);
    const absl::Status status = CheckAccess(nobody->name, what, program, X_OK);
    if (!status.ok())
      warnings.push_back(absl::StrCat("jobs run as their users, and ", status.message()));
  };
  const auto check_trust = [&](const fs::path& path) {
    const std::optional<fs::path> weak = WhatOthersCanChange(path);
    if (!weak) return;
    warnings.push_back(absl::StrCat("the agent relies on ", Printable(path.native()),
                                    " as root, but others can change ", Printable(weak->native()),
                                    ", and so take the agent over; leave that to root alone"));
  };
  check_access("the trainer", SiblingProgram("muster-trainer"));
  check_trust(SiblingProgram("muster-supervisor"));
  check_trust(state_folder_);
  for (const fs::path& python : pythons) {
    check_access("the Python", python);
  }
  return warnings;
}

}  // namespace muster
