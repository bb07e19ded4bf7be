#include "common/files/unpack.h"

#include <sys/stat.h>

#include "absl/strings/cord.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "common/status/macros.h"
#include "common/text/printable.h"
#include "common/text/words.h"

namespace muster {
namespace {

constexpr size_t kMaxLossesNamed = 20;
constexpr std::string_view kLossPayload = "muster/loss-of-content";

mode_t ModeOf(const v1::FileEntry& entry) { return (entry.mode() & 0777) | S_IRUSR; }

bool IsGone(const absl::Status& why) { return absl::IsDataLoss(why) || absl::IsNotFound(why); }

absl::Status MakeLink(const v1::FileEntry& entry, const fs::path& path) {
  if (::symlink(entry.link_target().c_str(), path.c_str()) == 0) return absl::OkStatus();
  return FileError("make a link in", path.parent_path());
}

}  // namespace

void SetModeAndTime(const v1::FileEntry& entry, const fs::path& path) {
  ::chmod(path.c_str(), ModeOf(entry));
  if (entry.modified_nanos() != 0) SetModifiedTime(path, entry.modified_nanos());
}

bool IsLossOfContent(const absl::Status& status) {
  return status.GetPayload(kLossPayload).has_value();
}

absl::Status Unpacker::Start() {
  RETURN_IF_ERROR(MakeFolders(root_));
  fs::path last_made;
  for (const auto& [path, entry] : tree_) {
    if (entry.deleted()) continue;
    const fs::path folder = entry.folder() ? fs::path(path) : fs::path(path).parent_path();
    if (folder != last_made) RETURN_IF_ERROR(MakeRealFolders(folder));
    last_made = folder;
    if (entry.has_digest()) missing_[entry.digest()].push_back(&entry);
  }
  // Last, so that no folder is made through one where the file system takes "A" for "a".
  for (const auto& [path, entry] : tree_) {
    if (entry.has_link_target()) RETURN_IF_ERROR(PutInPlace(entry, MakeLink));
  }
  return absl::OkStatus();
}

int64_t Unpacker::BytesToCheck() const {
  int64_t bytes = 0;
  for (const auto& [path, entry] : tree_) bytes += MayBeRight(entry) ? entry.size_bytes() : 0;
  return bytes;
}

absl::Status Unpacker::KeepWhatIsRight(const ByteCounter& count) {
  absl::Status counted;
  const auto count_on = [&](int64_t bytes) { return counted = count(bytes); };
  for (auto next = missing_.begin(); next != missing_.end();) {
    auto& [digest, entries] = *next++;
    fs::path original;
    std::erase_if(entries, [&](const v1::FileEntry* entry) {
      if (!counted.ok() || !MayBeRight(*entry)) return false;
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

std::map<std::string, int64_t> Unpacker::Missing() const {
  std::map<std::string, int64_t> sizes;
  for (const auto& [digest, entries] : missing_) {
    sizes.emplace_hint(sizes.end(), digest, entries.front()->size_bytes());
  }
  return sizes;
}

int64_t Unpacker::ResumeOffset(const std::string& digest) {
  arriving_.reset();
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
  ASSIGN_OR_RETURN(PartialFile content,
                   PartialFile::Open(PartialOf(digest), ResumeOffset(digest), count));
  RETURN_IF_ERROR(content.AppendFrom(source, FileSize(source), count));
  return Complete(digest, std::move(content));
}

absl::Status Unpacker::Make(const std::string& digest, const FileMaker& make) {
  for (const v1::FileEntry* entry : missing_.at(digest)) RETURN_IF_ERROR(PutInPlace(*entry, make));
  missing_.erase(digest);
  return absl::OkStatus();
}

void Unpacker::GiveUp(const std::string& digest, const absl::Status& why) {
  if (!IsMissing(digest)) return;
  arriving_.reset();
  if (IsGone(why)) ::unlink(PartialOf(digest).c_str());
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

absl::Status Unpacker::MakeRealFolders(const fs::path& relative) {
  fs::path folder = root_;
  for (const fs::path& component : relative) {
    folder /= component;
    std::error_code ignored;
    if (fs::is_symlink(folder, ignored)) {
      return absl::FailedPreconditionError(
          absl::StrCat(Printable(folder.native()),
                       " is a link, and files are never written through one; remove it, or choose "
                       "another folder"));
    }
    RETURN_IF_ERROR(MakeFolders(folder));
  }
  return absl::OkStatus();
}

bool Unpacker::MayBeRight(const v1::FileEntry& entry) const {
  struct stat info = {};
  return entry.has_digest() && ::lstat((root_ / entry.path()).c_str(), &info) == 0 &&
         S_ISREG(info.st_mode) && info.st_size == entry.size_bytes();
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
    return absl::DataLossError(absl::StrCat("the coordinator's copy of ", Quoted(first.path()),
                                            " is damaged: it does not match its digest"));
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

absl::Status Unpacker::PutInPlace(const v1::FileEntry& entry, const FileMaker& make) {
  const fs::path destination = root_ / entry.path();
  const fs::path temporary = destination.parent_path() / temporary_name_;
  absl::Status status = make(entry, temporary);
  if (status.ok() && ::rename(temporary.c_str(), destination.c_str()) != 0) {
    status = FileError("write", destination);
  }
  ::unlink(temporary.c_str());  // Also left by a rename between two names of one file.
  return status;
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
