#include "common/files/unpack.h"

#include <sys/stat.h>

#include "absl/strings/str_cat.h"
#include "common/status/macros.h"
#include "common/text/printable.h"

namespace muster {

Unpacker::~Unpacker() { DropPartial(); }

absl::Status Unpacker::Start() {
  RETURN_IF_ERROR(MakeFolders(root_));
  fs::path last_made;
  for (const auto& [path, entry] : tree_) {
    const fs::path folder = entry.folder() ? fs::path(path) : fs::path(path).parent_path();
    if (folder != last_made) RETURN_IF_ERROR(MakeRealFolders(folder));
    last_made = folder;
    if (entry.has_digest()) missing_[entry.digest()].push_back(&entry);
    if (entry.has_link_target()) {
      const fs::path temporary = TemporaryFor(entry);
      if (::symlink(entry.link_target().c_str(), temporary.c_str()) != 0) {
        return FileError("write", root_ / path);
      }
      RETURN_IF_ERROR(PutInPlace(entry, temporary));
    }
  }
  return absl::OkStatus();
}

std::vector<std::string> Unpacker::Missing() {
  DropPartial();
  std::vector<std::string> digests;
  digests.reserve(missing_.size());
  for (const auto& [digest, entries] : missing_) digests.push_back(digest);
  return digests;
}

absl::Status Unpacker::Accept(const v1::BlobChunk& chunk) {
  const auto wanted = missing_.find(chunk.digest());
  if (wanted == missing_.end())
    return absl::InternalError("received a blob that was not asked for");
  const v1::FileEntry& first = *wanted->second.front();
  const fs::path destination = root_ / first.path();
  if (!partial_) {
    const fs::path temporary = TemporaryFor(first);
    ASSIGN_OR_RETURN(Fd file, OpenFile(temporary, O_WRONLY | O_CREAT | O_EXCL));
    partial_.emplace(temporary, std::move(file), Hasher());
  }
  partial_->hasher.Update(chunk.data());
  RETURN_IF_ERROR(WriteAll(partial_->file, chunk.data(), destination));
  if (!chunk.last()) return absl::OkStatus();

  if (partial_->hasher.Finish() != chunk.digest()) {
    return absl::DataLossError(absl::StrCat("the coordinator's copy of ", Quoted(first.path()),
                                            " is damaged: it does not match its digest"));
  }
  partial_->file.Close();
  for (const v1::FileEntry* twin : std::span(wanted->second).subspan(1)) {
    const fs::path temporary = TemporaryFor(*twin).concat("-copy");
    RETURN_IF_ERROR(CopyFile(partial_->path, temporary));
    RETURN_IF_ERROR(PutInPlace(*twin, temporary));
  }
  RETURN_IF_ERROR(PutInPlace(first, partial_->path));
  partial_.reset();
  missing_.erase(wanted);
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

absl::Status Unpacker::PutInPlace(const v1::FileEntry& entry, const fs::path& temporary) {
  const fs::path destination = root_ / entry.path();
  if (entry.has_digest()) ::chmod(temporary.c_str(), (entry.mode() & 0777) | S_IRUSR);
  if (::rename(temporary.c_str(), destination.c_str()) == 0) return absl::OkStatus();
  const absl::Status error = FileError("write", destination);
  ::unlink(temporary.c_str());
  return error;
}

fs::path Unpacker::TemporaryFor(const v1::FileEntry& entry) const {
  return (root_ / entry.path()).parent_path() / temporary_name_;
}

void Unpacker::DropPartial() {
  if (partial_) ::unlink(partial_->path.c_str());
  partial_.reset();
}

}  // namespace muster
