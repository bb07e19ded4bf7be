#include "coordinator/blobs/blob_place.h"

#include "absl/strings/str_cat.h"
#include "common/files/digest.h"
#include "common/files/transfer.h"
#include "common/rpc/errors.h"
#include "common/status/macros.h"

namespace muster {
namespace {

// A reader that finds a blob longer than its list says gives up early. This much is still checked.
constexpr int64_t kLargestUnwantedRead = 64 * kMiB;

absl::Status SetAside(const std::string& digest, const StoredCopy& copy) {
  copy.set_aside();
  return DamagedBlob(digest);
}

}  // namespace

absl::Status BlobPlace::Writer::Rename(const std::string& /*digest*/) {
  return InvalidRequest("this cluster has an object store, so each piece needs its blob's digest");
}

absl::Status NoSuchBlob(std::string_view digest) {
  return ApiError(v1::ERROR_REASON_BLOB_NOT_FOUND,
                  absl::StrCat("the coordinator has no blob ", digest, "; upload it first"));
}

absl::Status DamagedBlob(std::string_view digest) {
  return ApiError(v1::ERROR_REASON_DIGEST_MISMATCH,
                  absl::StrCat("the coordinator's copy of blob ", digest,
                               " is damaged; the next upload of that content replaces it"));
}

absl::Status ReadAndCheck(const BlobRange& blob, const StoredCopy& copy, PieceSink sink) {
  const auto& [digest, start, is_checked_by_reader] = blob;
  absl::Status sent;
  if (start < 0 || start > copy.size) {
    sent = InvalidRequest(absl::StrCat("the offset ", start, " lies outside blob ", digest,
                                       ", which has ", copy.size, " bytes"));
  }
  std::optional<Hasher> hasher;
  if (!is_checked_by_reader || !sent.ok()) hasher.emplace();
  for (int64_t offset = hasher ? 0 : start;;) {
    const int64_t end = std::min(offset + kBlobChunkBytes, copy.size);
    absl::StatusOr<std::string> piece = copy.read(offset, end - offset);
    if (absl::IsDataLoss(piece.status())) return SetAside(digest, copy);
    RETURN_IF_ERROR(piece.status());
    if (hasher) hasher->Update(*piece);
    const bool is_last = end == copy.size;
    // Before the reader can know, and ask whether the blob is missing.
    absl::Status checked =
        is_last && hasher && hasher->Finish() != digest ? SetAside(digest, copy) : absl::OkStatus();
    if (sent.ok() && (end > start || is_last)) {
      piece->erase(0, std::max<int64_t>(start - offset, 0));
      sent = sink(digest, *std::move(piece), is_last);
      if (!sent.ok() && (!hasher || copy.size - end > kLargestUnwantedRead)) return sent;
    }
    if (is_last) return checked.ok() ? sent : checked;
    offset = end;
  }
}

}  // namespace muster
