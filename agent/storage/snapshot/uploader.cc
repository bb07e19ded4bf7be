#include "agent/storage/snapshot/uploader.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "absl/time/clock.h"
#include "agent/attempt/retry.h"
#include "common/files/file_kinds.h"
#include "common/files/pack.h"
#include "common/os/path_jail.h"
#include "common/status/macros.h"
#include "common/text/printable.h"

namespace muster {
namespace {

// A link keeps a file that the job deletes or replaces. Only a copy keeps one that it rewrites in
// place, as it may well do with a small one that it has just written.
constexpr int64_t kLargestCopy = 16 * kMiB;
constexpr int64_t kAllCopiesBytes = 256 * kMiB;
constexpr int64_t kAllReadBytes = 32 * kMiB;  // Small files are copied into memory.
constexpr absl::Duration kJustWritten = absl::Seconds(30);
constexpr size_t kDigestsRemembered = 4096;

absl::Duration AgeOf(const LocalFile& file, absl::Time now) {
  return now - absl::FromUnixNanos(file.stamp.modified_nanos);
}

// Some file systems count whole seconds.
absl::Duration TickOf(const LocalFile& file) {
  return file.stamp.modified_nanos % 1'000'000'000 == 0 ? absl::Seconds(2) : absl::Milliseconds(20);
}

// A log is read only up to the size that it had.
bool IsAsScanned(const LocalFile& file) {
  const FileStamp stamp = StampOf(file.location);
  return stamp == file.stamp || (IsLog(file.entry.path(), /*is_appended=*/true) &&
                                 stamp.inode == file.stamp.inode && stamp.size >= file.stamp.size);
}

bool ReadContent(LocalFile& file) {
  const absl::StatusOr<Fd> input = OpenFile(file.location, O_RDONLY);
  std::string content(file.entry.size_bytes(), '\0');
  if (!input.ok() || ReadInto(*input, 0, content, file.location).value_or(-1) != content.size()) {
    return false;
  }
  file.content = std::make_shared<const std::string>(std::move(content));
  return true;
}

// The job can write to the new name, so it must not be one of a file in the node's cache.
bool LinkUnlessShared(const fs::path& from, const fs::path& to) {
  const FolderEntry source = EntryAt(from);
  const FolderEntry target = EntryAt(to);
  struct stat info = {};
  return ::fstatat(source.folder.get(), source.name.c_str(), &info, AT_SYMLINK_NOFOLLOW) == 0 &&
         (info.st_nlink == 1 || (info.st_mode & 0222) != 0) &&
         ::linkat(source.folder.get(), source.name.c_str(), target.folder.get(),
                  target.name.c_str(), 0) == 0;
}

absl::StatusOr<std::string> UploadWithRetries(const Transfer& transfer, LocalFiles& files) {
  for (;; absl::SleepFor(absl::Seconds(1))) {
    absl::StatusOr<std::string> tree = transfer.Upload(files);
    if (!IsRetryable(tree.status()) || !transfer.CheckIsWanted().ok()) return tree;
  }
}

}  // namespace

Uploader::Uploader(const LaunchRecord& launch, const AttemptFolder& folder,
                   const Transfer& transfer)
    : folder_(folder), transfer_(transfer), scanner_(launch, folder) {
  for (const v1::FileEntry& entry : launch.restored()) stored_[entry.path()] = entry;
}

void Uploader::NoteCommitted(const std::string& tree) {
  if (tree.empty() || tree == stored_digest_) return;
  // An earlier agent may have uploaded it.
  absl::StatusOr<Tree> files = tree == uploaded_digest_ ? uploaded_ : transfer_.LoadTree(tree);
  if (!files.ok()) return;
  stored_digest_ = tree;
  stored_ = *std::move(files);
  stored_.erase(std::string(job_folder::kControl));
}

absl::StatusOr<FolderScanner::Result> Uploader::Scan(std::string_view announced,
                                                     bool is_last) const {
  ASSIGN_OR_RETURN(FolderScanner::Result scan, scanner_.Scan(announced, is_last));
  for (auto& [path, file] : scan.files) {
    v1::FileEntry& entry = file.entry;
    const auto then = stored_.find(path);
    const bool is_untouched =
        then != stored_.end() && then->second.kind_case() == entry.kind_case() &&
        then->second.size_bytes() == entry.size_bytes() &&
        then->second.modified_nanos() == entry.modified_nanos() &&
        then->second.link_target() == entry.link_target() && !racy_.contains(path);
    entry.set_inherited(is_untouched && then->second.inherited());
    if (!entry.has_digest()) continue;
    const auto known = digests_.find(KeyOf(file.stamp));
    if (is_untouched || known != digests_.end()) {
      entry.set_digest(is_untouched ? then->second.digest() : known->second);
    }
  }
  for (const auto& [path, entry] : stored_) {
    if (!is_last && scanner_.IsInInputs(path)) scan.files[path].entry = entry;
  }
  return scan;
}

Paths Uploader::Freeze(LocalFiles& manifest) {
  RemoveAll(folder_.frozen());
  MakeFolders(folder_.frozen()).IgnoreError();
  const absl::Time now = absl::Now();
  Paths changed;
  int64_t copied_bytes = 0;
  int64_t read_bytes = 0;
  int count = 0;
  for (auto& [path, file] : manifest) {
    if (!file.entry.has_digest() || !Differs(file, stored_)) continue;
    if (AgeOf(file, now) < TickOf(file)) {
      racy_.insert(path);
    } else {
      racy_.erase(path);
    }
    const int64_t size = file.entry.size_bytes();
    if (size <= kLargestSmallBlob && read_bytes < kAllReadBytes && ReadContent(file)) {
      read_bytes += size;
      if (!IsAsScanned(file)) changed.insert(path);
      continue;
    }
    const fs::path frozen = folder_.frozen() / absl::StrCat(++count);
    const bool is_copied = size <= kLargestCopy && copied_bytes < kAllCopiesBytes &&
                           AgeOf(file, now) < kJustWritten && CopyFile(file.location, frozen).ok();
    if (!is_copied) {
      RemoveAll(frozen);
      if (LinkUnlessShared(file.location, frozen)) file.location = frozen;
      linked_.insert(path);
    }
    if (!IsAsScanned(file)) changed.insert(path);
    if (is_copied) file.location = frozen;
    copied_bytes += is_copied ? size : 0;
  }
  return changed;
}

absl::StatusOr<std::string> Uploader::Upload(LocalFiles& manifest, bool offers_all) {
  LocalFiles sent = manifest;
  for (auto& [path, file] : sent) {
    if (!offers_all && !Differs(file, stored_)) file.location.clear();
  }
  v1::FileEntry& marker = sent[std::string(job_folder::kControl)].entry;
  marker.set_path(job_folder::kControl);
  marker.set_folder(true);
  ASSIGN_OR_RETURN(const std::string tree, UploadWithRetries(transfer_, sent));
  if (const Paths rewritten = Rewritten(manifest); !rewritten.empty()) {
    return absl::AbortedError(Quoted(*rewritten.begin()) + " was rewritten as it was being stored");
  }
  if (digests_.size() > kDigestsRemembered) digests_.clear();
  for (auto& [path, file] : manifest) {
    file.entry = sent.at(path).entry;
    if (file.stamp.size >= kMiB && !racy_.contains(path)) {
      digests_[KeyOf(file.stamp)] = file.entry.digest();
    }
  }
  uploaded_ = TreeOf(manifest);
  return uploaded_digest_ = tree;
}

Paths Uploader::Rewritten(const LocalFiles& manifest) const {
  Paths rewritten;
  for (const std::string& path : linked_) {
    const auto file = manifest.find(path);
    if (file != manifest.end() && !file->second.location.empty() && !IsAsScanned(file->second)) {
      rewritten.insert(path);
    }
  }
  return rewritten;
}

Paths Uploader::Thaw(const LocalFiles& manifest) {
  Paths rewritten = Rewritten(manifest);
  linked_.clear();
  RemoveAll(folder_.frozen());
  return rewritten;
}

}  // namespace muster
