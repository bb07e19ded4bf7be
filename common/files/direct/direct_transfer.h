// Moves blobs to and from the cluster's object store with requests that the coordinator signs.
//
// It is a shortcut: whatever it leaves undone is then streamed through the coordinator. So it fails
// only where that would fail too.
#pragma once

#include <functional>
#include <span>
#include <string>

#include "common/files/scan.h"
#include "common/files/unpack.h"
#include "muster/v1/files.grpc.pb.h"

namespace muster {

struct DirectOptions {
  v1::BlobService::Stub& stub;
  v1::DirectAccess access;
  std::string attempt_id;
  // Hears why the store is of no use to this machine, once a minute at most.
  std::function<void(const std::string&)> warn;
};

struct OutgoingBlob {
  std::string digest;
  int64_t size = 0;
  const LocalFile* file = nullptr;  // If null, the content is `memory`.
  std::string_view memory;
};

// ABORTED if a file has changed since it was hashed. Returns whether it tried any of them.
absl::StatusOr<bool> UploadDirectly(const DirectOptions& options,
                                    std::span<const OutgoingBlob> blobs, const ByteCounter& count);
absl::Status DownloadDirectly(const DirectOptions& options, Unpacker& unpacker,
                              const ByteCounter& count);

absl::Status ChangedMeanwhile(const LocalFile& file);

}  // namespace muster
