#include "agent/storage/snapshot/folder_scanner.h"

#include <ranges>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/strip.h"
#include "common/files/file_kinds.h"
#include "common/files/workdir/ignore.h"
#include "common/jobs/launch.h"
#include "common/os/path_jail.h"
#include "common/status/macros.h"
#include "common/text/printable.h"

namespace muster {
namespace {

using job_folder::InWorkdir;

std::string AndMore(const std::vector<std::string>& things) {
  return things.size() == 1 ? things.front()
                            : absl::StrCat(things.front(), " and ", things.size() - 1, " more");
}

}  // namespace

class FolderScanner::Walk {
 public:
  Walk(const FolderScanner& scanner, std::string_view announced, bool is_last)
      : scanner_(scanner), root_(scanner.folder_.root), is_last_(is_last) {
    for (const std::string& output : scanner.spec_.outputs()) {
      named_.push_back(InWorkdir(*NormalizedPath(output)));
    }
    named_.push_back(scanner.folder_.checkpoint_location);
    if (!announced.empty()) named_.emplace_back(announced);
  }

  absl::StatusOr<Result> Run() {
    const ScanOptions options = {
        .skip = [&](const std::string& path, const struct stat& info) { return Skips(path, info); },
        .goes_on = true,
        .on_left_out = [&](std::string_view path, std::string_view why) { LeaveOut(path, why); }};
    ASSIGN_OR_RETURN(FolderScan scan, ScanFolder(root_, options));
    result_.files = std::move(scan.files);
    std::erase_if(result_.files, [](const auto& file) { return file.second.entry.folder(); });
    for (auto& [path, file] : result_.files)
      file.entry.set_modified_nanos(file.stamp.modified_nanos);
    AddDeletions();
    AddFolders();
    if (is_last_) RETURN_IF_ERROR(LookAtOutputs());
    if (!left_out_.empty()) result_.warnings.push_back(AndMore(left_out_) + " could not be stored");
    if (!ignored_.empty()) {
      result_.warnings.push_back(absl::StrCat("the job's own ", AndMore(ignored_),
                                              " is not stored, as .musterignore says"));
    }
    return std::move(result_);
  }

 private:
  static std::string Shown(std::string_view path) {
    return Printable(absl::ConsumePrefix(&path, InWorkdir("")) ? std::string(path)
                                                               : absl::StrCat("../", path));
  }

  bool IsNamed(std::string_view path) const {
    return std::ranges::any_of(named_, [&](const std::string& named) {
      return IsUnder(path, named) || IsUnder(named, path);
    });
  }

  bool IsMusters(std::string_view name, const struct stat& info) const {
    const bool has_own_files_here = scanner_.folder_.own == root_;
    return name == job_folder::kControl || name == job_folder::kScratch ||
           name == job_folder::kAfter ||
           (has_own_files_here && (!S_ISDIR(info.st_mode) || name == "frozen"));
  }

  bool IsIgnored(std::string_view path, bool is_folder) const {
    for (const auto& [folder, rules] : ignores_ | std::views::reverse) {
      if (!IsUnder(path, folder)) continue;
      if (const auto verdict = rules.Ignores(path.substr(folder.size() + 1), is_folder)) {
        return *verdict;
      }
    }
    return false;
  }

  bool IsAsGiven(const std::string& path, const struct stat& info,
                 const store::v1::StampedFile& given) const {
    std::error_code ignored;
    if (S_ISLNK(info.st_mode)) return fs::read_symlink(root_ / path, ignored) == given.content();
    return given.inode() == info.st_ino && given.size_bytes() == info.st_size &&
           given.modified_nanos() == UnixNanos(info.st_mtim) &&
           (given.mode() == 0 || given.mode() == (info.st_mode & 0777));
  }

  // By whatever made it: a cache, or part of a Python environment. Results may lie beside those.
  bool IsMadeAnew(const std::string& path, bool is_folder) const {
    if (is_folder && path.ends_with("/__pycache__")) return true;
    const std::string_view parent = ParentOf(path);
    const auto holds_named = [&](const std::string& named) { return IsUnder(named, path); };
    if (!environments_.contains(parent) || std::ranges::any_of(named_, holds_named)) return false;
    constexpr std::string_view kParts[] = {"bin",   "etc", "include", "lib",
                                           "lib64", "man", "share",   "pyvenv.cfg"};
    return std::ranges::count(kParts, std::string_view(path).substr(parent.size() + 1)) > 0 ||
           (!is_folder && parent != job_folder::kWorkdir && !MayBeCheckpoint(path));
  }

  bool Skips(const std::string& path, const struct stat& info) {
    const bool is_folder = S_ISDIR(info.st_mode);
    if (ParentOf(path).empty() && IsMusters(path, info)) return true;
    const auto given = scanner_.given_.find(path);
    const bool is_given = given != scanner_.given_.end();
    if (is_given) seen_.insert(given->first);
    if (scanner_.IsInInputs(path) && (!is_last_ || (S_ISLNK(info.st_mode) && !is_given)))
      return true;
    if (is_given && given->second != nullptr && !is_folder &&
        IsAsGiven(path, info, *given->second)) {
      return true;
    }
    const bool is_cache = !is_given && IsMadeAnew(path, is_folder);
    if (is_cache || (!is_given && IsIgnored(path, is_folder) && !IsNamed(path))) {
      if (!is_cache) ignored_.push_back(Shown(path));
      return true;
    }
    if (is_folder) Enter(path, info);
    return false;
  }

  void Enter(const std::string& path, const struct stat& info) {
    LocalFile& folder = folders_[path];
    folder.entry.set_path(path);
    folder.entry.set_folder(true);
    folder.entry.set_mode(info.st_mode & 0777);
    folder.entry.set_modified_nanos(UnixNanos(info.st_mtim));
    folder.changed_nanos = UnixNanos(info.st_ctim);
    std::erase_if(ignores_, [&](const auto& level) { return !IsUnder(path, level.first); });
    if (std::error_code ignored; fs::exists(root_ / path / "pyvenv.cfg", ignored)) {
      environments_.insert(path);
    }
    const fs::path rules = root_ / path / ".musterignore";
    if (std::error_code ignored; !fs::is_regular_file(rules, ignored)) return;
    ignores_.emplace_back(path, IgnoreRules()).second.Add(ReadFile(rules, kMiB).value_or(""));
  }

  void LeaveOut(std::string_view path, std::string_view why) {
    left_out_.push_back(absl::StrCat(Shown(path), " (", why, ")"));
    folders_.erase(std::string(path));
    // "0" follows "/", so these bound what lies under it.
    folders_.erase(folders_.lower_bound(absl::StrCat(path, "/")),
                   folders_.lower_bound(absl::StrCat(path, "0")));
    if (why == kTooManyFiles && (scanner_.spec_.outputs().empty() || IsNamed(path))) {
      result_.error = absl::StrCat(Shown(path), " goes past the limit of ", kMaxTreeEntries,
                                   " files; unpack data in $MUSTER_SCRATCH_DIR, or name the folder "
                                   "in .musterignore");
    }
  }

  // Only the topmost of each, and none where the scan has not looked.
  void AddDeletions() {
    for (const auto& [path, stamp] : scanner_.given_) {
      const std::string parent(ParentOf(path));
      if (seen_.contains(path) || !folders_.contains(parent) || scanner_.IsInInputs(path)) continue;
      v1::FileEntry& entry = result_.files[path].entry;
      entry.set_path(path);
      entry.set_deleted(true);
    }
  }

  // Those that the job has made, and those that lead to what it has changed.
  void AddFolders() {
    for (auto& [path, folder] : folders_ | std::views::reverse) {
      const bool is_usual = path == job_folder::kWorkdir || path == job_folder::kOutput ||
                            path == job_folder::kCheckpoints;
      const bool is_made_anew = environments_.contains(path) ||
                                IsUnder(scanner_.folder_.checkpoint_location.native(), path);
      const auto next = result_.files.lower_bound(path + "/");
      const bool leads_on = next != result_.files.end() && IsUnder(next->first, path);
      if (!is_usual && (leads_on || !(is_made_anew || scanner_.given_.contains(path)))) {
        result_.files[path] = folder;
      }
    }
  }

  absl::Status LookAtOutputs() {
    for (const std::string& written : scanner_.spec_.outputs()) {
      const std::string path = *NormalizedPath(written);
      const fs::path& in_place = scanner_.folder_.in_place;
      if (!in_place.empty()) {
        const auto is_hidden = [&](const std::string& each, const struct stat& /*info*/) {
          return !IsInJail(in_place / each);
        };
        if (!IsInJail(in_place)) continue;
        ASSIGN_OR_RETURN(FolderScan scan,
                         ScanFolder(in_place, {.under = path, .skip = is_hidden, .goes_on = true}));
        for (auto& [own_path, file] : scan.files) {
          file.entry.set_path(InWorkdir(own_path));
          file.entry.set_modified_nanos(file.stamp.modified_nanos);
          result_.files[InWorkdir(own_path)] = std::move(file);
        }
      }
      // On the other nodes it is usual: rank 0 writes the outputs.
      std::error_code ignored;
      const fs::path place = scanner_.folder_.workdir() / path;
      if (scanner_.is_first_node_ &&
          (!fs::exists(place, ignored) ||
           (fs::is_directory(place, ignored) && fs::is_empty(place, ignored)))) {
        result_.warnings.push_back(absl::StrCat(
            "the output ", Quoted(written), " is missing or empty, so `fetch` brings everything"));
      }
    }
    return absl::OkStatus();
  }

  const FolderScanner& scanner_;
  const fs::path& root_;
  const bool is_last_;
  std::vector<std::string> named_;  // By the job, as what it wants kept.
  std::vector<std::pair<std::string, IgnoreRules>> ignores_;
  absl::flat_hash_set<std::string_view> seen_;
  absl::flat_hash_set<std::string> environments_;
  LocalFiles folders_;
  std::vector<std::string> left_out_;
  std::vector<std::string> ignored_;
  Result result_;
};

FolderScanner::FolderScanner(const LaunchRecord& launch, AttemptFolder folder)
    : spec_(launch.assignment().spec()),
      folder_(std::move(folder)),
      is_first_node_(launch.assignment().node_index() == 0) {
  if (!folder_.in_place.empty()) return;
  const auto add = [&](const std::string& path, const store::v1::StampedFile* stamp) {
    given_[path] = stamp;
    for (std::string_view above = ParentOf(path);
         !above.empty() && given_.try_emplace(above, nullptr).second;) {
      above = ParentOf(above);
    }
  };
  for (const v1::Input& input : spec_.inputs()) {
    add(std::string(ParentOf(InWorkdir(input.path()))), nullptr);
  }
  for (const store::v1::StampedFile& stamp : launch.workdir()) add(InWorkdir(stamp.path()), &stamp);
}

absl::StatusOr<FolderScanner::Result> FolderScanner::Scan(std::string_view announced,
                                                          bool is_last) const {
  return Walk(*this, announced, is_last).Run();
}

bool FolderScanner::IsInInputs(std::string_view path) const {
  return !spec_.inputs().empty() && absl::ConsumePrefix(&path, InWorkdir("")) &&
         muster::IsInInputs(spec_, path);
}

}  // namespace muster
