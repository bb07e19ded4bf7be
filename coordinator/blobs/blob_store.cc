#include "coordinator/blobs/blob_store.h"

#include "common/rpc/errors.h"
#include "common/status/macros.h"
#include "coordinator/blobs/folder/folder_place.h"

namespace muster {

std::vector<std::string> ContentOf(const Tree& tree) {
  std::vector<std::string> digests;
  for (const auto& [path, entry] : tree) {
    if (entry.has_digest()) digests.push_back(entry.digest());
  }
  return digests;
}

absl::StatusOr<BlobStore> BlobStore::Open(const fs::path& folder, const StorageOptions& options,
                                          const BucketOptions& bucket, StateMirror& mirror) {
  if (bucket.bucket == nullptr) RETURN_IF_ERROR(CheckHasNoBucket(folder));
  ASSIGN_OR_RETURN(BlobFolders folders,
                   BlobFolders::Open(folder, options.blob_folder, options.shared_folders));
  BlobStore store;
  store.shared_storage_ = folders.shared_storage;
  store.place_ = MakeFolderPlace(folders);
  if (bucket.bucket != nullptr) {
    ASSIGN_OR_RETURN(store.place_, MoveIntoBucket(bucket, folders.own, *store.place_));
    store.shared_storage_.clear_blob_folder();
    RETURN_IF_ERROR(folders.ForgetOthers());
  }
  store.claims_ = std::make_unique<BlobClaims>(folders.own / "claims", mirror);
  return store;
}

absl::StatusOr<BlobPlace::Found> BlobStore::Touch(BlobPlace::Digests digests) const {
  *last_touch_nanos_ = absl::GetCurrentTimeNanos();
  return place_->Touch(digests);
}

bool BlobStore::IsKnownToLack(const std::string& digest) const {
  const absl::StatusOr<BlobPlace::Found> found = place_->Find({&digest, 1});
  return found.ok() && !found->front();
}

absl::StatusOr<Tree> BlobStore::LoadTree(const std::string& digest) const {
  std::string listing;
  const auto take = [&](const std::string& /*digest*/, const std::string& piece, bool /*is_last*/) {
    listing += piece;
    return std::ssize(listing) > kMaxTreeBytes ? InvalidRequest("a file list is too long")
                                               : absl::OkStatus();
  };
  const BlobRange whole = {digest};
  RETURN_IF_ERROR(place_->Read({&whole, 1}, take));
  absl::StatusOr<Tree> tree = ParseTree(listing);
  if (!tree.ok()) return InvalidRequest(tree.status().message());
  return tree;
}

absl::Status BlobStore::ClaimTree(const std::string& digest) const {
  ASSIGN_OR_RETURN(const Tree tree, LoadTree(digest));
  return ClaimTree(digest, tree);
}

absl::Status BlobStore::ClaimTree(const std::string& digest, const Tree& tree) const {
  std::vector<std::string> digests = ContentOf(tree);
  digests.push_back(digest);
  claims_->AddForClient(digests);
  ASSIGN_OR_RETURN(const BlobPlace::Found found, Touch(digests));
  for (size_t i = 0; i < digests.size(); ++i) {
    if (!found[i]) return NoSuchBlob(digests[i]);
  }
  return absl::OkStatus();
}

absl::Time BlobStore::LastActivity() const {
  return std::max(place_->LastWrite(), absl::FromUnixNanos(*last_touch_nanos_));
}

BlobUpload::~BlobUpload() {
  if (digest_ == stand_in_) writer_->Discard();  // Nobody could go on with it.
}

const std::string& BlobUpload::NameOf(const v1::BlobChunk& chunk) const {
  const bool may_lack_digest = !chunk.last() && chunk.offset() == 0 && !chunk.data().empty();
  return chunk.digest().empty() && may_lack_digest ? stand_in_ : chunk.digest();
}

absl::Status BlobUpload::Accept(const v1::BlobChunk& chunk) {
  const std::string& name = NameOf(chunk);
  if (digest_ == stand_in_ && name != stand_in_ && IsDigest(name)) {
    RETURN_IF_ERROR(writer_->Rename(name));
    digest_ = name;
  }
  const bool is_within_blob = !digest_.empty();
  if (!IsDigest(name) || (is_within_blob && digest_ != name)) {
    return InvalidRequest(
        "each piece needs its blob's digest, and a blob must end before the next");
  }
  if (!is_within_blob) RETURN_IF_ERROR(Begin(chunk));
  if (absl::Status written = writer_->Append(chunk.data()); !written.ok()) {
    // On a full disk, the room is better left to the store.
    if (!absl::IsUnavailable(written)) writer_->Discard();
    return written;
  }
  if (!chunk.last()) return absl::OkStatus();
  digest_.clear();
  absl::Status added = writer_->End();
  if (!was_resumed_ || !absl::IsDataLoss(added)) return added;
  return absl::UnavailableError("what an earlier upload had left was damaged; send the blob again");
}

absl::Status BlobUpload::Begin(const v1::BlobChunk& chunk) {
  if (chunk.offset() < 0) return InvalidRequest("an offset is negative");
  was_resumed_ = chunk.offset() > 0;
  if (!was_resumed_ || chunk.offset() <= place_.PartialBytes(chunk.digest())) {
    ASSIGN_OR_RETURN(const bool has_begun, writer_->Begin(NameOf(chunk), chunk.offset()));
    if (has_begun) digest_ = NameOf(chunk);
  }
  if (!digest_.empty()) return absl::OkStatus();
  return absl::UnavailableError(
      "what an earlier upload had left is gone; ask what is missing again");
}

absl::Status BlobUpload::Finish() {
  if (!digest_.empty()) return InvalidRequest("the upload ends within a blob");
  return writer_->Flush();
}

}  // namespace muster
