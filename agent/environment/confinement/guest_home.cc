#include "agent/environment/confinement/guest_home.h"

#include <fcntl.h>
#include <pwd.h>

#include <algorithm>
#include <cstdlib>
#include <set>

#include "absl/strings/str_cat.h"
#include "agent/environment/confinement/private_paths.h"
#include "common/files/workdir/credentials.h"
#include "common/os/impersonation.h"
#include "common/os/is_under.h"
#include "common/os/path_jail.h"
#include "common/text/units.h"

namespace muster {
namespace {

// Names with a dot hold programs' state and logins, so a guest starts without them. These are the
// exceptions: Pythons, and where packages come from.
constexpr const char* kLinked[] = {".condarc",   ".config/pip", ".config/uv",
                                   ".local/lib", ".pip",        ".pyenv"};
// Likewise what these hold, beside which a guest may put more.
constexpr const char* kLinkedWithin[] = {".conda/envs", ".local/bin", ".local/share/uv/python",
                                         ".venvs", ".virtualenvs"};
// Downloaded models. Each file is linked, so that a guest can add to any of them.
constexpr const char* kModelCaches[] = {".cache/huggingface/hub", ".cache/torch/hub/checkpoints"};
constexpr size_t kMostModelFiles = 20'000;

bool IsAgentsAccount(const std::string& account) {
  passwd entry = {};
  passwd* found = nullptr;
  std::vector<char> buffer(64 * kKiB);
  ::getpwuid_r(::geteuid(), &entry, buffer.data(), buffer.size(), &found);
  return (found != nullptr && account == entry.pw_name) ||
         account.starts_with(absl::StrCat(::geteuid(), ":"));
}

// Canonical. Empty if it is not set, or not there.
fs::path PathInVariable(const char* name) {
  const char* value = std::getenv(name);
  std::error_code ignored;
  return value != nullptr && value[0] == '/' ? fs::canonical(value, ignored) : fs::path();
}

std::vector<fs::path> CredentialsOf(const fs::path& home) {
  std::vector<fs::path> paths = {PathInVariable("HF_TOKEN_PATH")};
  for (const char* name : {"token", "stored_tokens"}) {
    paths.push_back(PathInVariable("HF_HOME") / name);
    paths.push_back(PathInVariable("XDG_CACHE_HOME") / "huggingface" / name);
  }
  for (const std::string_view place : CredentialPlacesInHome()) paths.push_back(home / place);
  std::erase_if(paths, std::mem_fn(&fs::path::is_relative));
  return paths;
}

void AddModelFiles(const fs::path& cache, std::vector<fs::path>& paths) {
  const size_t most = paths.size() + kMostModelFiles;
  std::error_code error;
  for (fs::recursive_directory_iterator it(cache, error), end; it != end && paths.size() < most;
       it.increment(error)) {
    const fs::path& path = it->path();
    if (path.filename().native().starts_with('.') || path.extension() == ".incomplete") {
      it.disable_recursion_pending();
    } else if (std::error_code ignored; it->is_symlink(ignored) || !it->is_directory(ignored)) {
      paths.push_back(path);
    }
  }
}

std::vector<fs::path> SharedPartsOf(const fs::path& home) {
  std::vector<fs::path> paths = ListFolder(home);
  std::erase_if(paths, [](const fs::path& path) {
    return path.filename().native().starts_with('.') && !MayAccess(path / "pyvenv.cfg", F_OK) &&
           !MayAccess(path / "conda-meta", F_OK);
  });
  for (const char* name : kLinked) {
    if (MayAccess(home / name, F_OK)) paths.push_back(home / name);
  }
  for (const char* name : kLinkedWithin) {
    std::ranges::move(ListFolder(home / name), std::back_inserter(paths));
  }
  for (const char* name : kModelCaches) AddModelFiles(home / name, paths);
  return paths;
}

// What the guest has put in that place stays.
void Share(const fs::path& original, const fs::path& place, const fs::path& own_home) {
  // The hub's library rewrites these in place.
  const bool is_copied = original.parent_path().filename() == "refs";
  const std::string text = is_copied ? ReadFile(original, kKiB).value_or("") : "";
  const ScopedJail jail(JailAround(own_home));
  if (!MakeFolders(place.parent_path(), 0700).ok()) return;
  if (!text.empty()) {
    WriteToFile(place, text, O_EXCL).IgnoreError();
  } else {
    MakeLink(original, place);
  }
}

// Such a link would keep the guest from using the name.
void RemoveDeadLinks(const fs::path& home, const fs::path& own_home) {
  const ScopedJail jail(JailAround(own_home));
  for (const fs::path& path : ListFolder(own_home)) {
    std::error_code ignored;
    const fs::path target = fs::read_symlink(path, ignored);
    if (target == home / path.filename() && !fs::exists(fs::symlink_status(target, ignored))) {
      RemoveAll(path);
    }
  }
}

}  // namespace

bool IsGuest(const v1::Assignment& assignment) {
  return assignment.owner() != "admin" && !IsAgentsAccount(assignment.account());
}

void CloseAccountsHome(Sandbox& sandbox) {
  sandbox.is_guests = true;
  const fs::path home = PathInVariable("HOME");
  std::set<fs::path> hidden(sandbox.hidden.begin(), sandbox.hidden.end());
  for (const fs::path& path : CredentialsOf(home)) {
    std::error_code error;
    const fs::path real = fs::canonical(path, error);
    // It may be a link to /dev/null.
    if (!error && !fs::is_other(real, error) && !IsUnder(home.native(), real.native()))
      hidden.insert(real);
  }
  sandbox.hidden = Outermost(hidden);
  // A container's account often has / or /tmp for a home, which is nobody's own.
  const auto hides_home = [&](const std::string& path) { return IsUnder(home.native(), path); };
  if (!home.empty() && !IsUnder("/tmp", home.native()) &&
      std::ranges::none_of(sandbox.hidden, hides_home)) {
    sandbox.read_only_home = home;
  }
}

void EnterGuestHome(const Sandbox& sandbox, Environment& environment) {
  const fs::path own = sandbox.owners_folder / "home";
  for (const char* name : {".cache", ".config"}) MakeFolders(own / name, 0700).IgnoreError();
  if (const fs::path& home = sandbox.read_only_home; !home.empty()) {
    RemoveDeadLinks(home, own);
    for (const fs::path& path : SharedPartsOf(home)) {
      const auto hides = [&](const std::string& each) { return IsUnder(path.native(), each); };
      if (std::ranges::none_of(sandbox.hidden, hides)) {
        Share(path, own / path.lexically_relative(home), own);
      }
    }
  }
  environment["HOME"] = own;
  for (const char* name : {"XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME", "HF_TOKEN_PATH"}) {
    environment.erase(name);
  }
  // A cache that the operator has named stays shared, but not the login in it.
  if (environment.contains("HF_HOME") || environment.contains("XDG_CACHE_HOME")) {
    environment["HF_TOKEN_PATH"] = own / ".cache/huggingface/token";
  }
}

}  // namespace muster
