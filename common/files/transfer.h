// Moves trees of files to and from the coordinator, in chunks.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "common/files/scan.h"
#include "common/files/tree.h"
#include "grpcpp/channel.h"
#include "muster/v1/files.grpc.pb.h"

namespace muster {

inline constexpr int kMaxDigestsPerCall = 10'000;
inline constexpr int64_t kBlobChunkBytes = 256 * kKiB;

struct TransferOptions {
  // Called after a transient failure. It may wait; true tries again with what is still missing.
  std::function<bool(const absl::Status&)> should_retry;
  ByteCounter count;
};

// Thread-safe if its options are.
class Transfer {
 public:
  Transfer(const std::shared_ptr<grpc::Channel>& channel, TransferOptions options)
      : stub_(v1::BlobService::NewStub(channel)), options_(std::move(options)) {}

  // Hashes the files, uploads those that the coordinator lacks, and returns the tree's digest.
  absl::StatusOr<std::string> Upload(LocalFiles& files) const;

  absl::StatusOr<Tree> LoadTree(const std::string& digest) const;
  // Writes the tree's files under `folder`, over any of the same path.
  absl::Status Download(const Tree& tree, const fs::path& folder) const;

 private:
  // A file, or else bytes in memory.
  struct Source {
    const LocalFile* file = nullptr;
    std::string_view bytes;
  };
  using ChunkSink = std::function<absl::Status(const v1::BlobChunk&)>;

  absl::Status Retrying(const std::function<absl::Status()>& attempt) const;
  absl::Status SendMissing(const std::map<std::string, Source>& sources,
                           std::span<const std::string> digests) const;
  absl::Status SendBlob(const std::string& digest, const Source& source,
                        grpc::ClientWriter<v1::UploadBlobsRequest>& writer) const;
  absl::Status Receive(std::span<const std::string> digests, const ChunkSink& sink) const;

  std::unique_ptr<v1::BlobService::Stub> stub_;
  TransferOptions options_;
};

}  // namespace muster
