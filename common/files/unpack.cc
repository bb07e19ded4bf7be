#include "common/files/unpack.h"

#include <sys/stat.h>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/cord.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "common/files/file_kinds.h"
#include "common/files/pack.h"
#include "common/status/macros.h"
#include "common/text/printable.h"
#include "common/text/words.h"

namespace muster {
namespace {

constexpr size_t kMaxLossesNamed = 20;
// Making a file takes as long as moving this much, and a thread is worth it for this much work.
constexpr int64_t kCostOfFile = 32 * kKiB;
constexpr int64_t kLeastCostOfPart = 16 * kMiB;
constexpr std::string_view kLossPayload = "muster/loss-of-content";

mode_t ModeOf(const v1::FileEntry& entry) { return (entry.mode() & 0777) | S_IRUSR; }

bool IsGone(const absl::Status& why) { return absl::IsDataLoss(why) || absl::IsNotFound(why); }

absl::Status MakeLinkOfEntry(const v1::FileEntry& entry, const fs::path& path) {
  if (::symlink(entry.link_target().c_str(), path.c_str()) == 0) return absl::OkStatus();
  return FileError("make a link in", path.parent_path());
}

absl::Status PutInPlace(const v1::FileEntry& entry, const fs::path& root,
                        const std::string& temporary_name, const Unpacker::FileMaker& make) {
  const fs::path destination = root / entry.path();
  const fs::path temporary = destination.parent_path() / temporary_name;
  absl::Status status = make(entry, temporary);
  if (status.ok() && ::rename(temporary.c_str(), destination.c_str()) != 0) {
    status = FileError("write", destination);
  }
  ::unlink(temporary.c_str());  // Also left by a rename between two names of one file.
  return status;
}

// `real` holds the folders that are known to be there.
absl::Status MakeRealFolder(const fs::path& root, std::string_view relative,
                            absl::flat_hash_set<std::string_view>& real) {
  if (relative.empty() || !real.insert(relative).second) return absl::OkStatus();
  RETURN_IF_ERROR(MakeRealFolder(root, ParentOf(relative), real));
  const fs::path folder = root / relative;
  if (std::error_code ignored; fs::is_symlink(folder, ignored)) {
    return absl::FailedPreconditionError(
        absl::StrCat(Printable(folder.native()),
                     " is a link, and files are never written through one; remove it, or choose "
                     "another folder"));
  }
  return MakeFolders(folder);
}

absl::Status DamagedCopy(const v1::FileEntry& entry) {
  return absl::DataLossError(absl::StrCat("the coordinator's copy of ", Quoted(entry.path()),
                                          " is damaged: it does not match its digest"));
}

}  // namespace

void SetModeAndTime(const v1::FileEntry& entry, const fs::path& path) {
  ::chmod(path.c_str(), ModeOf(entry));
  if (entry.modified_nanos() != 0) SetModifiedTime(path, entry.modified_nanos());
}

bool IsLossOfContent(const absl::Status& status) {
  return status.GetPayload(kLossPayload).has_value();
}

absl::Status MakeFoldersAndLinks(const Tree& tree, const fs::path& root) {
  RETURN_IF_ERROR(MakeFolders(root));
  absl::flat_hash_set<std::string_view> real;
  for (const auto& [path, entry] : tree) {
    if (entry.deleted()) continue;
    RETURN_IF_ERROR(MakeRealFolder(root, entry.folder() ? path : ParentOf(path), real));
  }
  // Last, so that no folder is made through one where the file system takes "A" for "a".
  const std::string temporary_name = ".muster-" + RandomHex(6);
  for (const auto& [path, entry] : tree) {
    if (entry.has_link_target())
      RETURN_IF_ERROR(PutInPlace(entry, root, temporary_name, MakeLinkOfEntry));
  }
  return absl::OkStatus();
}

Unpacker::Unpacker(std::span<const v1::FileEntry* const> files, Receiver receiver)
    : receiver_(std::move(receiver)) {
  for (const v1::FileEntry* entry : files) Want(*entry);
}

absl::Status Unpacker::Start() {
  RETURN_IF_ERROR(MakeFoldersAndLinks(*tree_, root_));
  for (const auto& [path, entry] : *tree_) {
    if (entry.has_digest()) Want(entry);
  }
  return absl::OkStatus();
}

void Unpacker::Want(const v1::FileEntry& entry) {
  Entries& entries = missing_[entry.digest()];
  if (entries.empty()) order_.emplace_back(entry.digest());
  entries.push_back(&entry);
}

int64_t Unpacker::BytesToCheck() {
  int64_t bytes = 0;
  std::optional<std::string_view> parent;
  bool is_parent_empty = false;
  for (const auto& [path, entry] : *tree_) {
    if (!entry.has_digest()) continue;
    if (std::error_code ignored; std::exchange(parent, ParentOf(path)) != ParentOf(path)) {
      is_parent_empty = fs::is_empty(root_ / *parent, ignored);
    }
    struct stat info = {};
    if (!is_parent_empty && ::lstat(absl::StrCat(root_.native(), "/", path).c_str(), &info) == 0 &&
        S_ISREG(info.st_mode) && info.st_size == entry.size_bytes()) {
      maybe_right_.insert(&entry);
      bytes += entry.size_bytes();
    }
  }
  return bytes;
}

absl::Status Unpacker::KeepWhatIsRight(const ByteCounter& count) {
  if (maybe_right_.empty()) return absl::OkStatus();
  absl::Status counted;
  const auto count_on = [&](int64_t bytes) { return counted = count(bytes); };
  for (const std::string_view digest : order_) {
    fs::path original;
    std::erase_if(missing_.at(digest), [&](const v1::FileEntry* entry) {
      if (!counted.ok() || !maybe_right_.contains(entry)) return false;
      LocalFile file = {.entry = *entry, .location = root_ / entry->path()};
      if (!HashFile(file, count_on).ok() || file.entry.digest() != entry->digest()) return false;
      original = file.location;
      SetModeAndTime(*entry, original);
      return true;
    });
    RETURN_IF_ERROR(counted);
    if (!original.empty()) RETURN_IF_ERROR(CopyToOthers(std::string(digest), original));
  }
  return absl::OkStatus();
}

std::vector<Unpacker> Unpacker::Split(size_t most) {
  const auto cost_of = [](const Entries& entries) {
    return std::clamp<int64_t>(entries.front()->size_bytes(), kCostOfFile, 1024 * kGiB);
  };
  int64_t total = 0;
  for (const auto& [digest, entries] : missing_) total += cost_of(entries);
  const int64_t share = std::max(total / static_cast<int64_t>(most) + 1, kLeastCostOfPart);
  std::vector<Unpacker> parts;
  int64_t cost = 0;
  for (const std::string_view digest : std::exchange(order_, {})) {
    auto blob = missing_.extract(digest);
    if (!blob) continue;
    // By its middle, so that two large files of about the same size are apart.
    const int64_t own = cost_of(blob.mapped());
    if (parts.empty() || cost + own / 2 >= std::ssize(parts) * share) {
      parts.push_back(Unpacker());
      parts.back().root_ = root_;
      parts.back().receiver_ = receiver_;
    }
    cost += own;
    parts.back().order_.push_back(digest);
    parts.back().missing_.insert(std::move(blob));
  }
  return parts;
}

void Unpacker::AddLosses(Unpacker& part) {
  lost_paths_.merge(part.lost_paths_);
  if (loss_.ok() || (!part.loss_.ok() && !IsGone(part.loss_))) loss_ = part.loss_;
}

std::vector<Unpacker::Wanted> Unpacker::Missing() const {
  std::vector<Wanted> wanted;
  for (const std::string_view digest : order_) {
    const auto found = missing_.find(digest);
    if (found == missing_.end()) continue;
    wanted.push_back({std::string(digest), found->second.front()->size_bytes()});
  }
  return wanted;
}

bool Unpacker::IsSmall(const std::string& digest) const {
  return missing_.at(digest).front()->size_bytes() <= kLargestSmallBlob;
}

int64_t Unpacker::ResumeOffset(const std::string& digest) {
  arriving_.reset();
  small_arriving_.clear();
  if (IsSmall(digest)) return 0;
  offsets_.erase(digest);
  struct stat info = {};
  const bool is_usable = ::lstat(PartialOf(digest).c_str(), &info) == 0 && S_ISREG(info.st_mode) &&
                         ::access(PartialOf(digest).c_str(), R_OK) == 0 &&
                         info.st_size <= missing_.at(digest).front()->size_bytes();
  // A file that could not be discarded must not spoil one try after another.
  if (!is_usable || spoiled_.contains(digest)) return 0;
  return offsets_[digest] = info.st_size;
}

absl::Status Unpacker::Accept(const v1::BlobChunk& chunk, const ByteCounter& count) {
  const std::string& digest = chunk.digest();
  if (!IsMissing(digest)) {
    return absl::InternalError("received a blob that was not asked for");
  }
  if (IsSmall(digest)) return AcceptSmall(chunk, count);
  if (!arriving_) {
    const int64_t offset = offsets_.contains(digest) ? offsets_.at(digest) : 0;
    ASSIGN_OR_RETURN(PartialFile content, PartialFile::Open(PartialOf(digest), offset, count));
    if (content.size() != offset) return absl::UnavailableError("a partly fetched file is gone");
    arriving_.emplace(std::move(content));
  }
  RETURN_IF_ERROR(arriving_->Append(chunk.data()));
  if (count) RETURN_IF_ERROR(count(std::ssize(chunk.data())));
  if (!chunk.last()) return absl::OkStatus();
  absl::Status status = Complete(digest, *std::move(arriving_));
  arriving_.reset();
  return status;
}

absl::Status Unpacker::AcceptFile(const std::string& digest, const fs::path& source,
                                  const ByteCounter& count) {
  if (IsSmall(digest)) {
    v1::BlobChunk whole;
    whole.set_digest(digest);
    whole.set_last(true);
    ASSIGN_OR_RETURN(const Fd file, OpenFile(source, O_RDONLY | O_NONBLOCK));
    ASSIGN_OR_RETURN(*whole.mutable_data(), ReadAt(file, 0, kLargestSmallBlob + 1, source));
    return AcceptSmall(whole, count);
  }
  ASSIGN_OR_RETURN(PartialFile content,
                   PartialFile::Open(PartialOf(digest), ResumeOffset(digest), count));
  RETURN_IF_ERROR(content.AppendFrom(source, FileSize(source), count));
  return Complete(digest, std::move(content));
}

absl::Status Unpacker::Make(const std::string& digest, const FileMaker& make) {
  for (const v1::FileEntry* entry : missing_.at(digest)) {
    RETURN_IF_ERROR(PutInPlace(*entry, root_, temporary_name_, make));
  }
  missing_.erase(digest);
  return absl::OkStatus();
}

void Unpacker::GiveUp(const std::string& digest, const absl::Status& why) {
  if (!IsMissing(digest)) return;
  arriving_.reset();
  small_arriving_.clear();
  if (IsGone(why) && !IsSmall(digest)) ::unlink(PartialOf(digest).c_str());
  for (const v1::FileEntry* entry : missing_.at(digest)) lost_paths_.insert(entry->path());
  missing_.erase(digest);
  if (loss_.ok() || !IsGone(why)) loss_ = why;
}

absl::Status Unpacker::Losses() const {
  if (lost_paths_.empty()) return absl::OkStatus();
  std::vector<std::string> names;
  for (const std::string& path : lost_paths_) {
    if (names.size() < kMaxLossesNamed) names.push_back(Quoted(path));
  }
  const size_t unnamed = lost_paths_.size() - names.size();
  const bool is_one = lost_paths_.size() == 1;
  absl::Status status(
      loss_.code(),
      absl::StrCat("the coordinator's ", is_one ? "copy" : "copies", " of ",
                   absl::StrJoin(names, ", "),
                   unnamed > 0 ? " and " + Count(static_cast<int64_t>(unnamed), "more file") : "",
                   IsGone(loss_) ? absl::StrCat(is_one ? " is" : " are", " damaged or missing")
                                 : absl::StrCat(" cannot be read: ", loss_.message())));
  status.SetPayload(kLossPayload, absl::Cord());
  return status;
}

absl::Status Unpacker::CopyAs(const v1::FileEntry& entry, const fs::path& from,
                              const fs::path& to) {
  RETURN_IF_ERROR(CopyFile(from, to));
  SetModeAndTime(entry, to);
  return absl::OkStatus();
}

absl::Status Unpacker::AcceptSmall(const v1::BlobChunk& chunk, const ByteCounter& count) {
  const std::string& digest = chunk.digest();
  const Entries& entries = missing_.at(digest);
  small_arriving_ += chunk.data();
  if (!chunk.last() && std::ssize(small_arriving_) <= kLargestSmallBlob) return absl::OkStatus();
  std::string content = std::exchange(small_arriving_, {});
  if (std::ssize(content) > kLargestSmallBlob || DigestOf(content) != digest) {
    return DamagedCopy(*entries.front());
  }
  if (count) RETURN_IF_ERROR(count(std::ssize(content)));
  if (receiver_) {
    receiver_(digest, std::move(content));
  } else {
    for (const v1::FileEntry* entry : entries) RETURN_IF_ERROR(WriteSmall(*entry, content));
  }
  missing_.erase(digest);
  return absl::OkStatus();
}

absl::Status Unpacker::WriteSmall(const v1::FileEntry& entry, std::string_view content) {
  const std::string_view parent = ParentOf(entry.path());
  if (!open_folder_.valid() || parent != open_parent_) {
    ASSIGN_OR_RETURN(open_folder_, OpenFile(root_ / parent, O_PATH | O_DIRECTORY));
    open_parent_ = parent;
  }
  const int folder = open_folder_.get();
  const char* temporary = temporary_name_.c_str();
  const char* name = entry.path().c_str() + parent.size() + (parent.empty() ? 0 : 1);
  const Fd file(::openat(folder, temporary, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
  const auto fail = [&] {
    const std::error_code error(errno, std::generic_category());
    if (file.valid()) ::unlinkat(folder, temporary, 0);
    return FileError("write", root_ / entry.path(), error);
  };
  if (!file.valid() || !WriteAll(file, content, {}).ok()) return fail();
  ::fchmod(file.get(), ModeOf(entry));
  if (entry.modified_nanos() != 0) SetModifiedTime(file, entry.modified_nanos());
  return ::renameat(folder, temporary, folder, name) == 0 ? absl::OkStatus() : fail();
}

absl::Status Unpacker::Complete(const std::string& digest, PartialFile content) {
  Entries& entries = missing_.at(digest);
  const v1::FileEntry& first = *entries.front();
  if (!content.Matches(digest)) {
    content.Discard();
    if (content.was_resumed()) {
      spoiled_.insert(digest);
      return absl::UnavailableError("a partly fetched file was damaged");
    }
    return DamagedCopy(first);
  }
  const fs::path destination = root_ / first.path();
  ::fchmod(content.file().get(), ModeOf(first));
  if (absl::Status moved = content.MoveTo(destination); !moved.ok()) {
    ::fchmod(content.file().get(), 0600);
    return moved;
  }
  if (first.modified_nanos() != 0) SetModifiedTime(destination, first.modified_nanos());
  entries.erase(entries.begin());
  return CopyToOthers(digest, destination);
}

absl::Status Unpacker::CopyToOthers(const std::string& digest, const fs::path& original) {
  return Make(digest, [&](const v1::FileEntry& entry, const fs::path& path) {
    return CopyAs(entry, original, path);
  });
}

fs::path Unpacker::PartialOf(const std::string& digest) const {
  return (root_ / missing_.at(digest).front()->path()).parent_path() /
         absl::StrCat(kPartialPrefix, digest, ".part");
}

}  // namespace muster
