#include "coordinator/blobs/s3/open_uploads.h"

#include "absl/log/log.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/time/clock.h"
#include "common/status/macros.h"
#include "coordinator/blobs/s3/blob_index.h"

namespace muster {

absl::StatusOr<Bucket::Upload> OpenUploads::Begin(const std::string& digest) {
  const absl::ReaderMutexLock beginning(beginning_);
  ASSIGN_OR_RETURN(Bucket::Upload upload, bucket_.BeginUpload(BlobKeyOf(digest)));
  const absl::MutexLock lock(mutex_);
  uses_[upload] = last_use_ = absl::Now();
  return upload;
}

bool OpenUploads::Use(const Bucket::Upload& upload) {
  const absl::MutexLock lock(mutex_);
  const auto use = uses_.find(upload);
  if (use != uses_.end()) use->second = last_use_ = absl::Now();
  return use != uses_.end();
}

absl::Status OpenUploads::Complete(const Bucket::Upload& upload,
                                   std::span<const std::string> etags) {
  RETURN_IF_ERROR(bucket_.CompleteUpload(upload, etags));
  const absl::MutexLock lock(mutex_);
  uses_.erase(upload);
  return absl::OkStatus();
}

void OpenUploads::Abort(const Bucket::Upload& upload) {
  {
    const absl::MutexLock lock(mutex_);
    uses_.erase(upload);
  }
  bucket_.AbortUpload(upload).IgnoreError();
}

void OpenUploads::Suspend(const std::string& digest, PartlyWritten blob) {
  const Bucket::Upload upload = blob.upload;
  {
    const absl::MutexLock lock(mutex_);
    if (uses_.contains(upload) && suspended_.try_emplace(digest, std::move(blob)).second) return;
  }
  Abort(upload);
}

std::optional<PartlyWritten> OpenUploads::Resume(const std::string& digest) {
  const absl::MutexLock lock(mutex_);
  auto blob = suspended_.extract(digest);
  return blob ? std::optional(std::move(blob.mapped())) : std::nullopt;
}

int64_t OpenUploads::SuspendedBytes(const std::string& digest) const {
  const absl::MutexLock lock(mutex_);
  const auto blob = suspended_.find(digest);
  return blob != suspended_.end() ? blob->second.bytes : 0;
}

std::vector<PartialUpload> OpenUploads::List() {
  absl::StatusOr<std::vector<Bucket::Upload>> listed =
      bucket_.ListUploads(std::string(kBlobKeyPrefix));
  LOG_IF(WARNING, !listed.ok()) << "abandoned uploads are not being deleted: "
                                << listed.status().message();
  const absl::MutexLock none_begins(beginning_);
  const absl::MutexLock lock(mutex_);
  std::map<Bucket::Upload, absl::Time> uploads = uses_;
  for (const Bucket::Upload& upload : listed.value_or(std::vector<Bucket::Upload>())) {
    uploads.try_emplace(upload, absl::InfinitePast());
  }
  std::vector<PartialUpload> partials;
  for (const auto& [digest, blob] : suspended_) {
    partials.push_back({digest, uploads[blob.upload]});
    uploads.erase(blob.upload);
  }
  for (const auto& [upload, use] : uploads) {
    partials.push_back({absl::StrCat(upload.key, " ", upload.id), use});
  }
  return partials;
}

bool OpenUploads::Remove(const std::string& name) {
  if (IsDigest(name)) {
    const std::optional<PartlyWritten> blob = Resume(name);
    if (blob) Abort(blob->upload);
    return blob.has_value();
  }
  const std::pair<std::string, std::string> words = absl::StrSplit(name, absl::MaxSplits(' ', 1));
  Abort({words.first, words.second});
  return true;
}

absl::Time OpenUploads::LastUse() const {
  const absl::MutexLock lock(mutex_);
  return last_use_;
}

}  // namespace muster
