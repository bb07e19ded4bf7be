#include "common/files/workdir/workdir_scan.h"

#include <ranges>

#include "absl/strings/str_cat.h"
#include "common/files/workdir/credentials.h"
#include "common/files/workdir/git.h"
#include "common/files/workdir/ignore.h"
#include "common/files/workdir/left_out.h"
#include "common/status/macros.h"
#include "common/text/printable.h"

namespace muster {
namespace {

using NameAndReason = std::pair<std::string_view, std::string_view>;

constexpr NameAndReason kSkippedNames[] = {
    {".git", kIsHistory},           {".hg", kIsHistory},       {".mypy_cache", kIsCache},
    {".pytest_cache", kIsCache},    {".ruff_cache", kIsCache}, {"__pycache__", kIsCache},
    {kOutputFolderName, kIsFetched}};
// Environments work only at the path where they were made, and a cluster's state holds its keys.
constexpr NameAndReason kSkippedIfHolding[] = {
    {"pyvenv.cfg", kIsEnvironment}, {"conda-meta", kIsEnvironment}, {"muster.db", kIsClusterState}};
constexpr std::string_view kGitIgnore = ".gitignore";
constexpr std::string_view kMusterIgnore = ".musterignore";
constexpr int64_t kMaxIgnoreFileBytes = kMiB;
constexpr int64_t kMaxWorkdirBytes = 2 * kGiB;
constexpr std::string_view kFix =
    "; list data under `inputs:` in the job file, and what the job does not need in .musterignore";

constexpr int64_t kLargeBytes = 10 * kMiB;
constexpr size_t kLargestShown = 5;
// Measuring what stays behind must not hold up a submit.
constexpr int kEntriesMeasuredInAll = 50'000;
constexpr int kEntriesMeasuredInOne = 10'000;

// Empty for a folder that may be sent.
std::string_view WhyAlwaysSkipped(const fs::path& folder) {
  for (const auto& [name, reason] : kSkippedNames) {
    if (folder.filename() == name) return reason;
  }
  std::error_code ignored;
  const auto holds = [&](std::string_view name) { return fs::exists(folder / name, ignored); };
  for (const auto& [name, reason] : kSkippedIfHolding) {
    if (holds(name)) return reason;
  }
  return holds("identity.yaml") && holds("lock") ? kIsClusterState : "";
}

absl::StatusOr<std::string> ReadIgnoreFile(const fs::path& file) {
  std::error_code ignored;
  if (!fs::is_regular_file(file, ignored)) return "";
  // Going on without its rules would send what it is meant to keep here.
  absl::StatusOr<std::string> text = ReadFile(file, kMaxIgnoreFileBytes);
  if (!text.ok()) return absl::InvalidArgumentError(text.status().message());
  return text;
}

// The ignore files that bear on the entry which a depth-first walk has reached.
class IgnoreStack {
 public:
  explicit IgnoreStack(const fs::path& root) : root_(root), git_(root) {}

  // Reads those of the root, and of the folders above it in the same git repository.
  absl::Status Start() {
    std::vector<fs::path> above;
    std::error_code ignored;
    for (fs::path folder = root_; !fs::exists(folder / ".git", ignored);) {
      if (folder == folder.root_path()) return Enter(root_);
      above.push_back(folder = folder.parent_path());
    }
    for (const fs::path& folder : above | std::views::reverse) RETURN_IF_ERROR(ReadGits(folder));
    return Enter(root_);
  }

  absl::Status Enter(const fs::path& folder) {
    RETURN_IF_ERROR(ReadGits(folder));
    return Read(folder, folder / kMusterIgnore, levels_);
  }

  // The ignore file as a value of Workdir.left_out; empty if the entry is sent. What git tracks is
  // exempt from git's files.
  std::string FileThatLeavesOut(const std::string& path, bool is_folder) {
    const std::string location = root_ / path;
    std::string file = FileThatIgnores(location, is_folder);
    const auto parent = ignored_folders_.find(fs::path(path).parent_path());
    if (parent != ignored_folders_.end()) file = parent->second;
    if (file.empty() || file.ends_with(kMusterIgnore) || !git_.Tracks(path)) return file;
    if (is_folder) ignored_folders_.emplace(path, file);
    return FileThatIgnores(location, is_folder, /*only_musters=*/true);
  }

  const absl::Status& git_status() const { return git_.status(); }

 private:
  struct Level {
    std::string prefix;
    std::string name;
    IgnoreRules rules;
  };

  std::string FileThatIgnores(std::string_view location, bool is_folder,
                              bool only_musters = false) {
    // As in git, the files outside the working tree count only where no other has a say.
    for (std::vector<Level>* levels : {&levels_, &excludes_}) {
      while (!levels->empty() && !location.starts_with(levels->back().prefix)) levels->pop_back();
    }
    for (const std::vector<Level>* levels : {&levels_, &excludes_}) {
      for (const Level& level : *levels | std::views::reverse) {
        if (only_musters && !level.name.ends_with(kMusterIgnore)) continue;
        const std::optional<bool> verdict =
            level.rules.Ignores(location.substr(level.prefix.size()), is_folder);
        if (verdict) return *verdict ? level.name : "";
      }
    }
    return "";
  }

  absl::Status ReadGits(const fs::path& folder) {
    if (std::error_code ignored; fs::exists(folder / ".git", ignored)) {
      if (!global_file_) global_file_ = GlobalExcludeFile(root_);
      RETURN_IF_ERROR(Read(folder, *global_file_, excludes_, kGlobalExcludes));
      RETURN_IF_ERROR(Read(folder, RepositoryExcludeFile(folder), excludes_, kRepositoryExcludes));
    }
    return Read(folder, folder / kGitIgnore, levels_);
  }

  absl::Status Read(const fs::path& folder, const fs::path& file, std::vector<Level>& levels,
                    std::string_view name = "") const {
    ASSIGN_OR_RETURN(const std::string text, ReadIgnoreFile(file));
    if (text.empty()) return absl::OkStatus();
    const fs::path shown = name.empty() ? file.lexically_relative(root_) : name;
    levels.emplace_back(folder / "", shown).rules.Add(text);
    return absl::OkStatus();
  }

  const fs::path root_;
  std::vector<Level> levels_;
  std::vector<Level> excludes_;
  std::optional<fs::path> global_file_;
  GitIndex git_;
  // Those that are entered only for their tracked files, with the file that ignores them.
  std::map<std::string, std::string> ignored_folders_;
};

// The lines of .musterignore files that ask for credentials.
class WantedCredentials {
 public:
  explicit WantedCredentials(fs::path root) : root_(std::move(root)) {}

  bool Has(const std::string& path, bool is_folder) {
    for (fs::path folder = path; !folder.empty();) {
      folder = folder.parent_path();
      const auto [rules, is_new] = by_folder_.try_emplace(folder);
      if (is_new) {
        rules->second.Add(ReadIgnoreFile(root_ / folder / kMusterIgnore).value_or(""),
                          CanBringBackCredentials);
      }
      const size_t start = folder.empty() ? 0 : folder.native().size() + 1;
      if (rules->second.Ignores(path.substr(start), is_folder).has_value()) return true;
    }
    return false;
  }

 private:
  const fs::path root_;
  std::map<fs::path, IgnoreRules> by_folder_;
};

void LeaveCredentialsBehind(const fs::path& root, WorkdirScan& scan) {
  WantedCredentials wanted(root);
  std::map<std::string, FoundCredential> found = FindCredentials(scan.files);
  std::set<std::string> opened_folders;
  std::erase_if(found, [&](const auto& entry) {
    const auto& [path, credential] = entry;
    const bool is_wanted =
        wanted.Has(path, /*is_folder=*/false) || wanted.Has(credential.folder, /*is_folder=*/true);
    if (is_wanted) opened_folders.insert(credential.folder);
    return is_wanted;
  });
  for (const auto& [path, credential] : found) {
    scan.files.erase(path);
    const bool is_alone = credential.folder.empty() || opened_folders.contains(credential.folder);
    scan.credentials.emplace(is_alone ? path : credential.folder, credential.reason);
  }
  scan.reasons.insert(scan.credentials.begin(), scan.credentials.end());
}

struct Size {
  int64_t bytes = 0;
  bool is_partial = false;
};

std::vector<std::pair<std::string, Size>> Largest(const std::map<std::string, Size>& sizes) {
  std::vector<std::pair<std::string, Size>> largest;
  for (const auto& entry : sizes) {
    if (entry.second.bytes >= kLargeBytes || entry.second.is_partial) largest.emplace_back(entry);
  }
  std::ranges::stable_sort(largest, std::greater(), [](auto& entry) { return entry.second.bytes; });
  largest.resize(std::min(largest.size(), kLargestShown));
  return largest;
}

absl::Status CheckSize(const fs::path& folder, const LocalFiles& files) {
  int64_t total = 0;
  for (const auto& [path, file] : files) total += file.entry.size_bytes();
  if (total <= kMaxWorkdirBytes) return absl::OkStatus();
  std::map<std::string, Size> single;
  std::map<std::string, Size> top_folders;
  for (const auto& [path, file] : files) {
    const int64_t bytes = single[path].bytes = file.entry.size_bytes();
    const size_t slash = path.find('/');
    if (slash != std::string::npos) top_folders[path.substr(0, slash + 1)].bytes += bytes;
  }
  std::string message =
      absl::StrCat("the workdir ", Printable(folder.native()), " holds ", FormatBytes(total),
                   ", and the limit is ", FormatBytes(kMaxWorkdirBytes), kFix);
  for (const auto& [kind, sizes] : {std::pair("files", &single), {"folders", &top_folders}}) {
    const auto largest = Largest(*sizes);
    if (!largest.empty()) absl::StrAppend(&message, "\nthe largest ", kind, ":");
    for (const auto& [name, size] : largest) {
      absl::StrAppend(&message, "\n  ", FormatBytes(size.bytes), "  ", Printable(name));
    }
  }
  return absl::InvalidArgumentError(message);
}

// Looks at up to `entries_left` entries, and counts them off.
Size MeasureFolder(const fs::path& folder, int& entries_left) {
  Size size;
  std::error_code error;
  fs::recursive_directory_iterator it(folder, fs::directory_options::skip_permission_denied, error);
  for (; it != fs::end(it) && entries_left > 0; it.increment(error), --entries_left) {
    struct stat info = {};
    if (::lstat(it->path().c_str(), &info) == 0 && S_ISREG(info.st_mode))
      size.bytes += info.st_size;
  }
  size.is_partial = it != fs::end(it);
  return size;
}

}  // namespace

absl::StatusOr<WorkdirScan> ScanWorkdir(const fs::path& folder,
                                        const std::set<std::string>& inputs) {
  std::error_code error;
  const fs::path root = fs::canonical(folder, error);
  if (!fs::is_directory(root, error)) {
    return absl::InvalidArgumentError(
        absl::StrCat("the workdir ", Printable(folder.native()), " is not a folder"));
  }
  WorkdirScan chosen;
  IgnoreStack rules(root);
  absl::Status reading = rules.Start();
  const auto skip = [&](const std::string& path, const struct stat& info) {
    if (!reading.ok() || inputs.contains(path)) return true;
    const auto is_behind = [&](const std::string& input) { return IsUnder(input, path); };
    if (S_ISLNK(info.st_mode) && std::ranges::any_of(inputs, is_behind)) return true;
    const fs::path location = root / path;
    const bool is_folder = S_ISDIR(info.st_mode);
    const std::string_view always = is_folder ? WhyAlwaysSkipped(location) : "";
    const std::string ignore_file = rules.FileThatLeavesOut(path, is_folder);
    if (ignore_file.empty() && always.empty()) {
      if (is_folder) reading = rules.Enter(location);
      return false;
    }
    chosen.skipped[path] = ignore_file;
    chosen.reasons[path] = always.empty() ? ignore_file : always;
    return true;
  };
  const auto on_left_out = [&](std::string_view path, std::string_view why) {
    chosen.reasons.emplace(path, why);
  };
  absl::StatusOr<FolderScan> scan = ScanFolder(root, {.skip = skip, .on_left_out = on_left_out});
  RETURN_IF_ERROR(reading);
  chosen.git_status = rules.git_status();
  if (absl::IsOutOfRange(scan.status())) {
    return absl::InvalidArgumentError(absl::StrCat(scan.status().message(), kFix));
  }
  ASSIGN_OR_RETURN(static_cast<FolderScan&>(chosen), std::move(scan));
  LeaveCredentialsBehind(root, chosen);
  RETURN_IF_ERROR(CheckSize(root, chosen.files));
  return chosen;
}

std::vector<std::string> LargestSkipped(const fs::path& folder, const WorkdirScan& scan) {
  std::map<std::string, Size> sizes;
  int entries_left = kEntriesMeasuredInAll;
  for (const auto& [path, ignore_file] : scan.skipped) {
    struct stat info = {};
    // Nobody expects a repository's history to be sent.
    if (fs::path(path).filename() == ".git" || ::lstat((folder / path).c_str(), &info) != 0)
      continue;
    Size size = {info.st_size};
    if (S_ISDIR(info.st_mode)) {
      // A few entries even when the rest is spent: a folder of weights has no more.
      int allowed = std::clamp(entries_left, 20, kEntriesMeasuredInOne);
      const bool may_be_small = allowed < kEntriesMeasuredInOne;
      entries_left -= allowed;
      size = MeasureFolder(folder / path, allowed);
      entries_left += allowed;
      if (may_be_small && size.bytes < kLargeBytes) size.is_partial = false;
    }
    if (size.bytes >= kLargeBytes || size.is_partial) {
      sizes[path + (S_ISDIR(info.st_mode) ? "/" : "")] = size;
    } else if (const size_t slash = path.rfind('/'); slash != std::string::npos) {
      sizes["files in " + path.substr(0, slash + 1)].bytes += size.bytes;
    }
  }
  std::vector<std::string> descriptions;
  for (const auto& [name, size] : Largest(sizes)) {
    descriptions.push_back(absl::StrCat(Printable(name), " (", size.is_partial ? "over " : "",
                                        FormatBytes(size.bytes), ")"));
  }
  return descriptions;
}

}  // namespace muster
