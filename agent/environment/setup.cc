#include "agent/environment/setup.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <set>

#include "absl/strings/strip.h"
#include "agent/environment/confinement/sandbox.h"
#include "common/files/digest.h"
#include "common/files/scan.h"
#include "common/jobs/launch.h"
#include "common/os/path_jail.h"
#include "common/status/macros.h"
#include "re2/re2.h"

namespace muster {
namespace {

// The file `done` holds this, the workdir's digest, and the paths that were made, each with a NUL.
constexpr std::string_view kFormat = "muster-setup-1";
constexpr int64_t kMaxScriptBytes = 64 * kKiB;
constexpr size_t kMaxNamedFiles = 1000;

using Snapshot = std::map<std::string, FileStamp>;

auto KeyOf(const Snapshot::value_type& file) {
  return std::tie(file.first, file.second.inode, file.second.size, file.second.modified_nanos);
}

Snapshot TakeSnapshot(const fs::path& workdir, const v1::JobSpec& spec) {
  Snapshot snapshot;
  std::error_code error;
  for (fs::recursive_directory_iterator it(workdir, error), end; it != end; it.increment(error)) {
    const std::string path = it->path().lexically_relative(workdir);
    if (it->path().filename() == "__pycache__" || IsInInputs(spec, path)) {
      it.disable_recursion_pending();
    } else {
      const bool is_file = fs::is_regular_file(it->symlink_status(error));
      snapshot[path] = is_file ? StampOf(it->path()) : FileStamp();
    }
  }
  return snapshot;
}

// Whether a script or a list of requirements takes code from a repository's branch, which may have
// moved by the next job. A commit, or a tag that looks like a version, is taken to stay.
bool FetchesFromBranch(std::string_view text) {
  static const LazyRE2 kComment = {R"((?m)(^|\s)#.*$)"};
  static const LazyRE2 kUrl = {R"re((\b(?:git|hg)\+\w+://[^\s"'#]+))re"};
  static const LazyRE2 kPinnedUrl = {R"(@([0-9a-f]{7,64}|v?\d+(\.\d+)+([-.]?(a|b|rc|post)\d+)?)$)"};
  static const LazyRE2 kArchiveOfBranch = {
      R"(https?://\S+/(refs/heads/|(archive|zipball|tarball|raw)/(main|master)\b))"
      R"(|raw\.githubusercontent\.com/[^/\s]+/[^/\s]+/(main|master)/)"};
  static const LazyRE2 kClone = {R"(\bgit\s+(-[cC]\s+\S+\s+)*(clone|pull|fetch)\b)"};
  static const LazyRE2 kPin = {
      R"re(\s(checkout|switch|reset|--branch|-b|--revision)[\s=]+(-\S+\s+)*["']?(tags/)?)re"
      R"re(([0-9a-f]{7,64}|v?\d+(\.\d+)+([-.]?(a|b|rc|post)\d+)?)([\s"';&)]|$))re"};
  std::string code(text);
  RE2::GlobalReplace(&code, *kComment, "");
  std::string url;
  for (std::string_view rest = code; RE2::FindAndConsume(&rest, *kUrl, &url);) {
    if (!RE2::PartialMatch(url, *kPinnedUrl)) return true;
  }
  const auto count = [&](const RE2& pattern) {
    int matches = 0;
    for (std::string_view rest = code; RE2::FindAndConsume(&rest, pattern);) ++matches;
    return matches;
  };
  return count(*kArchiveOfBranch) > 0 || count(*kClone) > count(*kPin);
}

// Hashes the script, the variables and files that it names, and what those files name in turn:
// `sh install.sh`, `-r requirements.txt`.
class Fingerprint {
 public:
  explicit Fingerprint(const SetupRequest& request)
      : request_(request), spec_(request.assignment.spec()) {
    for (const std::string& fact :
         {request.basis, OwnerKeyOf(request.assignment), spec_.workdir().path()})
      Add(fact);
    for (const v1::Input& input : spec_.inputs()) Add(input.SerializeAsString());
    for (const auto& [name, value] : request.variables) {
      if (name.starts_with("PIP_") || name.starts_with("UV_")) Add(absl::StrCat(name, "=", value));
    }
    AddText(spec_.setup(), ".", /*runs=*/true);
  }

  std::string Finish() { return hasher_.Finish().substr(0, 32); }

 private:
  void Add(std::string_view fact) { hasher_.Update(absl::StrCat(fact.size(), ":", fact)); }

  // Only a text that `runs` can mean a whole folder by naming it.
  void AddText(const std::string& text, const fs::path& folder, bool runs) {
    Add(text);
    // The same for a job's nodes and attempts, and for a sweep's jobs.
    if (FetchesFromBranch(text)) Add(request_.assignment.submit_time().SerializeAsString());
    const auto separators = absl::ByAnyChar(" \t\r\n\"'`;&|<>()[]{}=,$:");
    for (std::string_view word : absl::StrSplit(text, separators, absl::SkipEmpty())) {
      const auto variable = request_.variables.find(std::string(word));
      if (variable != request_.variables.end()) Add(variable->second);
      if (word == "PWD") word = ".";
      absl::ConsumePrefix(&word, "PWD/");
      for (const fs::path& path : {fs::path(word), folder / word}) {
        if (const auto named = NormalizedPath(path.native())) AddPath(*named, runs);
      }
    }
  }

  void AddPath(const std::string& path, bool may_be_folder) {
    std::error_code ignored;
    const fs::file_status status = fs::status(request_.workdir / path, ignored);
    const bool is_folder = fs::is_directory(status) && may_be_folder;
    if ((!is_folder && !fs::is_regular_file(status)) || IsInInputs(spec_, path) ||
        seen_.size() >= kMaxNamedFiles || !seen_.insert(path).second) {
      return;
    }
    const absl::StatusOr<std::string> text =
        is_folder ? absl::NotFoundError("") : ReadFile(request_.workdir / path, kMaxScriptBytes);
    if (text.ok()) {
      const bool runs = path.ends_with(".sh") || path.ends_with(".txt") || text->starts_with("#!");
      return AddText(*text, fs::path(path).parent_path(), runs);
    }
    // In place, a folder holds the job's own outputs too; there the project's files must do.
    if (spec_.workdir().path().empty()) return Add(spec_.workdir().tree());
    if (!is_folder) return Add(absl::StrCat(StampOf(request_.workdir / path).modified_nanos));
    for (const char* name : {"pyproject.toml", "setup.cfg", "setup.py"}) {
      AddPath(fs::path(path) / name, /*may_be_folder=*/false);
    }
  }

  const SetupRequest& request_;
  const v1::JobSpec& spec_;
  Hasher hasher_;
  std::set<std::string> seen_;
};

struct Result {
  std::string tree;
  std::vector<std::string> made;
};

std::optional<Result> ReadResult(const fs::path& entry) {
  const std::string text = ReadFile(entry / "done", kGiB).value_or("");
  const std::vector<std::string> fields = absl::StrSplit(text, '\0');
  if (fields.size() < 3 || fields[0] != kFormat) return std::nullopt;
  return Result{fields[1], {fields.begin() + 2, fields.end() - 1}};
}

absl::Status Build(const SetupRequest& request, const fs::path& entry, const Setup& setup) {
  const v1::JobSpec& spec = request.assignment.spec();
  const bool is_in_place = !spec.workdir().path().empty();
  const fs::path workdir = is_in_place ? request.workdir : entry / "work";
  const auto clear = [&] {
    RemoveAll(entry / "done");
    for (const fs::path& path : ListFolder(entry)) {
      if (path.filename() != "lock") RemoveAll(path);
    }
  };
  clear();
  RETURN_IF_ERROR(MakeFolders(setup.folder));
  if (!is_in_place) RETURN_IF_ERROR(request.fill(workdir));
  const Snapshot before = TakeSnapshot(workdir, spec);
  if (const absl::Status status = request.run(setup, workdir); !status.ok()) {
    clear();
    return status;
  }
  const Snapshot after = TakeSnapshot(workdir, spec);
  Snapshot changes;
  std::ranges::set_symmetric_difference(
      before, after, std::inserter(changes, changes.end()),
      [](const auto& a, const auto& b) { return KeyOf(a) < KeyOf(b); });
  for (const v1::Input& input : spec.inputs()) RemoveAll(entry / "work" / input.path());
  std::string done = absl::StrCat(kFormat, std::string(1, '\0'), spec.workdir().tree()) + '\0';
  for (const auto& [path, stamp] : changes) done.append(path).push_back('\0');
  // Or a crash could leave the mark on files that never reached the disk.
  ::syncfs(setup.lock.get());
  return WritePrivateFile(entry / "done", done);
}

// Returns with a shared lock on a finished entry.
absl::StatusOr<Result> Obtain(const SetupRequest& request, const fs::path& entry, Setup& setup) {
  setup.folder = entry / "env";
  const ScopedJail jail(JailWidenedBy(entry));
  for (bool has_built = false;;) {
    // First, or the lock under which this attempt has just built would stand in its own way.
    setup.lock.Close();
    RETURN_IF_ERROR(MakeFolders(entry, 0700));
    ASSIGN_OR_RETURN(setup.lock, OpenFile(entry / "lock", O_RDWR | O_CREAT));
    const auto try_lock = [&](int mode) {
      return ::flock(setup.lock.get(), mode | LOCK_NB) == 0 && IsFileAt(setup.lock, entry / "lock");
    };
    if (try_lock(LOCK_SH)) {
      ::futimens(setup.lock.get(), nullptr);  // Its last use, for the retention.
      const std::optional<Result> result = ReadResult(entry);
      // In place, there is no telling whether what it built is still current.
      const bool is_doubtful = result && !result->made.empty() && !has_built &&
                               !request.assignment.spec().workdir().path().empty();
      if (result && !is_doubtful) return *result;
      if (try_lock(LOCK_EX)) {
        if (is_doubtful || !ReadResult(entry)) RETURN_IF_ERROR(Build(request, entry, setup));
        has_built = true;
        continue;
      }
      if (is_doubtful && try_lock(LOCK_SH) && ReadResult(entry)) return *result;  // It is in use.
    }
    setup.lock.Close();
    RETURN_IF_ERROR(request.wait());
  }
}

absl::Status Replay(const std::vector<std::string>& paths, const fs::path& from,
                    const fs::path& to) {
  for (const std::string& path : paths) {
    std::error_code error;
    const fs::file_status status = fs::symlink_status(from / path, error);
    error.clear();
    // Any of the user's jobs may have rewritten the list.
    if (NormalizedPath(path) != path || !IsInJail((from / path).parent_path())) continue;
    RemoveAll(to / path);
    if (fs::is_directory(status)) RETURN_IF_ERROR(MakeFolders(to / path));
    if (fs::is_symlink(status) && !MakeLink(fs::read_symlink(from / path, error), to / path)) {
      return FileError("write", to / path);
    }
    if (fs::is_regular_file(status)) {
      RETURN_IF_ERROR(CopyFile(from / path, to / path));
      fs::permissions(to / path, status.permissions(), error);
    }
    if (error) return FileError("write", to / path, error);
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Setup> EnsureSetup(const SetupRequest& request) {
  const std::string& tree = request.assignment.spec().workdir().tree();
  fs::path entry = request.cache_folder / "setups" / Fingerprint(request).Finish();
  Setup setup;
  ASSIGN_OR_RETURN(Result result, Obtain(request, entry, setup));
  if (!request.assignment.spec().workdir().path().empty()) return setup;
  // A script that builds in the workdir, as `make` does, may have read any of it.
  if (!result.made.empty() && result.tree != tree) {
    entry.replace_filename(DigestOf(entry.filename().native() + tree).substr(0, 32));
    ASSIGN_OR_RETURN(result, Obtain(request, entry, setup));
  }
  const ScopedJail jail(JailWidenedBy(entry));
  RETURN_IF_ERROR(Replay(result.made, entry / "work", request.workdir));
  setup.made = std::move(result.made);
  return setup;
}

}  // namespace muster
