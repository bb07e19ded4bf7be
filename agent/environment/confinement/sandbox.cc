#include "agent/environment/confinement/sandbox.h"

#include <sys/stat.h>

#include <algorithm>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "agent/environment/confinement/guest_home.h"
#include "common/jobs/launch.h"
#include "common/os/impersonation.h"
#include "common/os/is_under.h"
#include "common/os/path_jail.h"
#include "common/text/printable.h"

namespace muster {
namespace {

using Way = supervisor::Confinement::Way;

struct Symptom {
  std::string_view text;
  bool by_mounts;
  bool by_allow_list;
  std::string_view advice;
};

constexpr std::string_view kCopyInput =
    "keeps large and shared inputs, Muster's own folders and another user's home read-only; to "
    "change an input, copy it to $MUSTER_SCRATCH_DIR, and name a shared path in `mounts` to write "
    "there";
constexpr Symptom kSymptoms[] = {
    {"Read-only file system", true, false, kCopyInput},
    {"Device or resource busy", true, false, kCopyInput},
    {"Invalid cross-device link", true, false,
     "makes the job's folder a mount of its own; use shutil.move, cp or ln -s, or put the "
     "temporary "
     "file beside its target"},
    {"Invalid cross-device link", false, true,
     "can rename no file into another folder before Linux 5.19; use shutil.move"},
    {"Permission denied", false, true,
     "closes Muster's own folders, allows no new file directly in a folder above them, and keeps "
     "another user's home read-only; write to the workdir, $TMPDIR or a new folder in $HOME"},
    {"\"no new privileges\" flag", true, true,
     "rules out sudo; only an agent that is started with --no-confine allows it"},
};

bool IsHidden(const Sandbox& sandbox, const fs::path& path) {
  const std::string real = RealPathOf(path);
  return std::ranges::any_of(sandbox.hidden, [&](const auto& each) { return IsUnder(real, each); });
}

bool HoldsHidden(const Sandbox& sandbox, const fs::path& path) {
  const std::string real = RealPathOf(path);
  return !real.empty() &&
         std::ranges::any_of(sandbox.hidden, [&](const auto& each) { return IsUnder(each, real); });
}

bool TakesNewFiles(const Sandbox& sandbox, const fs::path& folder) {
  if (const fs::path& home = sandbox.read_only_home; !home.empty()) {
    const std::string real = RealPathOf(folder);
    if (IsUnder(real, home.native()) ||
        (sandbox.way == Way::kAllowList && IsUnder(home.native(), real)))
      return false;
  }
  return !IsHidden(sandbox, folder) &&
         (sandbox.way != Way::kAllowList || !HoldsHidden(sandbox, folder));
}

// Makes `copy` a folder that has all that `folder` has, by links, and takes new entries too.
void Mirror(const Sandbox& sandbox, const fs::path& folder, const fs::path& copy) {
  if (!MakeFolders(copy, 0700).ok() || IsHidden(sandbox, folder)) return;
  for (const fs::path& path : ListFolder(folder)) {
    // By its name, since a link may lead in a circle, or to a mount that has died.
    const auto is_below = [&](const std::string& each) { return IsUnder(each, path.native()); };
    if (std::ranges::count(sandbox.hidden, path.native()) > 0) continue;
    if (std::ranges::any_of(sandbox.hidden, is_below)) {
      Mirror(sandbox, path, copy / path.filename());
    } else {
      MakeLink(path, copy / path.filename());
    }
  }
}

}  // namespace

std::string OwnerKeyOf(const v1::Assignment& assignment) {
  if (assignment.owners_first_job() == 0) return assignment.owner();
  return absl::StrCat(assignment.owner(), "/", assignment.owners_first_job());
}

std::string RealPathOf(const fs::path& path) {
  std::error_code ignored;
  const fs::path real = fs::weakly_canonical(path, ignored);
  return real.has_filename() ? real : real.parent_path();
}

absl::Status CheckNothingIsHidden(const Sandbox& sandbox, const v1::JobSpec& spec) {
  const auto refusal = [](const std::string& path) {
    return absl::FailedPreconditionError(absl::StrCat(
        "the node hides ", Printable(path),
        " from jobs, since Muster keeps credentials or others' files there; use another path"));
  };
  std::vector<std::string> paths = PathsNeededBy(spec);
  paths.insert(paths.end(), {spec.workdir().path(), spec.checkpoint_dir()});
  for (const std::string& path : paths) {
    if (path.starts_with('/') && IsHidden(sandbox, path)) return refusal(path);
  }
  // A runtime is not confined, and takes paths as in `oci:/images/x:latest`. It starts in the root.
  for (const std::string_view part : absl::StrSplit(spec.image(), ':', absl::SkipEmpty())) {
    const fs::path path = fs::path("/") / part;
    const bool is_folder_of_image = spec.image().starts_with('/') && HoldsHidden(sandbox, path);
    if (is_folder_of_image || IsHidden(sandbox, path)) return refusal(path);
  }
  return absl::OkStatus();
}

void ProtectAccountsHome(const Sandbox& sandbox, const v1::JobSpec& spec,
                         supervisor::Confinement& confinement) {
  if (sandbox.read_only_home.empty()) return;
  std::vector<std::string> named(spec.mounts().begin(), spec.mounts().end());
  named.insert(named.end(), {spec.workdir().path(), spec.checkpoint_dir()});
  for (const std::string& path : named) {
    if (!path.starts_with('/')) continue;
    const std::string real = RealPathOf(path);
    if (IsUnder(sandbox.read_only_home.native(), real)) return confinement.writable.clear();
    if (IsUnder(real, sandbox.read_only_home.native())) confinement.writable.push_back(real);
  }
  confinement.read_only = sandbox.read_only_home;
}

void ProtectSharedInputs(const v1::JobSpec& spec, const Environment& inherited,
                         supervisor::Confinement& confinement) {
  std::vector<std::string> written = confinement.own;
  written.insert(written.end(), spec.mounts().begin(), spec.mounts().end());
  written.insert(written.end(), {spec.workdir().path(), spec.checkpoint_dir()});
  for (const char* name : {"HOME", "HF_HOME"}) {
    if (inherited.contains(name)) written.push_back(inherited.at(name));
  }
  for (const v1::Input& input : spec.inputs()) {
    if (input.source().empty()) continue;
    const std::string source = RealPathOf(input.source());
    const auto is_within = [&](const std::string& path) {
      return path.starts_with('/') && IsUnder(RealPathOf(path), source);
    };
    const auto covers = [&](const std::string& path) { return IsUnder(source, RealPathOf(path)); };
    if (std::ranges::any_of(written, is_within) || std::ranges::any_of(spec.mounts(), covers)) {
      continue;
    }
    // The dot has autofs mount a folder first.
    struct stat info = {};
    if (::stat((source + "/.").c_str(), &info) == 0 ||
        (::stat(source.c_str(), &info) == 0 && S_ISREG(info.st_mode))) {
      confinement.links.push_back({source, info.st_ino});
    }
  }
}

Environment EnvironmentIn(const Sandbox& sandbox, Environment inherited, const fs::path& scratch) {
  if (const auto home = inherited.find("HOME");
      !sandbox.is_guests && home != inherited.end() && !TakesNewFiles(sandbox, home->second)) {
    const fs::path own = sandbox.owners_folder / "home";
    Mirror(sandbox, RealPathOf(home->second), own);
    home->second = own;
  }
  // Without them, programs keep their caches under HOME.
  std::erase_if(inherited, [&](const auto& variable) {
    const auto& [name, value] = variable;
    const bool is_cache = name.starts_with("XDG_") || name.starts_with("HF_") ||
                          name.starts_with("TORCH_") || name == "CUDA_CACHE_PATH";
    return is_cache && value.starts_with('/') && !TakesNewFiles(sandbox, value);
  });
  if (sandbox.is_guests) EnterGuestHome(sandbox, inherited);
  if (TakesNewFiles(sandbox, inherited.contains("TMPDIR") ? inherited["TMPDIR"] : "/tmp")) {
    return inherited;
  }
  // A short path is best, since that of a socket has 107 bytes at most.
  inherited["TMPDIR"] = scratch;
  for (const char* usual : {"/var/tmp", "/tmp"}) {
    if (TakesNewFiles(sandbox, usual) && MayAccess(usual, W_OK)) inherited["TMPDIR"] = usual;
  }
  return inherited;
}

std::vector<std::string> HiddenAmong(const Sandbox& sandbox,
                                     const std::vector<Container::Mount>& mounts) {
  std::vector<std::string> inside;
  for (const Container::Mount& mount : mounts) {
    const fs::path place = (mount.path / "").lexically_normal().parent_path();
    const std::string real = RealPathOf(mount.path);
    for (const std::string& hidden : sandbox.hidden) {
      if (IsUnder(real, hidden)) {
        inside.push_back(place);
      } else if (IsUnder(hidden, real)) {
        inside.push_back(place / fs::path(hidden).lexically_relative(real));
      }
    }
  }
  return inside;
}

void ExplainConfinement(Way way, v1::RootCause& cause) {
  constexpr std::string_view kStart = "this node confines its jobs, which ";
  const auto says = [&](std::string_view text) {
    return absl::StrContains(cause.message(), text) || absl::StrContains(cause.output(), text);
  };
  const auto advise = [&](std::string_view advice) {
    absl::StrAppend(cause.mutable_next_step(), cause.next_step().empty() ? "" : "; also, ", kStart,
                    advice);
  };
  if (way == Way::kUserNamespace && says("Invalid argument") &&
      (says("chgrp") || says("chown") || says("ownership"))) {
    return advise(
        "lets them give files only to the account's main group; write into a folder that "
        "has the group and `chmod g+s`, or start the agent with --no-confine");
  }
  for (const Symptom& symptom : kSymptoms) {
    if ((way == Way::kAllowList ? symptom.by_allow_list : symptom.by_mounts) &&
        says(symptom.text)) {
      return advise(symptom.advice);
    }
  }
}

}  // namespace muster
