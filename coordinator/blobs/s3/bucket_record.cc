// The record has a heading and the cluster's id, and once all blobs are in the bucket, its URL.
#include "coordinator/blobs/s3/bucket_record.h"

#include "absl/log/log.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "common/files/digest.h"
#include "common/status/macros.h"
#include "common/text/printable.h"
#include "common/text/units.h"
#include "common/text/words.h"
#include "coordinator/blobs/s3/s3_place.h"

namespace muster {
namespace {

constexpr std::string_view kBucketHeading = "muster bucket 1";

struct BucketRecord {
  std::string id;
  std::string url;
};

absl::StatusOr<BucketRecord> ParseBucketRecord(std::string_view text) {
  const std::vector<std::string> lines = absl::StrSplit(text, '\n', absl::SkipEmpty());
  if (lines.size() < 2 || lines[0] != kBucketHeading) {
    return absl::FailedPreconditionError(
        "blobs/bucket in the state folder is damaged, or is from a newer Muster; restore it, or "
        "run that");
  }
  return BucketRecord{lines[1], lines.size() > 2 ? lines[2] : ""};
}

absl::StatusOr<BucketRecord> LoadBucketRecord(const fs::path& own_folder) {
  const absl::StatusOr<std::string> text = ReadFile(own_folder / kBucketRecordName, 64 * kKiB);
  if (absl::IsNotFound(text.status())) return BucketRecord();
  RETURN_IF_ERROR(text.status());
  return ParseBucketRecord(*text);
}

absl::Status SaveBucketRecord(const BucketRecord& record, const fs::path& own_folder) {
  return WritePrivateFile(own_folder / kBucketRecordName,
                          absl::StrCat(kBucketHeading, "\n", record.id, "\n", record.url, "\n"));
}

// Under a prefix that two clusters used, each would sweep away the other's blobs.
absl::Status TakeBucket(const BucketOptions& options, const fs::path& own_folder,
                        BucketRecord& record) {
  Bucket& bucket = *options.bucket;
  RETURN_IF_ERROR(bucket.CheckAccess());
  ASSIGN_OR_RETURN(const std::string owner, OwnerOf(bucket));
  if (record.id.empty()) record.id = options.new_id.empty() ? RandomHex(16) : options.new_id;
  if (owner == record.id) return absl::OkStatus();
  if (!record.url.empty() && !options.takes_over) {
    return absl::FailedPreconditionError(absl::StrCat(
        "this cluster keeps its files in ", Printable(record.url), ", and ", bucket.url(),
        " does not have them; give that --blob-store, or copy all of ", "its objects there first"));
  }
  bool is_empty = true;
  RETURN_IF_ERROR(bucket.List("", [&](const Bucket::Object& object) {
    // Consoles make such an object for a new folder.
    return is_empty = object.key.empty();
  }));
  if (!is_empty && (owner.empty() || !options.takes_over)) {
    return absl::InvalidArgumentError(
        absl::StrCat(bucket.url(), " holds ", owner.empty() ? "other" : "another cluster's",
                     " files; give --blob-store a prefix that is not in use"));
  }
  RETURN_IF_ERROR(SaveBucketRecord(record, own_folder));  // The id first, which then marks it.
  return bucket.Put(kOwnerKey, record.id);
}

// A blob that turns out to be damaged stays behind, where it has been set aside.
absl::Status CopyBlobs(const std::vector<std::string>& digests, BlobPlace& from, BlobPlace& to) {
  ASSIGN_OR_RETURN(const BlobPlace::Found present, to.Find(digests));
  const std::unique_ptr<BlobPlace::Writer> writer = to.NewWriter();
  for (size_t i = 0; i < digests.size(); ++i) {
    if (present[i]) continue;
    const BlobRange blob = {digests[i]};
    RETURN_IF_ERROR(writer->Begin(blob.digest, /*offset=*/0).status());
    absl::Status read =
        from.Read({&blob, 1}, [&](const std::string& /*digest*/, const std::string& piece,
                                  bool /*is_last*/) { return writer->Append(piece); });
    if (read.ok()) {
      RETURN_IF_ERROR(writer->End());
    } else {
      writer->Discard();
      if (!absl::IsDataLoss(read)) return read;
    }
    LOG_EVERY_N_SEC(INFO, 30) << "copied " << i + 1 << " of " << digests.size() << " blobs";
  }
  RETURN_IF_ERROR(writer->Flush());
  LOG_IF(INFO, !digests.empty()) << "copied all blobs into the bucket";
  return absl::OkStatus();
}

}  // namespace

absl::Status CheckNamesNoBucket(std::string_view record) {
  ASSIGN_OR_RETURN(const BucketRecord parsed, ParseBucketRecord(record));
  if (parsed.url.empty()) return absl::OkStatus();
  return absl::FailedPreconditionError(absl::StrCat(
      "this cluster keeps its files in a bucket; add --blob-store ", Printable(parsed.url)));
}

absl::Status CheckHasNoBucket(const fs::path& own_folder) {
  const absl::StatusOr<std::string> text = ReadFile(own_folder / kBucketRecordName, 64 * kKiB);
  if (absl::IsNotFound(text.status())) return absl::OkStatus();
  return text.ok() ? CheckNamesNoBucket(*text) : text.status();
}

absl::StatusOr<std::unique_ptr<BlobPlace>> MoveIntoBucket(const BucketOptions& options,
                                                          const fs::path& own_folder,
                                                          BlobPlace& earlier) {
  const std::string& url = options.bucket->url();
  ASSIGN_OR_RETURN(BucketRecord record, LoadBucketRecord(own_folder));
  RETURN_IF_ERROR(TakeBucket(options, own_folder, record));
  ASSIGN_OR_RETURN(std::unique_ptr<BlobPlace> place, OpenS3Place(options.bucket, record.id));
  std::vector<std::string> digests;
  RETURN_IF_ERROR(earlier.List([&](const std::string& digest) {
    digests.push_back(digest);
    return absl::OkStatus();
  }));
  LOG_IF(INFO, !digests.empty()) << "moving " << Count(std::ssize(digests), "blob") << " to "
                                 << url;
  RETURN_IF_ERROR(CopyBlobs(digests, earlier, *place));
  if (std::exchange(record.url, url) != url) RETURN_IF_ERROR(SaveBucketRecord(record, own_folder));
  RETURN_IF_ERROR(earlier.Remove(digests));
  for (const PartialUpload& partial : earlier.ListPartialUploads()) {
    earlier.RemovePartialUpload(partial.name);
  }
  return place;
}

}  // namespace muster
