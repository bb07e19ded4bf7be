#include "common/files/blob_folder.h"

#include <set>

#include "absl/strings/str_cat.h"
#include "common/rpc/errors.h"
#include "common/status/macros.h"

namespace muster {
namespace {

// Files that are flushed together share the file system's journal commit.
constexpr size_t kBlobsPerFlush = 64;

}  // namespace

absl::Status DigestMismatch(std::string_view digest) {
  return ApiError(v1::ERROR_REASON_DIGEST_MISMATCH,
                  absl::StrCat("the content sent as ", digest, " has another SHA-256"));
}

BlobWriter::BlobWriter(BlobFolder folder) : folder_(std::move(folder)) {
  struct stat info = {};
  // Without the sticky bit, which would keep the coordinator from deleting others' blobs.
  if (::stat(folder_.root.c_str(), &info) == 0) folder_mode_ = info.st_mode & (S_ISGID | 0777);
}

absl::StatusOr<PartialFile> BlobWriter::Start(std::string_view digest, int64_t keep,
                                              const ByteCounter& count) const {
  RETURN_IF_ERROR(MakeFolder(folder_.incoming()));
  ASSIGN_OR_RETURN(PartialFile content, PartialFile::Open(folder_.PartialOf(digest), keep, count));
  ::fchmod(content.file().get(), folder_mode_ & 0666);
  return content;
}

absl::Status BlobWriter::Add(const std::string& digest, PartialFile content) {
  if (!content.Matches(digest)) {
    content.Discard();
    return DigestMismatch(digest);
  }
  whole_.emplace_back(digest, std::move(content));
  return whole_.size() < kBlobsPerFlush ? absl::OkStatus() : Flush();
}

absl::Status BlobWriter::Flush() {
  auto blobs = std::exchange(whole_, {});
  for (auto& [digest, content] : blobs) {
    ::futimens(content.file().get(), nullptr);  // A blob's mtime says when it was last claimed.
    if (::fsync(content.file().get()) == 0) continue;
    const absl::Status error = FileError("write", content.path());
    content.Discard();  // A second flush would succeed, though the data is lost.
    return error;
  }
  std::set<fs::path> changed_folders;
  for (auto& [digest, content] : blobs) {
    const fs::path path = folder_.PathOf(digest);
    RETURN_IF_ERROR(MakeFolder(path.parent_path()));
    RETURN_IF_ERROR(content.MoveTo(path));
    changed_folders.insert({folder_.root, path.parent_path()});
  }
  for (const fs::path& folder : changed_folders) RETURN_IF_ERROR(SyncPath(folder));
  return absl::OkStatus();
}

absl::Status BlobWriter::MakeFolder(const fs::path& path) const {
  if (::mkdir(path.c_str(), folder_mode_) == 0) {
    ::chmod(path.c_str(), folder_mode_);  // Whatever the umask.
  } else if (errno != EEXIST) {
    return FileError("make the folder", path);
  }
  return absl::OkStatus();
}

}  // namespace muster
