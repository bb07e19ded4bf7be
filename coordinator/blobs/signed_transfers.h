// Lets others read and write a place's blobs themselves, without its credentials. Thread-safe.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "muster/v1/files.pb.h"

namespace muster {

class SignedTransfers {
 public:
  struct Sender {
    std::string id;  // No two callers ever have the same.
    // Its word counts for what digest its bytes have. Anybody else has to show the place the bytes.
    bool is_trusted = false;
  };

  virtual ~SignedTransfers() = default;

  virtual v1::DirectAccess AccessFor(bool is_trusted) const = 0;
  virtual absl::StatusOr<v1::SignedRequest> SignDownload(const std::string& digest) = 0;
  // INVALID_REQUEST unless it fits AccessFor.
  virtual absl::Status CheckUpload(const Sender& sender,
                                   const v1::SignUploadRequest& request) const = 0;
  // For a request that has passed CheckUpload.
  virtual absl::StatusOr<v1::SignUploadResponse> SignUpload(
      const Sender& sender, const v1::SignUploadRequest& request) = 0;
  // The size of each blob that is now in the place, and that this sender has written or is trusted
  // to have.
  virtual absl::StatusOr<std::vector<std::optional<int64_t>>> Finish(
      const Sender& sender, const v1::FinishUploadsRequest& request) = 0;
};

}  // namespace muster
