#include "coordinator/blobs/s3/s3_place.h"

#include "absl/log/log.h"
#include "absl/strings/str_cat.h"
#include "common/files/direct/limits.h"
#include "common/files/transfer.h"
#include "common/os/task_window.h"
#include "common/status/macros.h"
#include "coordinator/blobs/s3/s3_transfers.h"
#include "coordinator/blobs/s3/s3_writer.h"

namespace muster {
namespace {

constexpr std::string_view kDamagedKeyPrefix = "damaged/";
constexpr int64_t kFetchedAtOnce = 16 * kBlobChunkBytes;
constexpr size_t kMostGets = 32;

// Fetches blobs ahead of their reader, who must read all of each, in order.
class ReadAhead {
 public:
  struct Blob {
    std::string digest;
    int64_t size = 0;
  };

  ReadAhead(Bucket& bucket, std::span<const Blob> blobs) : bucket_(bucket), blobs_(blobs) {}

  // `length` is at most kBlobChunkBytes. DATA_LOSS if the object is too short.
  absl::StatusOr<std::string> Next(int64_t length) {
    if (length == 0) return "";
    if (taken_ == fetched_.size()) {
      StartMore();
      taken_ = 0;
      ASSIGN_OR_RETURN(fetched_, window_.Take());
    }
    std::string piece = fetched_.substr(taken_, length);
    taken_ += piece.size();
    return piece;
  }

 private:
  void StartMore() {
    while (!blobs_.empty() && window_.HasRoomFor(kFetchedAtOnce)) {
      const Blob& blob = blobs_.front();
      const int64_t length = std::min(kFetchedAtOnce, blob.size - offset_);
      if (length > 0) {
        window_.Start(length, [this, &blob, offset = offset_, length] {
          absl::StatusOr<std::string> data = bucket_.Get(BlobKeyOf(blob.digest), offset, length);
          if (data.ok() && std::ssize(*data) < length) data = absl::DataLossError("cut short");
          return data;
        });
      }
      offset_ += length;
      if (offset_ < blob.size) continue;
      blobs_ = blobs_.subspan(1);
      offset_ = 0;
    }
  }

  Bucket& bucket_;
  std::span<const Blob> blobs_;  // From the first that has not been asked for in full.
  int64_t offset_ = 0;
  std::string fetched_;
  size_t taken_ = 0;
  TaskWindow<absl::StatusOr<std::string>> window_{kMostGets, 8 * kFetchedAtOnce};
};

class S3Place final : public BlobPlace {
 public:
  S3Place(std::shared_ptr<Bucket> bucket, std::string id, StoreChecks checks)
      : bucket_(std::move(bucket)),
        id_(std::move(id)),
        transfers_(MakeS3Transfers(*bucket_, std::move(checks), index_, uploads_)) {}

  absl::StatusOr<Found> Find(Digests digests) override {
    Found found;
    for (const std::string& digest : digests) {
      ASSIGN_OR_RETURN(found.emplace_back(), index_.Find(digest));
    }
    return found;
  }

  absl::Status Read(std::span<const BlobRange> blobs, PieceSink sink) override {
    std::vector<ReadAhead::Blob> present;
    for (const BlobRange& blob : blobs) {
      ASSIGN_OR_RETURN(const std::optional<BlobInfo> info, index_.Find(blob.digest));
      if (!info) break;
      present.push_back({blob.digest, info->size});
    }
    ReadAhead ahead(*bucket_, present);
    for (size_t i = 0; i < present.size(); ++i) {
      RETURN_IF_ERROR(ReadOne(blobs[i], present[i], ahead, sink));
    }
    return present.size() < blobs.size() ? NoSuchBlob(blobs[present.size()].digest)
                                         : absl::OkStatus();
  }

  std::unique_ptr<Writer> NewWriter() override { return MakeS3Writer(*bucket_, index_, uploads_); }

  absl::Status List(absl::FunctionRef<absl::Status(const std::string&)> visit) override {
    RETURN_IF_ERROR(CheckIsThere());
    return index_.List(visit);
  }

  absl::Status Remove(Digests digests) override {
    std::vector<std::string> keys;
    for (const std::string& digest : digests) keys.push_back(BlobKeyOf(digest));
    absl::Status status = bucket_->Delete(keys);
    // A deletion that seems to have failed may have happened.
    for (const std::string& digest : digests) {
      status.ok() ? index_.Remove(digest) : index_.Doubt(digest);
    }
    return status;
  }

  int64_t PartialBytes(const std::string& digest) override {
    return uploads_.SuspendedBytes(digest);
  }
  std::vector<PartialUpload> ListPartialUploads() override { return uploads_.List(); }
  bool RemovePartialUpload(const std::string& name) override { return uploads_.Remove(name); }

  std::vector<std::string> ListDamaged() override {
    std::vector<std::string> digests;
    const auto add = [&](const Bucket::Object& object) {
      std::string digest = object.key.substr(kDamagedKeyPrefix.size());
      if (IsDigest(digest)) digests.push_back(std::move(digest));
      return true;
    };
    bucket_->List(std::string(kDamagedKeyPrefix), add).IgnoreError();
    return digests;
  }

  void RemoveDamaged(const std::string& digest) override {
    const std::string key = absl::StrCat(kDamagedKeyPrefix, digest);
    bucket_->Delete({&key, 1}).IgnoreError();
  }

  absl::Status CheckIsThere() override {
    ASSIGN_OR_RETURN(const std::string owner, OwnerOf(*bucket_));
    if (owner == id_) return absl::OkStatus();
    return absl::FailedPreconditionError(
        absl::StrCat(bucket_->url(), " has been emptied, or taken over by another cluster"));
  }

  absl::Time LastWrite() override { return uploads_.LastUse(); }
  fs::path disk() const override { return {}; }
  SignedTransfers* signed_transfers() override { return transfers_.get(); }

 private:
  absl::Status ReadOne(const BlobRange& range, const ReadAhead::Blob& blob, ReadAhead& ahead,
                       PieceSink sink) {
    bool is_gone = false;
    const auto read = [&](int64_t /*offset*/, int64_t length) {
      absl::StatusOr<std::string> piece = ahead.Next(length);
      is_gone = absl::IsNotFound(piece.status());
      return piece;
    };
    absl::Status doubt;
    const auto set_aside = [&] { doubt = SetAsideIfDamaged(blob); };
    // A reader that got all of it would take the blob for lost.
    const auto pass_on = [&](const std::string& digest, std::string piece, bool is_last) {
      return doubt.ok() ? sink(digest, std::move(piece), is_last) : doubt;
    };
    // From its start and with the check, whatever the reader does, as all of it is being fetched.
    absl::Status status =
        ReadAndCheck({range.digest, range.start}, {blob.size, read, set_aside}, pass_on);
    RETURN_IF_ERROR(doubt);
    if (!is_gone) return status;
    index_.Remove(blob.digest);
    return NoSuchBlob(blob.digest);
  }

  // Reads it once more, since the damage may have been done on the way. UNAVAILABLE if it was.
  absl::Status SetAsideIfDamaged(const ReadAhead::Blob& blob) {
    ReadAhead again(*bucket_, {&blob, 1});
    Hasher hasher;
    for (int64_t offset = 0; offset < blob.size; offset += kBlobChunkBytes) {
      const absl::StatusOr<std::string> piece =
          again.Next(std::min(kBlobChunkBytes, blob.size - offset));
      if (absl::IsUnavailable(piece.status())) return piece.status();
      if (!piece.ok()) break;
      hasher.Update(*piece);
    }
    if (hasher.Finish() == blob.digest) {
      return absl::UnavailableError(
          absl::StrCat(kStoreFailed, "a blob was damaged on its way from ", bucket_->url()));
    }
    const std::string key = BlobKeyOf(blob.digest);
    // One that cannot be copied stays, as its owner may want to rescue what is left.
    if (bucket_->Copy(key, absl::StrCat(kDamagedKeyPrefix, blob.digest)).ok()) {
      bucket_->Delete({&key, 1}).IgnoreError();
    }
    index_.Distrust(blob.digest);
    LOG(ERROR) << key << " in " << bucket_->url()
               << " is damaged, and counts as missing until the same content is uploaded again";
    return absl::OkStatus();
  }

  const std::shared_ptr<Bucket> bucket_;
  const std::string id_;
  BlobIndex index_{*bucket_};
  OpenUploads uploads_{*bucket_};
  const std::unique_ptr<SignedTransfers> transfers_;
};

}  // namespace

absl::StatusOr<std::string> OwnerOf(Bucket& bucket) {
  absl::StatusOr<std::string> owner = bucket.Get(kOwnerKey, 0, kKiB);
  return absl::IsNotFound(owner.status()) ? "" : owner;
}

absl::StatusOr<std::unique_ptr<BlobPlace>> OpenS3Place(std::shared_ptr<Bucket> bucket,
                                                       std::string id) {
  const absl::StatusOr<StoreChecks> tried = TryStoreChecks(*bucket);
  const StoreChecks checks = tried.value_or(StoreChecks());
  if (!tried.ok()) {
    LOG(WARNING) << "signed requests could not be tried (" << tried.status().message()
                 << "), so all uploads go through the coordinator until it starts again";
  } else if (!checks.checks_sha256) {
    LOG(WARNING) << "the store of " << bucket->url() << " does not check signed uploads against "
                 << (checks.checks_md5 ? "their SHA-256, so users'" : "their checksums, so all")
                 << " uploads go through the coordinator";
  }
  return std::make_unique<S3Place>(std::move(bucket), std::move(id), checks);
}

}  // namespace muster
