#include "coordinator/store/blob_store.h"

#include "absl/strings/str_cat.h"
#include "common/rpc/errors.h"
#include "common/status/macros.h"

namespace muster {
namespace {

// Files that are flushed together share the file system's journal commit.
constexpr size_t kBlobsPerFlush = 64;

}  // namespace

absl::StatusOr<BlobStore> BlobStore::Open(const fs::path& folder) {
  BlobStore store(folder);
  RemoveAll(store.incoming());
  RETURN_IF_ERROR(MakeFolders(store.incoming()));
  return store;
}

fs::path BlobStore::PathOf(std::string_view digest) const {
  return folder_ / digest.substr(0, 2) / digest;
}

bool BlobStore::Has(std::string_view digest) const {
  return ::access(PathOf(digest).c_str(), F_OK) == 0;
}

absl::StatusOr<fs::path> BlobStore::Locate(std::string_view digest) const {
  if (Has(digest)) return PathOf(digest);
  return ApiError(v1::ERROR_REASON_BLOB_NOT_FOUND,
                  absl::StrCat("the coordinator has no blob ", digest, "; upload it first"));
}

absl::StatusOr<Tree> BlobStore::LoadTree(const std::string& digest) const {
  ASSIGN_OR_RETURN(const fs::path path, Locate(digest));
  const absl::StatusOr<std::string> listing = ReadFile(path, kMaxTreeBytes);
  if (!listing.ok() && !absl::IsOutOfRange(listing.status())) return listing.status();
  absl::StatusOr<Tree> tree = listing.ok() ? ParseTree(*listing) : listing.status();
  if (!tree.ok()) return ApiError(v1::ERROR_REASON_INVALID_REQUEST, tree.status().message());
  return tree;
}

BlobUpload::~BlobUpload() {
  Publish().IgnoreError();
  for (const Arrival& blob : whole_) RemoveAll(blob.temporary);
  if (partial_) RemoveAll(partial_->temporary);
}

absl::Status BlobUpload::Accept(const v1::BlobChunk& chunk) {
  if (!IsDigest(chunk.digest()) || (partial_ && partial_->digest != chunk.digest())) {
    return ApiError(v1::ERROR_REASON_INVALID_REQUEST,
                    "each piece needs its blob's digest, and a blob must end before the next");
  }
  if (!partial_) {
    const fs::path temporary = store_.incoming() / RandomHex(12);
    ASSIGN_OR_RETURN(Fd file, OpenFile(temporary, O_WRONLY | O_CREAT | O_EXCL));
    partial_ = Arrival{chunk.digest(), temporary, std::move(file), Hasher()};
  }
  partial_->hasher.Update(chunk.data());
  RETURN_IF_ERROR(WriteAll(partial_->file, chunk.data(), partial_->temporary));
  ::sync_file_range(partial_->file.get(), 0, 0, SYNC_FILE_RANGE_WRITE);  // Starts the flush early.
  if (!chunk.last()) return absl::OkStatus();
  if (partial_->hasher.Finish() != chunk.digest()) {
    return ApiError(v1::ERROR_REASON_DIGEST_MISMATCH,
                    absl::StrCat("the content sent as ", chunk.digest(), " has another SHA-256"));
  }
  whole_.push_back(*std::exchange(partial_, std::nullopt));
  return whole_.size() < kBlobsPerFlush ? absl::OkStatus() : Publish();
}

absl::Status BlobUpload::Finish() {
  if (partial_) return ApiError(v1::ERROR_REASON_INVALID_REQUEST, "the upload ends within a blob");
  return Publish();
}

absl::Status BlobUpload::Publish() {
  for (const Arrival& blob : whole_) {
    if (::fdatasync(blob.file.get()) != 0) return FileError("write", blob.temporary);
  }
  std::set<fs::path> changed_folders;
  for (; !whole_.empty(); whole_.pop_back()) {
    const fs::path path = store_.PathOf(whole_.back().digest);
    RETURN_IF_ERROR(MakeFolders(path.parent_path()));
    if (::rename(whole_.back().temporary.c_str(), path.c_str()) != 0) {
      return FileError("write", path);
    }
    changed_folders.insert({store_.folder_, path.parent_path()});
  }
  for (const fs::path& folder : changed_folders) RETURN_IF_ERROR(SyncPath(folder));
  return absl::OkStatus();
}

}  // namespace muster
