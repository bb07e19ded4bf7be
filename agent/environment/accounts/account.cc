#include "agent/environment/accounts/account.h"

#include <grp.h>
#include <pwd.h>

#include <algorithm>
#include <cstring>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "common/os/impersonation.h"
#include "common/text/printable.h"

namespace muster {
namespace {

constexpr char kNobody[] = "nobody";
constexpr uid_t kNobodysId = 65534;
constexpr size_t kEntryBytes = size_t{1024} * 1024;  // A group's entry lists all its members.

// Programs write there, so they are of use only to an account that may.
constexpr const char* kScratchVariables[] = {
    "CUDA_CACHE_PATH", "HF_HOME",    "HF_HUB_CACHE", "PYTHONPYCACHEPREFIX",
    "PYTHONUSERBASE",  "TORCH_HOME", "TMPDIR",       "TORCH_EXTENSIONS_DIR"};

// To the kernel, the highest number means "leave it as it is".
std::optional<uint32_t> ParseId(std::string_view text) {
  uint32_t id = 0;
  const bool is_id =
      std::ranges::all_of(text, absl::ascii_isdigit) && absl::SimpleAtoi(text, &id) && ~id != 0;
  return is_id ? std::optional(id) : std::nullopt;
}

std::vector<gid_t> GroupsOf(const passwd& entry) {
  std::vector<gid_t> groups(32);
  int count = static_cast<int>(groups.size());
  while (::getgrouplist(entry.pw_name, entry.pw_gid, groups.data(), &count) < 0 &&
         count > std::ssize(groups)) {
    groups.resize(count);
  }
  groups.resize(count);
  return groups;
}

Account Numbered(uid_t uid, gid_t gid, std::vector<char>& buffer) {
  Account account = {.ids = {uid, gid, {gid}}, .name = absl::StrCat(uid)};
  passwd entry = {};
  passwd* found = nullptr;
  if (::getpwuid_r(uid, &entry, buffer.data(), buffer.size(), &found) == 0 && found != nullptr) {
    account.name = entry.pw_name;
    account.home = entry.pw_dir;
  }
  return account;
}

}  // namespace

absl::StatusOr<Account> LookUpAccount(const std::string& text) {
  std::vector<char> buffer(kEntryBytes / 16);
  if (const size_t colon = text.find(':'); colon != std::string::npos) {
    const std::optional<uid_t> uid = ParseId(text.substr(0, colon));
    const std::optional<gid_t> gid = ParseId(text.substr(colon + 1));
    if (uid && gid) return Numbered(*uid, *gid, buffer);
    return absl::NotFoundError(absl::StrCat("the account ", Quoted(text),
                                            " is not UID:GID, with numbers below 4294967295"));
  }
  const std::string name = text.empty() ? kNobody : text;
  passwd entry = {};
  passwd* found = nullptr;
  const int error = ::getpwnam_r(name.c_str(), &entry, buffer.data(), buffer.size(), &found);
  if (found != nullptr) {
    return Account{.ids = {entry.pw_uid, entry.pw_gid, GroupsOf(entry)},
                   .name = entry.pw_name,
                   .home = entry.pw_dir,
                   .shell = entry.pw_shell};
  }
  // A small image may list no account at all.
  if (name == kNobody) return Account{.ids = {kNobodysId, kNobodysId, {kNobodysId}}, .name = name};
  if (error != 0 && error != ENOENT && error != ESRCH) {
    return absl::UnavailableError(absl::StrCat("the node cannot look up the account ", Quoted(name),
                                               ": ", ::strerror(error)));
  }
  return absl::NotFoundError(
      absl::StrCat("the node has no Unix account ", Quoted(name),
                   "; make it there with `useradd -m ", Printable(name),
                   "`, or have an admin give the job's user another with `muster user add USER "
                   "--replace --account UID:GID >USER.yaml`"));
}

std::optional<gid_t> LookUpGroup(const std::string& text) {
  if (const std::optional<gid_t> id = ParseId(text)) return id;
  std::vector<char> buffer(kEntryBytes);
  group entry = {};
  group* found = nullptr;
  ::getgrnam_r(text.c_str(), &entry, buffer.data(), buffer.size(), &found);
  return found != nullptr ? std::optional(entry.gr_gid) : std::nullopt;
}

Environment EnvironmentOf(const Account& account, Environment inherited) {
  std::erase_if(inherited, [](const auto& variable) { return variable.first.starts_with("XDG_"); });
  const bool only_reads_models = inherited.contains("HF_HUB_OFFLINE");
  for (const std::string_view name : kScratchVariables) {
    const auto variable = inherited.find(std::string(name));
    const int use = only_reads_models && name.starts_with("HF_") ? R_OK : W_OK;
    if (variable != inherited.end() && !MayAccess(variable->second, use | X_OK)) {
      inherited.erase(variable);
    }
  }
  // With a closed folder on it, a missing command would be reported as a forbidden one.
  std::vector<std::string> path = absl::StrSplit(inherited["PATH"], ':');
  std::erase_if(path,
                [](const auto& folder) { return !MayAccess(folder, X_OK) && errno == EACCES; });
  inherited["PATH"] = path.empty() ? "/usr/local/bin:/usr/bin:/bin" : absl::StrJoin(path, ":");

  const bool has_home = account.home.is_absolute() && MayAccess(account.home, W_OK | X_OK);
  if (!has_home) MakeFolders(account.folder / "home").IgnoreError();
  inherited["HOME"] = has_home ? account.home : account.folder / "home";
  inherited["USER"] = inherited["LOGNAME"] = account.name;
  const bool has_shell = !account.shell.empty() && !account.shell.ends_with("/nologin") &&
                         !account.shell.ends_with("/false");
  inherited["SHELL"] = has_shell ? account.shell : "/bin/sh";
  return inherited;
}

}  // namespace muster
