#include "sdk/cpp/fetch_folder.h"

#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "common/files/digest.h"
#include "common/files/file_kinds.h"
#include "common/files/unpack.h"
#include "common/status/macros.h"
#include "common/text/printable.h"
#include "common/text/words.h"

namespace muster {
namespace {

constexpr std::string_view kHeading = "muster fetched 1\n";
constexpr int64_t kMaxRecordBytes = kGiB;
constexpr auto kKeptUnused = std::chrono::days(90);
constexpr size_t kMaxConflictsListed = 100;

// Stands for this content, or this link, at this path.
std::string MarkOf(const v1::FileEntry& entry) {
  const std::string_view separator("\0", 1);
  return DigestOf(
      absl::StrCat(entry.path(), separator, entry.digest(), separator, entry.link_target()));
}

// What fetches have written into one folder: a heading, and then a mark on each line. The Python
// SDK shares the file. Without it, files that fetch wrote count as the user's.
class FetchRecord {
 public:
  explicit FetchRecord(const fs::path& folder) {
    const char* home = std::getenv("HOME");
    if (home == nullptr || *home == '\0') return;
    std::error_code ignored;
    const fs::path real = fs::canonical(folder, ignored);
    path_ = fs::path(home) / ".cache/muster/fetched" / DigestOf(real.native()).substr(0, 32);
    const std::string text = ReadFile(path_, kMaxRecordBytes).value_or("");
    if (!text.starts_with(kHeading)) return;
    marks_ = absl::StrSplit(text.substr(kHeading.size()), '\n', absl::SkipEmpty());
  }

  bool Has(const v1::FileEntry& entry) const { return marks_.contains(MarkOf(entry)); }
  void Add(const v1::FileEntry& entry) { marks_.insert(MarkOf(entry)); }
  void Remove(const v1::FileEntry& entry) { marks_.erase(MarkOf(entry)); }

  void Save() const {
    if (path_.empty() || !MakeFolders(path_.parent_path(), 0700).ok()) return;
    const auto oldest = fs::file_time_type::clock::now() - kKeptUnused;
    for (const fs::path& other : ListFolder(path_.parent_path())) {
      std::error_code error;
      if (fs::last_write_time(other, error) < oldest && !error) fs::remove(other, error);
    }
    WritePrivateFile(path_, absl::StrCat(kHeading, absl::StrJoin(marks_, "\n"), "\n"))
        .IgnoreError();
  }

 private:
  fs::path path_;
  absl::flat_hash_set<std::string> marks_;
};

class FolderUpdate {
 public:
  FolderUpdate(const fs::path& folder, const FetchOptions& options)
      : folder_(folder), options_(options), record_(folder) {
    std::error_code ignored;
    is_new_ = fs::is_empty(folder, ignored);
  }

  absl::StatusOr<Fetched> Run(const Tree& files, const TreeWriter& write) {
    for (const auto& [path, entry] : files) {
      if (entry.has_digest() && !is_new_) checked_.total_bytes += FileSize(folder_ / path);
    }
    std::string_view last_folder;
    bool has_way = true;
    for (const auto& [path, entry] : files) {
      const std::string_view folder = entry.folder() ? path : ParentOf(path);
      if (folder != last_folder) has_way = MakeWayForFolder(last_folder = folder);
      if (!has_way || !Admit(entry)) continue;
      ++fetched_.files;
      fetched_.bytes += entry.size_bytes();
    }
    OfferLocalCopies();
    record_.Save();  // First, so that a fetch that is killed has noted what it wrote.
    fetched_.damage = write(to_write_);
    if (fetched_.damage.ok()) {
      for (const v1::FileEntry& old : replaced_) record_.Remove(old);
      if (!replaced_.empty()) record_.Save();
    } else if (!IsLossOfContent(fetched_.damage)) {
      return fetched_.damage;
    }
    return std::move(fetched_);
  }

 private:
  fs::file_type TypeAt(const std::string& path) const {
    std::error_code ignored;
    if (is_new_) return fs::file_type::not_found;
    return fs::symlink_status(folder_ / path, ignored).type();
  }

  // What is at `path`. A file that cannot be read gets no digest.
  v1::FileEntry Describe(const std::string& path) {
    LocalFile file = {.location = folder_ / path};
    file.entry.set_path(path);
    if (std::error_code ignored; TypeAt(path) == fs::file_type::symlink) {
      file.entry.set_link_target(fs::read_symlink(file.location, ignored).native());
    } else if (TypeAt(path) == fs::file_type::regular) {
      file = ScanFile(file.location, path).value_or(file);
      HashFile(file, [&](int64_t bytes) {
        checked_.done_bytes = std::min(checked_.done_bytes + bytes, checked_.total_bytes);
        if (options_.on_progress) options_.on_progress(checked_);
        return absl::OkStatus();
      }).IgnoreError();
    }
    return file.entry;
  }

  bool Refuse(const std::string& path, std::string_view remark = "") {
    fetched_.conflicts.emplace(path, remark);
    return false;
  }

  // Whether there is a real folder at `relative`, or one can be made.
  bool MakeWayForFolder(const fs::path& relative) {
    fs::path path;
    for (const fs::path& component : relative) {
      path /= component;
      const fs::file_type type = TypeAt(path);
      if (type == fs::file_type::directory) continue;
      if (type == fs::file_type::not_found) return true;
      if (fetched_.conflicts.contains(path)) return false;
      const v1::FileEntry there = Describe(path);
      if (!record_.Has(there)) {
        if (there.has_link_target()) {
          return Refuse(path, "a link, and files are never written through one; remove it");
        }
        if (!options_.force) return Refuse(path);
      }
      record_.Remove(there);
      ::unlink((folder_ / path).c_str());
    }
    return true;
  }

  // Whether the entry is there, or will be written.
  bool Admit(const v1::FileEntry& entry) {
    const std::string& path = entry.path();
    const fs::file_type type = TypeAt(path);
    if (!entry.folder() && type != fs::file_type::not_found) {
      if (type == fs::file_type::directory) {
        return Refuse(path, "a folder, where the job has a file; remove it");
      }
      const v1::FileEntry there = Describe(path);
      const bool may_replace = options_.force || record_.Has(there);
      if (MarkOf(there) == MarkOf(entry)) {
        if (may_replace) Keep(entry);
        return true;
      }
      if (!may_replace) return Refuse(path);
      replaced_.push_back(there);
    }
    if (!entry.folder()) record_.Add(entry);
    to_write_.emplace_hint(to_write_.end(), path, entry);
    return true;
  }

  void Keep(const v1::FileEntry& entry) {
    record_.Add(entry);
    if (!entry.has_digest()) return;
    SetModeAndTime(entry, folder_ / entry.path());
    kept_.emplace(entry.digest(), &entry);
  }

  // The writer copies content that it finds in place, and so need not download it again.
  void OfferLocalCopies() {
    Tree originals;
    for (const auto& [path, entry] : to_write_) {
      const auto kept = kept_.find(entry.digest());
      if (kept != kept_.end()) originals.emplace(kept->second->path(), *kept->second);
    }
    to_write_.merge(originals);
  }

  const fs::path& folder_;
  const FetchOptions& options_;
  FetchRecord record_;
  bool is_new_ = false;  // Nothing can be in the way.
  TransferProgress checked_ = {.activity = "checking"};
  Tree to_write_;
  std::map<std::string, const v1::FileEntry*> kept_;  // By digest.
  std::vector<v1::FileEntry> replaced_;
  Fetched fetched_;
};

std::string DescribeConflicts(const std::map<std::string, std::string>& conflicts) {
  std::string text =
      absl::StrCat("kept ", Count(std::ssize(conflicts), "local file"),
                   " that fetch did not write, or that changed since; choose another folder, or "
                   "replace files with --force:");
  size_t listed = 0;
  for (const auto& [path, remark] : conflicts) {
    if (listed++ == kMaxConflictsListed) {
      return absl::StrCat(text, "\n  and ", conflicts.size() - kMaxConflictsListed, " more");
    }
    absl::StrAppend(&text, "\n  ", Printable(path), remark.empty() ? "" : " (" + remark + ")");
  }
  return text;
}

}  // namespace

absl::Status Fetched::Check() const {
  std::vector<std::string> problems;
  if (!damage.ok()) problems.emplace_back(damage.message());
  if (!nodes_with_unstored_files.empty()) {
    const bool is_one = nodes_with_unstored_files.size() == 1;
    problems.push_back(absl::StrCat("some of the job's files are still only on ",
                                    is_one ? "node " : "nodes ",
                                    Printable(absl::StrJoin(nodes_with_unstored_files, ", ")),
                                    "; a node delivers them when it is back, so fetch again then"));
  }
  if (!conflicts.empty()) problems.push_back(DescribeConflicts(conflicts));
  if (problems.empty()) return absl::OkStatus();
  return {damage.ok() ? absl::StatusCode::kFailedPrecondition : damage.code(),
          absl::StrJoin(problems, "\n")};
}

absl::StatusOr<Fetched> FetchInto(const fs::path& folder, const Tree& files,
                                  const FetchOptions& options, const TreeWriter& write) {
  if (files.empty()) return Fetched();
  RETURN_IF_ERROR(MakeFolders(folder));
  return FolderUpdate(folder, options).Run(files, write);
}

}  // namespace muster
